behaviors:
  3DBall:
    trainer_type: ppo
    max_steps: 600
    time_horizon: 32
    summary_freq: 200
    hyperparameters: {batch_size: 32, buffer_size: 192, learning_rate: 3.0e-3, beta: 0.01, epsilon: 0.1, num_epoch: 3}
    network_settings: {normalize: true, hidden_units: 8, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.99, strength: 1.0}
