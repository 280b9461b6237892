# The columns of settings.md that the pydantic fields cannot supply. Run generate.py after editing this file.
# `algorithm/key` overrides `key` in the table of that algorithm, for a key that has several meanings.

units:
  decisions: [total_steps, max_step, log_interval, evaluation.interval, evaluation.target_interval, evaluation.max_step, checkpoints.steps,
    batch_size, memory.window, self_play.save_steps, self_play.swap_steps, self_play.team_change, cloning.steps,
    critic_warmup_steps, distillation_steps,
    cloning.batch_size, warmup_steps, max_steps, rollout, min_horizon, horizon, capacity, n_step, epsilon_steps,
    rewards.<name>.batch_size, rewards.<name>.reach]
  decisions per update: [steps_per_update]
  episodes: [max_episode, render_episode, resample_episodes, evaluation.episodes, evaluation.confirm, evaluation.recent,
    checkpoints.episodes, demo_episodes, "parameters.<name>.lessons[].until.episodes"]
  updates: [cloning.warm_start, delay, pretrain, rewards.<name>.every, rewards.<name>.pretrain]
  iterations: [max_lag, solver_steps]
  seconds: [max_seconds, checkpoints.seconds, unity.timeout]
  return: [target_reward, max_return, margin]
  reward: [reward_clip]
  nats: [continuous_entropy, target_kl, max_kl]
  normalized action: [initial_std, action_noise, target_noise, target_noise_clip]
  native action: [gym.unbounded_action]
  features: [hidden, critic_hidden, encoder_size, memory.size, transformer.size, mixing, rewards.<name>.hidden,
    rewards.<name>.features]
  observations: [frames, rewards.<name>.neighbors]
  pixels: [unity.width, unity.height]
  cells: [gym.grid_memory.radius, gym.grid_memory.reach]
  agents: [unity.area_size]
  frames per second: [unity.target_frame_rate, unity.capture_frame_rate]
  Elo points: [self_play.initial_elo]

# mlagents: a key of an mlagents-learn trainer file. sb3: an argument in Stable-Baselines3 or SB3-Contrib.
equivalents:
  algorithm: {mlagents: '`trainer_type`', sb3: 'the algorithm class'}
  name: {mlagents: '`checkpoint_settings.run_id`'}
  base_dir: {mlagents: '`checkpoint_settings.results_dir`'}
  seed: {mlagents: '`env_settings.seed`', sb3: '`seed`'}
  total_steps: {sb3: '`learn(total_timesteps)`'}
  max_episode: {sb3: '`StopTrainingOnMaxEpisodes(max_episodes)` × `n_envs`'}
  target_reward: {sb3: '`StopTrainingOnRewardThreshold(reward_threshold)`'}
  frames: {sb3: '`VecFrameStack(n_stack)`'}
  device: {mlagents: '`torch_settings.device`', sb3: '`device`'}
  log_interval: {mlagents: '`summary_freq`', sb3: '`learn(log_interval)`, in rollouts or episodes'}
  record: {sb3: '`VecVideoRecorder`'}
  behaviors: {mlagents: '`behaviors`'}
  evaluation.episodes: {sb3: '`EvalCallback(n_eval_episodes)`'}
  evaluation.interval: {sb3: '`EvalCallback(eval_freq)` × `n_envs`'}
  evaluation.recent: {sb3: '`stats_window_size`'}
  checkpoints.steps: {mlagents: '`checkpoint_interval`', sb3: '`CheckpointCallback(save_freq)` × `n_envs`'}
  checkpoints.keep: {mlagents: '`keep_checkpoints`'}
  parameters: {mlagents: '`environment_parameters`'}
  parameters.<name>.low: {mlagents: '`sampler_parameters.min_value`'}
  parameters.<name>.high: {mlagents: '`sampler_parameters.max_value`'}
  parameters.<name>.seed: {mlagents: '`sampler_parameters.seed`'}
  parameters.<name>.mean: {mlagents: '`sampler_parameters.mean`'}
  parameters.<name>.deviation: {mlagents: '`sampler_parameters.st_dev`'}
  parameters.<name>.intervals: {mlagents: '`sampler_parameters.intervals`'}
  parameters.<name>.lessons: {mlagents: '`curriculum`'}
  parameters.<name>.lessons[].value: {mlagents: '`value`'}
  parameters.<name>.lessons[].name: {mlagents: '`name`'}
  parameters.<name>.lessons[].until: {mlagents: '`completion_criteria`'}
  parameters.<name>.lessons[].until.threshold: {mlagents: '`threshold`'}
  parameters.<name>.lessons[].until.measure: {mlagents: '`measure`'}
  parameters.<name>.lessons[].until.behavior: {mlagents: '`behavior`'}
  parameters.<name>.lessons[].until.episodes: {mlagents: '`min_lesson_length`'}
  parameters.<name>.lessons[].until.smoothing: {mlagents: '`signal_smoothing`'}
  parameters.<name>.lessons[].until.reset: {mlagents: '`require_reset`'}
  gym.id: {sb3: '`make_vec_env(env_id)`'}
  gym.kwargs: {sb3: '`make_vec_env(env_kwargs)`'}
  gym.wrappers: {sb3: '`make_vec_env(wrapper_class)`'}
  gym.copies: {sb3: '`make_vec_env(n_envs)`'}
  gym.processes: {sb3: '`SubprocVecEnv`, with one process per copy'}
  gym.seed: {sb3: '`make_vec_env(seed)`'}
  gym.atari: {sb3: '`AtariWrapper`, which also clips rewards and ends episodes at a lost life'}
  unity.build: {mlagents: '`env_settings.env_path`'}
  unity.port: {mlagents: '`env_settings.base_port`'}
  unity.players: {mlagents: '`env_settings.num_envs`'}
  unity.areas: {mlagents: '`env_settings.num_areas`'}
  unity.graphics: {mlagents: '`engine_settings.no_graphics`, negated'}
  unity.arguments: {mlagents: '`env_settings.env_args`'}
  unity.time_scale: {mlagents: '`engine_settings.time_scale`'}
  unity.width: {mlagents: '`engine_settings.width`'}
  unity.height: {mlagents: '`engine_settings.height`'}
  unity.quality_level: {mlagents: '`engine_settings.quality_level`'}
  unity.target_frame_rate: {mlagents: '`engine_settings.target_frame_rate`'}
  unity.capture_frame_rate: {mlagents: '`engine_settings.capture_frame_rate`'}
  unity.timeout: {mlagents: '`env_settings.timeout_wait`'}
  unity.restarts: {mlagents: '`env_settings.max_lifetime_restarts`'}
  gamma: {mlagents: '`reward_signals.extrinsic.gamma`', sb3: '`gamma`'}
  learning_rate: {mlagents: '`hyperparameters.learning_rate`', sb3: '`learning_rate`'}
  learning_rate_schedule:
    mlagents: '`hyperparameters.learning_rate_schedule`'
    sb3: '`learning_rate=LinearSchedule(...)`'
  batch_size: {mlagents: '`hyperparameters.batch_size`', sb3: '`batch_size`'}
  max_grad_norm: {sb3: '`max_grad_norm`'}
  reward_scale: {mlagents: '`reward_signals.extrinsic.strength`'}
  reward_clip: {sb3: '`VecNormalize(clip_reward)`, after normalization'}
  hidden: {mlagents: '`network_settings.hidden_units`, `num_layers`', sb3: '`policy_kwargs.net_arch`'}
  critic_hidden: {sb3: '`vf` or `qf` in `policy_kwargs.net_arch`'}
  activation: {sb3: '`policy_kwargs.activation_fn`'}
  normalize: {mlagents: '`network_settings.normalize`', sb3: '`VecNormalize(norm_obs)`'}
  image_encoder: {mlagents: '`network_settings.vis_encode_type`', sb3: '`policy_kwargs.features_extractor_class`'}
  encoder_size: {mlagents: '`network_settings.hidden_units`', sb3: '`NatureCNN(features_dim)`'}
  goal_conditioning: {mlagents: '`network_settings.goal_conditioning_type`'}
  memory: {mlagents: '`network_settings.memory`', sb3: '`RecurrentPPO` (contrib)'}
  memory.size: {mlagents: '`network_settings.memory.memory_size`', sb3: '2 × `lstm_hidden_size` (contrib)'}
  memory.window: {mlagents: '`network_settings.memory.sequence_length`'}
  weight_decay: {sb3: '`policy_kwargs.optimizer_kwargs.weight_decay`, with `AdamW`'}
  feature_extractor: {sb3: '`policy_kwargs.features_extractor_class`'}
  self_play: {mlagents: '`self_play`'}
  self_play.save_steps: {mlagents: '`self_play.save_steps`'}
  self_play.window: {mlagents: '`self_play.window`'}
  self_play.swap_steps: {mlagents: '`self_play.swap_steps`'}
  self_play.latest: {mlagents: '`self_play.play_against_latest_model_ratio`'}
  self_play.team_change: {mlagents: '`self_play.team_change`'}
  self_play.initial_elo: {mlagents: '`self_play.initial_elo`'}
  demo: {mlagents: '`demo_path` of `behavioral_cloning` or `gail`'}
  cloning: {mlagents: '`behavioral_cloning`'}
  cloning.strength: {mlagents: '`behavioral_cloning.strength`'}
  cloning.steps: {mlagents: '`behavioral_cloning.steps`'}
  cloning.batch_size: {mlagents: '`behavioral_cloning.batch_size`'}
  rewards: {mlagents: '`reward_signals`, where `icm` is `curiosity`'}
  warmup_steps: {mlagents: '`hyperparameters.buffer_init_steps` (SAC)', sb3: '`learning_starts`'}
  max_steps: {mlagents: '`max_steps`'}
  load: {mlagents: '`init_path`, `checkpoint_settings.initialize_from`', sb3: '`set_parameters()`'}
  rollout: {mlagents: '`hyperparameters.buffer_size`', sb3: '`n_steps` × `n_envs`'}
  horizon: {mlagents: '`time_horizon`', sb3: '`n_steps`'}
  epochs: {mlagents: '`hyperparameters.num_epoch`', sb3: '`n_epochs`'}
  gae_lambda: {mlagents: '`hyperparameters.lambd`', sb3: '`gae_lambda`'}
  initial_std: {sb3: 'exp(`policy_kwargs.log_std_init`)'}
  bc/initial_std: {}
  shared_critic: {mlagents: '`hyperparameters.shared_critic`'}
  shared_encoder: {mlagents: '`hyperparameters.shared_critic`', sb3: '`policy_kwargs.share_features_extractor`'}
  entropy_weight: {mlagents: '`hyperparameters.beta`', sb3: '`ent_coef`'}
  entropy_schedule: {mlagents: '`hyperparameters.beta_schedule`'}
  value_weight: {sb3: '`vf_coef`'}
  td3_bc/value_weight: {}
  clip: {mlagents: '`hyperparameters.epsilon`', sb3: '`clip_range`'}
  clip_schedule: {mlagents: '`hyperparameters.epsilon_schedule`', sb3: '`clip_range=LinearSchedule(...)`'}
  final_clip: {sb3: '`LinearSchedule(end)`'}
  max_kl: {sb3: '`target_kl` (contrib)'}
  solver_steps: {sb3: '`cg_max_steps` (contrib)'}
  damping: {sb3: '`cg_damping` (contrib)'}
  fisher_stride: {sb3: '`sub_sampling_factor` (contrib)'}
  capacity: {mlagents: '`hyperparameters.buffer_size`', sb3: '`buffer_size`'}
  save_replay: {mlagents: '`hyperparameters.save_replay_buffer`', sb3: '`CheckpointCallback(save_replay_buffer)`'}
  steps_per_update: {mlagents: '`hyperparameters.steps_per_update`', sb3: '`train_freq` × `n_envs` / `gradient_steps`'}
  delay: {sb3: '`policy_delay` (TD3), `target_update_interval` (SAC; in environment steps for DQN)'}
  normalize_rewards: {sb3: '`VecNormalize(norm_reward)`'}
  hindsight: {sb3: '`HerReplayBuffer(n_sampled_goal)` / (`n_sampled_goal` + 1)'}
  tau: {mlagents: '`hyperparameters.tau`', sb3: '`tau`'}
  n_step: {sb3: '`n_steps`'}
  replay_buffer: {sb3: '`replay_buffer_class`'}
  noise_correlation: {sb3: '1 - `theta` × `dt` of `OrnsteinUhlenbeckActionNoise`'}
  epsilon: {sb3: '`exploration_final_eps`'}
  epsilon_steps: {sb3: '`exploration_fraction` × `total_timesteps`'}
  quantiles: {sb3: '`policy_kwargs.n_quantiles` (contrib)'}
  action_noise: {sb3: '`NormalActionNoise(sigma)`'}
  target_noise: {sb3: '`target_policy_noise`'}
  target_noise_clip: {sb3: '`target_noise_clip`'}
  initial_temperature: {mlagents: '`hyperparameters.init_entcoef`', sb3: '`ent_coef="auto_<value>"`'}
  continuous_entropy: {sb3: '`target_entropy` / action dimensions'}
  critics: {sb3: '`policy_kwargs.n_critics`'}
  dropped: {sb3: '`top_quantiles_to_drop_per_net` (contrib)'}
  rewards.<name>.strength: {mlagents: '`reward_signals.<name>.strength`, × 0.15 for `curiosity` and `rnd`'}
  rewards.<name>.learning_rate: {mlagents: '`reward_signals.<name>.learning_rate`'}
  rewards.<name>.every: {mlagents: '`reward_signal_steps_per_update` / `steps_per_update` (SAC)'}
  rewards.<name>.hidden: {mlagents: '`reward_signals.<name>.network_settings.hidden_units`, `num_layers`'}
  rewards.<name>.normalize: {mlagents: '`reward_signals.<name>.network_settings.normalize`'}
  rewards.<name>.image_encoder: {mlagents: '`reward_signals.<name>.network_settings.vis_encode_type`'}
  rewards.<name>.use_actions: {mlagents: '`reward_signals.gail.use_actions`'}
