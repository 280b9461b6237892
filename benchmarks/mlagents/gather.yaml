# The values of Unity's own POCA settings for its cooperative PushBlock.
behaviors:
  Gather:
    trainer_type: poca
    max_steps: 15000000
    time_horizon: 64
    summary_freq: 60000
    network_settings: {hidden_units: 256, num_layers: 2, normalize: false}
    hyperparameters:
      buffer_size: 10240
      batch_size: 1024
      num_epoch: 3
      learning_rate: 0.0003
      learning_rate_schedule: constant
      lambd: 0.95
      epsilon: 0.2
      beta: 0.01
