extends: ppo
rewards: {trex: true}
reward_scale: 0
