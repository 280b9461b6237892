# Plain defaults on both sides. Never tune unigym on these tasks: they represent users' own tasks.

.defaults: &defaults
  seeds: 3
  baselines: [sb3]
  trainers:
    unigym: {presets: false}
    sb3: {}

defaults-double-pendulum:
  <<: *defaults
  title: PPO InvertedDoublePendulum-v5
  algorithm: ppo
  env: InvertedDoublePendulum-v5
  steps: 102_400
  interval: 4096

defaults-inverted-pendulum:
  <<: *defaults
  title: SAC InvertedPendulum-v5
  algorithm: sac
  env: InvertedPendulum-v5
  steps: 6000
  interval: 250
  wide: true

defaults-reacher:
  <<: *defaults
  title: PPO Reacher-v5
  algorithm: ppo
  env: Reacher-v5
  steps: 102_400
  interval: 4096
