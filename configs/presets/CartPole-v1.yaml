all: {target_reward: 475, evaluation: {episodes: 10, confirm: 40, copies: 10, target_interval: 2000}}
ppo: {gamma: 0.98, learning_rate: 3.0e-3, rollout: 496, epochs: 8}
dqn:
  n_step: 8
  greedy_n_step: false
  learning_rate: 3.0e-3
  batch_size: 64
  layer_norm: false
  warmup_steps: 500
  epsilon_steps: 2000
sac: {steps_per_update: 4, warmup_steps: 500, tau: 0.1, initial_temperature: 1, discrete_entropy: 0.7}
