extends: ddpg
tau: 1.0
