all:
  total_steps: 500_000
  gym:
    copies: 32
    wrappers: ["unigym.wrappers.tasks:Tasks"]
    sensors: {limbs: {kind: entities}, root: null, action_mask: null}
  gamma: 0.985
  evaluation: {episodes: 12, interval: 50_000}
ppo:
  transformer: {size: 32, layers: 1, heads: 2}
  hidden: [32]
  critic_hidden: null
  attenuate_sparse_inputs: false
  rollout: 1024
  target_kl: null
  learning_rate: 2.0e-3
  learning_rate_schedule: linear
  epochs: 3
  gae_lambda: 0.9
  entropy_weight: 0
