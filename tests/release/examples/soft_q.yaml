# soft_q.yaml
extends: dqn
tau: 0.05
