extends: sac
total_steps: 20_000
gym: {copies: 10}
evaluation: {episodes: 10}

conservatism: 1
samples: 4
learning_rate: 1.0e-3
n_step: 1
tau: 0.05
initial_temperature: 0.1
continuous_entropy: -1.0

normalize_rewards: false  # `conservatism` is in the unit of the rewards
demo_share: 1
steps_per_update: 1
warmup_steps: 0
capacity: 16

when:
  images: {learning_rate: 3.0e-4}
