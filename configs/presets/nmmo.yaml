all:
  total_steps: 150_000
  gym:
    copies: 4
    kwargs: {config: [Small, Terrain, Resource, Combat], MAP_N: 8}
    mask: ActionTargets
    sensors:
      # Void, water, foliage and stone.
      tiles: {source: Tile, kind: image, shape: [15, 15, 3], size: 7, columns: [2], one_hot: [0, 1, 4, 5]}
      # Columns: 1 type, 2 and 3 position, 4 damage, 5 time alive, 12 to 14 health, food and water.
      self: {source: Entity, own: AgentId, columns: [2, 3, 4, 5, 12, 13, 14]}
      others: {source: Entity, kind: entities, own: AgentId, position: [2, 3], size: 6, columns: [1, 2, 3, 12]}
  image_encoder: fully_connected
  encoder_size: 64
  hidden: [128]
  activation: relu
  gamma: 0.97
  evaluation: {episodes: 0, recent: 512}
ppo: {learning_rate: 2.0e-3, learning_rate_schedule: linear, rollout: 2048, epochs: 2, gae_lambda: 0.7}
