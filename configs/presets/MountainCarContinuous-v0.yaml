all: {target_reward: 90, evaluation: {episodes: 10, confirm: 40, copies: 10, target_interval: 4000}}
# Reaching the goal requires temporally correlated exploration noise.
td3: &pushing {noise_correlation: 0.95, action_noise: 0.8, steps_per_update: 4}
ddpg: *pushing
