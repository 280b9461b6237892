# Time to a target score. The peers' settings and budgets are the RL Zoo's (DLR-RM/rl-baselines3-zoo, hyperparams/),
# which SBX's README also points to. unigym runs as shipped, with its presets.

sac-pendulum:
  title: SAC Pendulum-v1 to -200
  algorithm: sac
  env: Pendulum-v1
  target: -200
  steps: 20_000
  interval: 500
  seeds: 3
  timeout: 200
  wide: true
  baselines: [faster]
  trainers:
    unigym: {}
    sb3: &pendulum {learning_rate: 0.001}
    sbx: *pendulum

dqn-cartpole:
  title: DQN CartPole-v1 to 475
  algorithm: dqn
  env: CartPole-v1
  target: 475
  steps: 50_000
  interval: 1000
  seeds: 3
  timeout: 200
  wide: true
  baselines: [faster]
  trainers:
    unigym: {}
    sb3: &dqn-cartpole
      learning_rate: 0.0023
      batch_size: 64
      buffer_size: 100_000
      learning_starts: 1000
      gamma: 0.99
      target_update_interval: 10
      train_freq: 256
      gradient_steps: 128
      exploration_fraction: 0.16
      exploration_final_eps: 0.04
      policy_kwargs: {net_arch: [256, 256]}
    sbx: *dqn-cartpole

ppo-cartpole:
  title: PPO CartPole-v1 to 475
  algorithm: ppo
  env: CartPole-v1
  target: 475
  steps: 100_000
  interval: 2048
  seeds: 3
  timeout: 200
  baselines: [faster]
  trainers:
    unigym: {}
    sb3: &ppo-cartpole
      n_envs: 8
      n_steps: 32
      batch_size: 256
      gae_lambda: 0.8
      gamma: 0.98
      n_epochs: 20
      ent_coef: 0.0
      learning_rate: lin_0.001
      clip_range: lin_0.2
    sbx: *ppo-cartpole

ppo-acrobot:
  title: PPO Acrobot-v1 to -100
  algorithm: ppo
  env: Acrobot-v1
  target: -100
  steps: 1_000_000
  interval: 2048
  seeds: 3
  timeout: 200
  baselines: [faster]
  trainers:
    unigym: {}
    sb3: &acrobot {normalize: true, n_envs: 16, n_steps: 256, gae_lambda: 0.94, gamma: 0.99, n_epochs: 4, ent_coef: 0.0}
    sbx: *acrobot

ppo-ball:
  title: PPO 3DBall mock to 90
  algorithm: ppo
  env: unity
  target: 90
  steps: 500_000
  seeds: 3
  timeout: 200
  baselines: [mlagents, mlagents-retuned]
  trainers:
    unigym: {presets: false}
    mlagents: {file: ball.yaml}
    mlagents-retuned: {file: ball_retuned.yaml}

ppo-ball-camera:
  title: PPO 3DBall mock, 84x84 cameras, to 90
  algorithm: ppo
  env: unity
  scene: {camera: true}
  target: 90
  steps: 400_000
  timeout: 1200
  baselines: [mlagents]
  trainers:
    unigym: {presets: false}
    mlagents: {file: ball_camera.yaml}

poca-gather:
  title: POCA cooperative mock to 0.7
  algorithm: poca
  env: unity
  mock_scene: gather
  target: 0.7
  steps: 3_000_000
  seeds: 3
  timeout: 120
  baselines: [mlagents, mlagents-retuned]
  trainers:
    unigym: {presets: false}
    mlagents: {file: gather.yaml}
    mlagents-retuned: {file: gather_retuned.yaml}
