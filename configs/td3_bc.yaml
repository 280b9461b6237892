extends: td3
total_steps: 20_000
gym: {copies: 10}
evaluation: {episodes: 10}

value_weight: 50  # the paper's 2.5 overconstrains the policy on suboptimal data; layer normalization allows more
learning_rate: 1.0e-3
n_step: 1
tau: 0.05

normalize_rewards: false
demo_share: 1
steps_per_update: 1
warmup_steps: 0
capacity: 16

when:
  images: {learning_rate: 3.0e-4}
