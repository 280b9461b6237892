all: {target_reward: -100, evaluation: {episodes: 10, confirm: 40, copies: 10, target_interval: 4000}}
ppo:
  gamma: 0.98
  learning_rate: 3.0e-3
  rollout: 496
  epochs: 8
  shared_critic: true
  activation: relu
  warmup: random
  warmup_steps: 160
dqn: &replay {gym: {copies: 8}, n_step: 5, steps_per_update: 4, warmup_steps: 2000}
ddpg: *replay
td3: *replay
sac: *replay
