all: {target_reward: 4800, total_steps: 1_000_000}
# These reach the target in the least time.
sac:
  initial_temperature: 0.1
  continuous_entropy: -1.0
  <<: &replay
    normalize_rewards: false
    attenuate_sparse_inputs: false
    balance_critic_inputs: false
    learning_rate: 2.0e-3
    critic_hidden: [128, 128]
    batch_size: 256
    gamma: 0.97
    n_step: 1
    steps_per_update: 4
    tau: 0.04
    warmup_steps: 4000
# More copies mean more upright initial states, so the local optimum of running on its back is less likely.
td3: {<<: *replay, gym: {copies: 32}, warmup_steps: 8000, action_noise: 0.3, total_steps: 300_000}
tqc: {quantiles: 8, total_steps: 300_000}
