extends: dqn
atoms: 51
