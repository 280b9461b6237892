extends: ddqn
dueling: true
