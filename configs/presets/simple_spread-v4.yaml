all:
  gamma: 0.9
  hidden: [128, 128]
  activation: silu
  learning_rate: 3.0e-3
  learning_rate_schedule: linear
  evaluation: {episodes: 200, copies: 50, interval: 400_000}
ma_ppo: {total_steps: 2_400_000, gym: {copies: 64}, gae_lambda: 0.7, rollout: 4800, batch_size: 600}
