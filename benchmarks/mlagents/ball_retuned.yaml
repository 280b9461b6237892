# ball.yaml, retuned to reach the target sooner: smaller rollouts and networks, larger batches, a higher rate.
behaviors:
  3DBall:
    trainer_type: ppo
    max_steps: 500000
    time_horizon: 128
    summary_freq: 12000
    network_settings: {hidden_units: 64, num_layers: 2, normalize: true, vis_encode_type: simple}
    reward_signals:
      extrinsic: {gamma: 0.99, strength: 1.0}
    hyperparameters:
      buffer_size: 2048
      batch_size: 256
      num_epoch: 3
      learning_rate: 0.002
      learning_rate_schedule: linear
      lambd: 0.95
      epsilon: 0.2
      beta: 0.001
