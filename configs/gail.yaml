extends: sac
rewards: {gail: {every: 2}}
reward_scale: 0
demo_share: 0.25  # stabilizes training once the discriminator cannot separate agent and expert transitions
