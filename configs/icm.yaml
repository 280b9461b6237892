extends: ppo
rewards: {icm: true}

when:
  discrete: {entropy_weight: 0.03}  # else an action that rarely has an effect, such as opening a door, is unlearned
