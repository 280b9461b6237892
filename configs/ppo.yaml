total_steps: 1_000_000
gym: {copies: 16}

gamma: 0.99
gae_lambda: 0.95
learning_rate: 1.0e-3
max_grad_norm: 1.0
rollout: 1024
batch_size: 256
epochs: 10
clip: 0.2
entropy_weight: 0.003
value_weight: 0.5

hidden: [64, 64]
activation: tanh
initial_std: 0.6
normalize: true
detect_observation_types: true
normalize_rewards: true

warmup: no_op
warmup_steps: 64

when:
  discrete: {visit_bonus: 4, target_kl: 0.15}
  many_actions:
    target_kl: 0.04
    attenuate_sparse_inputs: true
    critic_hidden: [128, 128]
    rollout: 2048
    gae_lambda: 0.9
    entropy_weight: 0
  images: {learning_rate: 5.0e-4, epochs: 3}
  large_images: {image_encoder: patches, learning_rate: 1.0e-3}
  small_grids: {image_encoder: fully_connected, encoder_size: 64, learning_rate: 1.0e-3, epochs: 6}
