algorithm: sac
gamma: 0.98
total_steps: 5e5
gym:
  id: Pendulum-v1
  kwargs: {g: 9.81}
  wrappers: [FlattenObservation, {TimeLimit: {max_episode_steps: 100}}]
behaviors:
  agent: {hidden: [128, 128]}
