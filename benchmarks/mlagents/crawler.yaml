# The values of Unity's own PPO settings for Crawler.
behaviors:
  Walker:
    trainer_type: ppo
    max_steps: 10000000
    time_horizon: 1000
    summary_freq: 30000
    network_settings: {hidden_units: 512, num_layers: 3, normalize: true, vis_encode_type: simple}
    reward_signals:
      extrinsic: {gamma: 0.995, strength: 1.0}
    hyperparameters:
      buffer_size: 20480
      batch_size: 2048
      num_epoch: 3
      learning_rate: 0.0003
      learning_rate_schedule: linear
      lambd: 0.95
      epsilon: 0.2
      beta: 0.005
