total_steps: 300_000
gym: {copies: 4}

gamma: 0.99
n_step: 3
hindsight: 0.8
learning_rate: 2.0e-3
batch_size: 128
steps_per_update: 2
delay: 2
tau: 0.05
action_noise: 0.2
target_noise: 0.2
target_noise_clip: 0.5

hidden: [64, 64]
activation: relu
layer_norm: true
normalize: true
detect_observation_types: true
normalize_rewards: true
balance_critic_inputs: true

warmup: random
warmup_steps: 1000

when:
  many_actions:
    attenuate_sparse_inputs: true
    critic_hidden: [128, 128]
    learning_rate: 1.0e-3
    tau: 0.02
    warmup_steps: 2000
  images: {learning_rate: 5.0e-4, batch_size: 64, steps_per_update: 4}
