total_steps: 500_000
gym: {copies: 4}

gamma: 0.99
n_step: 3
greedy_n_step: true
hindsight: 0.8
visit_bonus: 0.4
learning_rate: 1.0e-3
max_grad_norm: 10
batch_size: 128
steps_per_update: 4
delay: 4
tau: 0.1
double: false
dueling: false
epsilon: 0.05
epsilon_steps: 10_000

hidden: [64, 64]
activation: relu
layer_norm: true
normalize: true
detect_observation_types: true
normalize_rewards: true

warmup: random
warmup_steps: 1000

when:
  images: {learning_rate: 3.0e-4, batch_size: 32, delay: 8, tau: 0.03}
  small_grids: {image_encoder: fully_connected, encoder_size: 64, learning_rate: 1.0e-3, delay: 4, tau: 0.1}
