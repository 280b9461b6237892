extends: dqn
quantiles: 16
