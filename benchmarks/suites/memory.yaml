# The same job on both sides, and unigym's again for ten times as many steps.
# The replay fills within the short run, so any growth in the long one is not stored experience.

memory-sac:
  title: SAC Pendulum-v1, 5,000 steps
  algorithm: sac
  env: Pendulum-v1
  steps: 5000
  baselines: [sb3]
  trainers:
    unigym: &sac
      presets: false
      hidden: [64, 64]
      critic_hidden: [64, 64]
      batch_size: 128
      capacity: 4000
      warmup_steps: 256
      steps_per_update: 1
    unigym-long: {<<: *sac, steps: 50_000}
    sb3: {policy_kwargs: {net_arch: [64, 64]}, batch_size: 128, buffer_size: 4000, learning_starts: 256}

memory-ppo:
  title: PPO CartPole-v1, 40,960 steps
  algorithm: ppo
  env: CartPole-v1
  steps: 40_960
  baselines: [sb3]
  trainers:
    unigym: &ppo
      presets: false
      gym.copies: 8
      hidden: [64, 64]
      critic_hidden: [64, 64]
      rollout: 2048
      epochs: 10
      batch_size: 128
    unigym-long: {<<: *ppo, steps: 409_600}
    sb3: {n_envs: 8, n_steps: 256, n_epochs: 10, batch_size: 128}
