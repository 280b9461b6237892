all:
  total_steps: 10_000_000
  gym: {atari: true, copies: 8}
  frames: 4
  reward_clip: 1
  normalize: false
  image_encoder: nature_cnn
  encoder_size: 512
  hidden: []
  evaluation: {episodes: 0}
ppo:
  <<: &patches
    gym: {copies: 16}
    normalize: true
    image_encoder: patches
    encoder_size: 128
    hidden: [128]
    learning_rate: 1.0e-3
    learning_rate_schedule: linear
    rollout: 1024
    batch_size: 256
  shared_critic: true
  epochs: 4
  gae_lambda: 0.9
  entropy_weight: 0.01
  visit_bonus: 0
pqn: {<<: *patches, epochs: 2, batch_size: 128, gae_lambda: 0.65, epsilon: 0.01, epsilon_steps: 250_000}
dqn: {learning_rate: 1.0e-4, warmup_steps: 20_000, epsilon: 0.01, epsilon_steps: 250_000, delay: 1000, tau: 1}
rainbow: {epsilon: 0, epsilon_steps: 0}
