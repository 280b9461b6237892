extends: sac
critics: 2
quantiles: 12
dropped: 1
