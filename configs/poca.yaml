extends: ma_ppo
