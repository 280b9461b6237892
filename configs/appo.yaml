extends: ppo
vtrace: true

# Per rollout worker. A few long trajectory segments are more sample-efficient than many short ones.
gym: {copies: 8}
min_horizon: 16
