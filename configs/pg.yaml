extends: a2c
gym: {copies: 4}
gae_lambda: 1.0
learning_rate: 5.0e-3
rollout: 1024
batch_size: 1024

when:
  images: {learning_rate: 1.0e-3}
