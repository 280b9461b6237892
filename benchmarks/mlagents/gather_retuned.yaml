# As near to unigym's own defaults as a trainer file can get.
behaviors:
  Gather:
    trainer_type: poca
    max_steps: 15000000
    time_horizon: 64
    summary_freq: 60000
    network_settings: {hidden_units: 64, num_layers: 2, normalize: true}
    hyperparameters:
      buffer_size: 2048
      batch_size: 512
      num_epoch: 3
      learning_rate: 0.002
      learning_rate_schedule: constant
      lambd: 0.95
      epsilon: 0.2
      beta: 0.01
