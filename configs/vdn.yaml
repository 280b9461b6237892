extends: qmix
mixing: 0
state_bias: true
