all:
  total_steps: 300_000
  gym:
    copies: 16
    kwargs: {num_agents: 8, size: 16, density: 0.3, obs_radius: 5, max_episode_steps: 128}
    sensors: {obstacles: {kind: image}, agents: {kind: image}, xy: null, target_xy: null}
    grid_memory: {view: obstacles, overlays: [agents], position: xy, goal: target_xy, radius: 7}
  image_encoder: grid_resnet
  memory: {size: 64, window: 8}
  hidden: [128]
  activation: relu
  gamma: 0.95
  evaluation: {interval: 100_000, episodes: 16}
ppo:
  learning_rate: 2.0e-3
  learning_rate_schedule: linear
  rollout: 2048
  epochs: 2
  gae_lambda: 0.8
  entropy_weight: 0.005
  entropy_schedule: linear
