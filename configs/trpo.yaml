total_steps: 1_000_000
gym: {copies: 8}

gamma: 0.99
gae_lambda: 0.95
rollout: 2048
max_kl: 0.02
solver_steps: 10
damping: 0.05
fisher_stride: 4

# These three apply only to the critic.
learning_rate: 2.0e-3
batch_size: 256
epochs: 8

hidden: [64, 64]
activation: tanh
initial_std: 0.6
normalize: true
detect_observation_types: true
normalize_rewards: true

warmup: no_op
warmup_steps: 64

when:
  many_actions: {attenuate_sparse_inputs: true}
  images: {learning_rate: 5.0e-4, epochs: 3}
