extends: ma_ddpg
tau: 1.0
