all: {target_reward: 2400}
