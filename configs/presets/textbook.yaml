# `presets: textbook` applies an algorithm's own section: its paper's networks and hyperparameters for vector
# observations, without unigym's additions.
ppo:
  <<: &on_policy
    normalize_rewards: false
    detect_observation_types: false
    attenuate_sparse_inputs: false
    entropy_recovery: false
    visit_bonus: 0
    image_encoder: simple
    hidden: [64, 64]
    critic_hidden: null
    initial_std: 1
  gym: {copies: 1}
  learning_rate: 3.0e-4
  rollout: 2048
  batch_size: 64
  epochs: 10
  gae_lambda: 0.95
  entropy_weight: 0
  max_grad_norm: null
  target_kl: null
a2c: {<<: *on_policy, learning_rate: 7.0e-4, rollout: 80, batch_size: 80, min_horizon: 5, gae_lambda: 1, entropy_weight: 0.01}
pg: *on_policy
trpo: {<<: *on_policy, max_kl: 0.01, damping: 0.1}
sac: &sac
  <<: &actor_critic
    <<: &off_policy
      gym: {copies: 1}
      normalize: false
      normalize_rewards: false
      detect_observation_types: false
      attenuate_sparse_inputs: false
      layer_norm: false
      hindsight: 0
      n_step: 1
    balance_critic_inputs: false
    critic_hidden: null
    steps_per_update: 1
    delay: 1
    tau: 0.005
  hidden: [256, 256]
  learning_rate: 3.0e-4
  batch_size: 256
  initial_temperature: 1
  continuous_entropy: -1
  warmup_steps: 5000
sac_no_v: *sac
sac_v: *sac
tqc: {<<: *sac, critic_hidden: [512, 512, 512], critics: 5, quantiles: 25, dropped: 2}
td3: {<<: *actor_critic, hidden: [400, 300], learning_rate: 1.0e-3, batch_size: 100, delay: 2, action_noise: 0.1}
ddpg: {<<: *actor_critic, hidden: [400, 300], learning_rate: 1.0e-3, batch_size: 64, tau: 0.001, noise_correlation: 0.85}
dqn: &dqn
  <<: &q_learning
    <<: *off_policy
    greedy_n_step: false
    visit_bonus: 0
    learning_rate: 1.0e-4
    batch_size: 32
    steps_per_update: 4
    delay: 2500
    tau: 1
  epsilon: 0.1
  epsilon_steps: 50_000
ddqn: *dqn
dddqn: *dqn
c51: *dqn
qrdqn: {<<: *dqn, quantiles: 200}
rainbow: {<<: *q_learning, n_step: 3}
