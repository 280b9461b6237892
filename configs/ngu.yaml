extends: dddqn
rewards: {ngu: {strength: 0.1}}
reward_scale: 10  # a Q-network needs a large intrinsic reward, which the extrinsic reward must still dominate
memory: {size: 64, window: 8}
gym: {copies: 8}
steps_per_update: 8
epsilon_steps: 1000
