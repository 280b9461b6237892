all: {target_reward: 200, evaluation: {episodes: 10, confirm: 40, copies: 10, target_interval: 20000}}
ppo: {gamma: 0.997, gae_lambda: 0.97, entropy_weight: 0.01, normalize_rewards: false}
dqn: {gym: {copies: 16}, gamma: 0.995, hidden: [128, 128], steps_per_update: 8}
