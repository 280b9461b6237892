all:
  gamma: 0.85
  activation: relu
  learning_rate: 3.0e-3
  learning_rate_schedule: linear
  evaluation: {episodes: 200, copies: 20, interval: 240_000}
ma_ppo: {total_steps: 240_000, gae_lambda: 0.6, rollout: 1024, batch_size: 256}
ma_td3: &replay {total_steps: 120_000, gym: {copies: 16}, batch_size: 192}
ma_dpg: {n_step: 5, learning_rate: 1.5e-3, steps_per_update: 10}
qmix: {<<: *replay, total_steps: 160_000, n_step: 10, epsilon_steps: 30_000}
