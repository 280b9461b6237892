algorithm: ppo
backend: gym
seed: 1
total_steps: 320
max_episode: null
target_reward: null
max_step: null
frames: 1
presets: false
device: auto
threads: 1
capture: true
log_interval: 100
wandb: null
record_demo: null
against: []
ray: null
workers: 0
max_lag: 4
parameters:
  scale:
    lessons:
    - value: 1.0
      name: ''
      until: {threshold: -1000.0, measure: reward, behavior: null, episodes: 4, smoothing: false,
        reset: false}
    - value: 2.0
      name: ''
      until: {threshold: 1000.0, measure: reward, behavior: null, episodes: 4, smoothing: false,
        reset: false}
    - {value: 3.0, name: '', until: null}
resample_episodes: null
evaluation: {episodes: 2, confirm: 20, interval: null, copies: null, recent: 50}
checkpoints: {seconds: 60.0, episodes: null, steps: null, keep: 3}
gym:
  id: release_envs:Point
  kwargs: {}
  wrappers: []
  copies: 2
  processes: 0
  python: null
  restarts: 3
  seed: null
  unbounded_action: 10.0
  mask: action_mask
  sensors: {}
  grid_memory: null
  atari: false
backend_options: {}
unlisted_behaviors: false
gamma: 0.99
learning_rate: 0.01
learning_rate_schedule: constant
batch_size: 32
max_grad_norm: 1.0
reward_scale: 1.0
reward_clip: null
hidden: [8]
critic_hidden: null
activation: tanh
layer_norm: false
normalize: true
image_encoder: simple
encoder_size: 128
goal_conditioning: hyper
memory: null
self_play: null
demo: null
demo_episodes: 20
cloning: null
rewards: {}
warmup: no_op
warmup_steps: 16
fill_in: false
max_steps: null
load: null
rollout: 96
min_horizon: 8
horizon: null
epochs: 2
gae_lambda: 0.95
vtrace: false
initial_std: 0.6
shared_critic: false
shared_encoder: true
transformer: null
clip: 0.2
clip_schedule: constant
final_clip: 0.0
entropy_weight: 0.003
entropy_schedule: constant
value_weight: 0.5
behaviors: {}
