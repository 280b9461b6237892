extends: ddqn
normalize_rewards: false  # `margin` is in the unit of the rewards
demo_share: 0.25
pretrain: 2000
margin: 0.8
margin_weight: 1
epsilon: 0.01
epsilon_steps: 0
