all:
  self_play: {save_steps: 20_000, team_change: 5000, swap_steps: 1000, window: 20, blunders: 0.3}
ppo:
  total_steps: 360_000
  gym: {copies: 64}
  gamma: 0.95
  gae_lambda: 0.8
  hidden: [64]
  normalize: false
  activation: relu
  rollout: 2048
  epochs: 4
  learning_rate: 2.0e-3
  learning_rate_schedule: linear
  entropy_weight: 0.03
