all:
  target_reward: -200
  gamma: 0.96
  normalize_rewards: false
  evaluation: {episodes: 10, confirm: 40, copies: 10, target_interval: 2000}
sac: &twin
  {learning_rate: 6.0e-3, tau: 0.15, n_step: 1, layer_norm: false, balance_critic_inputs: false, warmup_steps: 400}
td3: *twin
ddpg: {learning_rate: 3.0e-3, n_step: 1, warmup_steps: 400}
ppo: {gae_lambda: 0.9, learning_rate: 3.0e-3, entropy_weight: 0}
trpo: {gae_lambda: 0.9, rollout: 1024, max_kl: 0.04}
a2c:
  gym: {copies: 16}
  gamma: 0.9
  gae_lambda: 0.9
  rollout: 128
  batch_size: 128
  learning_rate: 1.0e-3
  entropy_weight: 0.01
  activation: relu
pg: {gae_lambda: 1.0, total_steps: 600_000}
