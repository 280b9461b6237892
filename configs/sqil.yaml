extends: sac
rewards: {sqil: true}
reward_scale: 0
demo_share: 0.5
# A low target entropy: with more action noise, the agent cannot match the expert's state distribution.
continuous_entropy: -3.0
