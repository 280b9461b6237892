total_steps: 3_000_000
gym: {copies: 16}

gamma: 0.99
gae_lambda: 0.95
learning_rate: 2.0e-3
max_grad_norm: 1.0
rollout: 2048
batch_size: 512
epochs: 4
clip: 0.2
entropy_weight: 0.01
value_weight: 0.5

hidden: [64, 64]
activation: tanh
initial_std: 0.6
normalize: true
detect_observation_types: true
normalize_rewards: true

warmup: no_op
warmup_steps: 128

when:
  many_actions: {target_kl: 0.04, attenuate_sparse_inputs: true}
  images: {learning_rate: 5.0e-4, epochs: 3}
