extends: ma_td3
critics: 1
target_noise: 0
delay: 1
tau: 0.025
