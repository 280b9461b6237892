extends: ppo
rewards: {rnd: true}
