ranges:
  learning_rate: {low: 1e-4, high: 1e-2, log: true}
trials: 2
stop_early: false
at_once: 1
