# Locomotion with unigym's plain defaults. The peer trains until the timeout, and its best score is the
# target. It has its defaults, with the RL Zoo's warm-up and normalization for MuJoCo, and SAC updates four times after
# every four steps, as in its README.

.sac: &sac
  algorithm: sac
  interval: 2500
  timeout: 480
  baselines: [sbx]
  trainers:
    unigym: {presets: false, steps: 40_000}
    sbx: {learning_starts: 10_000, train_freq: 4, gradient_steps: 4}

.ppo: &ppo
  algorithm: ppo
  interval: 20_480
  timeout: 480
  baselines: [sbx]
  trainers:
    unigym: {presets: false, steps: 400_000}
    sbx: {normalize: true, gamma: 0.99}

hard-sac-halfcheetah: {<<: *sac, title: SAC HalfCheetah-v5, env: HalfCheetah-v5}
hard-sac-hopper: {<<: *sac, title: SAC Hopper-v5, env: Hopper-v5}
hard-ppo-walker: {<<: *ppo, title: PPO Walker2d-v5, env: Walker2d-v5}
hard-ppo-ant: {<<: *ppo, title: PPO Ant-v5, env: Ant-v5}

# mlagents-learn has the settings of Unity's Crawler. Both sides stop at a mean training return of `target`.
ppo-walkers:
  title: PPO, ten Walker2d in a mock Unity scene
  algorithm: ppo
  env: unity
  mock_scene: walkers
  target: 2000
  timeout: 600
  baselines: [mlagents]
  trainers:
    unigym: {}
    mlagents: {file: crawler.yaml}
