extends: td3
total_steps: 1_000_000
gym: {copies: 8}
critics: 2
learning_rate: 1.0e-3
batch_size: 384
steps_per_update: 16
tau: 0.05
warmup_steps: 3000
