all: {target_reward: -110, evaluation: {episodes: 10, confirm: 40, copies: 10, target_interval: 5000}}
dqn:
  {gym: {copies: 16}, n_step: 8, greedy_n_step: false, steps_per_update: 8, double: true, learning_rate: 2.0e-3, epsilon: 0.02}
