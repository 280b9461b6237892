extends: c51
double: true
dueling: true
noisy: true
prioritized: {alpha: 0.5, beta: 0.4}
epsilon: 0
epsilon_steps: 0
