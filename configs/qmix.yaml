extends: ddqn
total_steps: 1_000_000
gym: {copies: 8}
mixing: 32
greedy_n_step: false
batch_size: 384
steps_per_update: 16
epsilon_steps: 50_000
warmup_steps: 3000
