# The values of Unity's own PPO settings for Visual3DBall.
behaviors:
  3DBall:
    trainer_type: ppo
    max_steps: 400000
    time_horizon: 64
    summary_freq: 20000
    network_settings: {hidden_units: 128, num_layers: 2, normalize: false, vis_encode_type: simple}
    reward_signals:
      extrinsic: {gamma: 0.99, strength: 1.0}
    hyperparameters:
      buffer_size: 2560
      batch_size: 256
      num_epoch: 3
      learning_rate: 0.0003
      learning_rate_schedule: linear
      lambd: 0.95
      epsilon: 0.2
      beta: 0.005
