total_steps: 1_000_000
gym: {copies: 16}

gamma: 0.99
gae_lambda: 0.8
learning_rate: 1.0e-3
learning_rate_schedule: linear
max_grad_norm: 10
rollout: 512
batch_size: 128
epochs: 4
dueling: false
epsilon: 0.05
epsilon_steps: 20_000

hidden: [64, 64]
activation: relu
layer_norm: true
initial_std: 0.6  # unused, since actions are discrete
normalize: true
detect_observation_types: true
normalize_rewards: true

warmup: random
warmup_steps: 256

when:
  images: {learning_rate: 5.0e-4, epochs: 3}
  large_images: {image_encoder: patches, learning_rate: 1.0e-3}
  small_grids: {image_encoder: fully_connected, encoder_size: 64, learning_rate: 1.0e-3, epochs: 4}
