# In offline training, steps are gradient steps.
total_steps: 10_000
gym: {copies: 10}
evaluation: {episodes: 10}

learning_rate: 1.0e-3
learning_rate_schedule: linear
batch_size: 128
feature_noise: 4
initial_std: 0.3

hidden: [128, 128]
activation: relu
normalize: true
detect_observation_types: true

demo_share: 1
steps_per_update: 1
warmup: no_op
warmup_steps: 0
# Required by the off-policy settings, but unused.
capacity: 16
gamma: 0.99
n_step: 1
delay: 1
tau: 1

when:
  images: {learning_rate: 5.0e-4, batch_size: 32}
