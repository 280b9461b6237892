# The same networks, batches and number of updates on every side. The peers' defaults fill in the rest: twin critics,
# ReLU off-policy and tanh on-policy, a critic apart from the actor, and no normalization.
# `warmup` skips warm-up and compilation.

.unigym: &unigym
  {presets: false, layer_norm: false, normalize: false, normalize_rewards: false, learning_rate: 0.0003, gamma: 0.99}
.unigym-64: &unigym-64 {hidden: [64, 64], critic_hidden: [64, 64]}
.unigym-256: &unigym-256 {hidden: [256, 256], critic_hidden: [256, 256]}
.unigym-replay: &unigym-replay {<<: *unigym, activation: relu, warmup_steps: 256, n_step: 1, capacity: 100_000}
.unigym-critic: &unigym-critic {<<: *unigym-replay, balance_critic_inputs: false, steps_per_update: 1, delay: 1, tau: 0.005}
.unigym-q: &unigym-q
  {<<: *unigym-replay, steps_per_update: 4, delay: 250, tau: 1.0, double: false, dueling: false, epsilon_steps: 100,
   greedy_n_step: false}
.unigym-rollout: &unigym-rollout {<<: *unigym, activation: tanh}
.unigym-ppo: &unigym-ppo {<<: *unigym-rollout, shared_critic: false, target_kl: null}

.peer-64: &peer-64 {policy_kwargs: {net_arch: [64, 64]}}
.peer-256: &peer-256 {policy_kwargs: {net_arch: [256, 256]}}
.peer-replay: &peer-replay {learning_rate: 0.0003, learning_starts: 256, buffer_size: 100_000, train_freq: 1}
.peer-q: &peer-q {<<: *peer-replay, train_freq: 4, target_update_interval: 1000, exploration_fraction: 0.00001}
.peer-rollout: &peer-rollout {n_envs: 8, n_steps: 256}

.narrow: &narrow {baselines: [sb3, sbx], seeds: 3}
.wide: &wide {baselines: [sb3, sbx], wide: true, seeds: 3}
.other: &other {baselines: [sb3]}
.continuous: &continuous {env: Pendulum-v1, cycle: 20, warmup: 500}
.discrete: &discrete {env: CartPole-v1, cycle: 200, warmup: 2000}
.rollout: &rollout {env: CartPole-v1, copies: 8, cycle: 2048, warmup: 4096}

sac-64:
  <<: [*continuous, *narrow]
  title: SAC 64-wide
  algorithm: sac
  trainers:
    unigym: {<<: [*unigym-critic, *unigym-64], batch_size: 128}
    sb3: &sac-64 {<<: [*peer-replay, *peer-64], batch_size: 128}
    sbx: *sac-64

td3-64:
  <<: [*continuous, *narrow]
  title: TD3 64-wide
  algorithm: td3
  trainers:
    unigym: {<<: [*unigym-critic, *unigym-64], batch_size: 128, delay: 2}
    sb3: &td3-64 {<<: *sac-64, noise_std: 0.1}
    sbx: *td3-64

dqn-64:
  <<: [*discrete, *narrow]
  title: DQN 64-wide
  algorithm: dqn
  trainers:
    unigym: {<<: *unigym-q, hidden: [64, 64], batch_size: 128}
    sb3: &dqn-64 {<<: [*peer-q, *peer-64], batch_size: 128}
    sbx: *dqn-64

ppo-64:
  <<: [*rollout, *narrow]
  title: PPO 64-wide
  algorithm: ppo
  trainers:
    unigym: {<<: [*unigym-ppo, *unigym-64], rollout: 2048, epochs: 10, batch_size: 128}
    sb3: &ppo-64 {<<: [*peer-rollout, *peer-64], n_epochs: 10, batch_size: 128}
    sbx: *ppo-64

sac-256:
  <<: [*continuous, *wide]
  title: SAC 256-wide
  algorithm: sac
  trainers:
    unigym: &unigym-sac-256 {<<: [*unigym-critic, *unigym-256], batch_size: 256}
    sb3: &sac-256 {<<: [*peer-replay, *peer-256], batch_size: 256}
    sbx: *sac-256

td3-256:
  <<: [*continuous, *wide]
  title: TD3 256-wide
  algorithm: td3
  trainers:
    unigym: {<<: *unigym-sac-256, delay: 2}
    sb3: &td3-256 {<<: *sac-256, noise_std: 0.1}
    sbx: *td3-256

dqn-256:
  <<: [*discrete, *wide]
  title: DQN 256-wide
  algorithm: dqn
  trainers:
    unigym: {<<: *unigym-q, hidden: [256, 256], batch_size: 256}
    sb3: &dqn-256 {<<: [*peer-q, *peer-256], batch_size: 256}
    sbx: *dqn-256

ppo-256:
  <<: [*rollout, *wide]
  title: PPO 256-wide
  algorithm: ppo
  trainers:
    unigym: {<<: [*unigym-ppo, *unigym-256], rollout: 2048, epochs: 10, batch_size: 256}
    sb3: &ppo-256 {<<: [*peer-rollout, *peer-256], n_epochs: 10, batch_size: 256}
    sbx: *ppo-256

a2c-64:
  <<: [*rollout, *other]
  title: A2C 64-wide
  algorithm: a2c
  cycle: 400
  warmup: 2000
  trainers:
    unigym: {<<: [*unigym-rollout, *unigym-64], rollout: 40, batch_size: 40, min_horizon: 1}
    sb3: {<<: *peer-64, n_envs: 8, n_steps: 5}

ddpg-64:
  <<: [*continuous, *other]
  title: DDPG 64-wide
  algorithm: ddpg
  trainers:
    unigym: {<<: [*unigym-critic, *unigym-64], batch_size: 128}
    sb3: *td3-64

trpo-64:
  <<: [*rollout, *other]
  title: TRPO 64-wide
  algorithm: trpo
  trainers:
    unigym: {<<: [*unigym-rollout, *unigym-64], rollout: 2048, epochs: 10, batch_size: 128, fisher_stride: 1}
    sb3: {<<: [*peer-rollout, *peer-64], n_critic_updates: 10, batch_size: 128, cg_max_steps: 10}

tqc-64:
  <<: [*continuous, *other]
  title: TQC 64-wide
  algorithm: tqc
  trainers:
    unigym: {<<: [*unigym-critic, *unigym-64], batch_size: 128, quantiles: 25}
    sb3: {<<: *sac-64, policy_kwargs: {net_arch: [64, 64], n_quantiles: 25, n_critics: 2}}

qrdqn-64:
  <<: [*discrete, *other]
  title: QR-DQN 64-wide
  algorithm: qrdqn
  trainers:
    unigym: {<<: *unigym-q, hidden: [64, 64], batch_size: 128, quantiles: 32}
    sb3: {<<: *dqn-64, policy_kwargs: {net_arch: [64, 64], n_quantiles: 32}}

# Both sides read the same file. mlagents-learn holds an episode back until it ends or reaches the horizon, so it has
# learned from fewer of the decisions than it is credited with. That favors it, most of all with 512 agents.
ball-12: &ball
  title: PPO 3DBall mock, Unity's settings
  algorithm: ppo
  env: unity
  cycle: 12_000
  warmup: 18_000
  baselines: [mlagents]
  trainers:
    unigym: {file: ball.yaml}
    mlagents: {file: ball.yaml}

ball-512:
  <<: *ball
  title: PPO 3DBall mock, 512 agents
  scene: {agents: 512}
  baselines: [mlagents]
  trainers:
    unigym: {file: ball.yaml, max_steps: 5_000_000}  # The file's budget would be spent before the measurement ends.
    mlagents: {file: ball.yaml}

ball-camera:
  <<: *ball
  title: PPO 3DBall mock, 84x84 cameras
  scene: {camera: true}
  cycle: 2560
  warmup: 3840
  baselines: [mlagents]
  trainers:
    unigym: {file: ball_camera.yaml, shared_encoder: false}  # The peer has an encoder for each network.
    mlagents: {file: ball_camera.yaml}

gpu-sac:
  <<: *continuous
  title: SAC 256-wide on a GPU
  algorithm: sac
  device: cuda
  baselines: [sb3]
  trainers:
    unigym: *unigym-sac-256
    sb3: *sac-256

# The Nature CNN with 512 units, shared by actor and critic, and the RL Zoo's batches for Atari.
gpu-pixels:
  title: PPO from pixels on a GPU
  algorithm: ppo
  env: pixels:Pixels-v0
  device: cuda
  wide: true
  copies: 8
  cycle: 1024
  warmup: 4096
  baselines: [sb3]
  trainers:
    unigym:
      <<: *unigym
      image_encoder: nature_cnn
      encoder_size: 512
      hidden: []
      shared_critic: true
      rollout: 1024
      epochs: 4
      batch_size: 256
    sb3: {policy: CnnPolicy, n_envs: 8, n_steps: 128, n_epochs: 4, batch_size: 256}
