"""PPO on 4,096 CartPoles against a plain PyTorch loop with equal settings, in CPU time on one thread.

python benchmarks/vector_throughput.py [MINIBATCH_SIZE [EPOCHS]]

Stable-Baselines3 is timed too, once, if it is installed.
"""

import statistics
import sys
import tempfile
import time
from importlib.util import find_spec

import gymnasium
import tensorboard.summary  # noqa: F401  otherwise the first dashboard update would import it, within the timing
import torch
from torch import nn

import unigym

ENV_COUNT, HORIZON, WIDTH, SEED = 4096, 32, 64, 101
GAMMA, GAE_LAMBDA, LEARNING_RATE, CLIP, ENTROPY_WEIGHT, VALUE_WEIGHT = 0.99, 0.95, 1e-3, 0.2, 0.01, 0.5
WARMUP_ITERATIONS, ITERATIONS, REPEAT_COUNT = 1, 4, 3
ROLLOUT = ENV_COUNT * HORIZON


def build_network(output_size):
    return nn.Sequential(
        nn.Linear(4, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, output_size)
    )


def time_plain_loop(batch_size, epochs):
    """Return steps per CPU second. As is usual, it counts and learns from reset steps, and logs nothing."""
    torch.manual_seed(SEED)
    env, actor, critic = gymnasium.make_vec("CartPole-v1", ENV_COUNT), build_network(2), build_network(1)
    parameters = [*actor.parameters(), *critic.parameters()]
    optimizer, observation = torch.optim.Adam(parameters, LEARNING_RATE), torch.from_numpy(env.reset(seed=SEED)[0])
    observations, actions = torch.zeros(HORIZON, ENV_COUNT, 4), torch.zeros(HORIZON, ENV_COUNT, dtype=torch.long)
    log_probs, rewards, dones, advantages = torch.zeros(4, HORIZON, ENV_COUNT)
    values = torch.zeros(HORIZON + 1, ENV_COUNT)
    for iteration in range(WARMUP_ITERATIONS + ITERATIONS):
        if iteration == WARMUP_ITERATIONS:
            start_time = time.process_time()
        with torch.no_grad():
            for step in range(HORIZON):
                policy = torch.distributions.Categorical(logits=actor(observation), validate_args=False)
                observations[step], actions[step], values[step] = (
                    observation,
                    policy.sample(),
                    critic(observation)[:, 0],
                )
                log_probs[step] = policy.log_prob(actions[step])
                observation, rewards[step], *flags = map(torch.from_numpy, env.step(actions[step].numpy())[:4])
                dones[step] = flags[0] | flags[1]
            values[-1], advantage = critic(observation)[:, 0], 0
            for step in reversed(range(HORIZON)):
                discount = GAMMA * (1 - dones[step])
                error = rewards[step] + discount * values[step + 1] - values[step]
                advantages[step] = advantage = error + discount * GAE_LAMBDA * advantage
        normalized = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        columns = [
            each.flatten(0, 1) for each in (observations, actions, log_probs, normalized, advantages + values[:-1])
        ]
        for indices in (part for _ in range(epochs) for part in torch.randperm(ROLLOUT).split(batch_size)):
            inputs, action, old_log_prob, advantage, target = (column[indices] for column in columns)
            policy = torch.distributions.Categorical(logits=actor(inputs), validate_args=False)
            ratio = (policy.log_prob(action) - old_log_prob).exp()
            objective = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
            loss = (
                VALUE_WEIGHT * (critic(inputs)[:, 0] - target).square() - objective - ENTROPY_WEIGHT * policy.entropy()
            )
            optimizer.zero_grad()
            loss.mean().backward()
            nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
    return ITERATIONS * ROLLOUT / (time.process_time() - start_time)


def time_sb3(batch_size, epochs):
    """It gets the same batched simulator, instead of its own loop over 4,096 instances."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    class BatchedCartPole(DummyVecEnv):
        def __init__(self):
            super().__init__([lambda: gymnasium.make("CartPole-v1")])
            self.env, self.num_envs = gymnasium.make_vec("CartPole-v1", ENV_COUNT), ENV_COUNT

        def reset(self):
            return self.env.reset(seed=SEED)[0]

        def step_wait(self):
            observations, rewards, terminations, truncations, _ = self.env.step(self.actions)
            return observations, rewards, terminations | truncations, [{}] * ENV_COUNT

    settings = {"n_steps": HORIZON, "batch_size": batch_size, "n_epochs": epochs, "ent_coef": ENTROPY_WEIGHT}
    model = PPO("MlpPolicy", BatchedCartPole(), LEARNING_RATE, device="cpu", **settings).learn(ROLLOUT)
    start_time = time.process_time()
    model.learn(2 * ROLLOUT)
    return 2 * ROLLOUT / (time.process_time() - start_time)


class Stopwatch(unigym.Callback):
    """Times whole iterations, from and to the middle of a rollout."""

    next_step = (WARMUP_ITERATIONS + 0.5) * ROLLOUT

    def __init__(self):
        self.readings = []

    def on_step(self, state):
        self.readings.append((state.step_count, time.process_time(), dict(state.timer.phase_seconds)))
        self.next_step += ITERATIONS * ROLLOUT
        if len(self.readings) == 2:
            state.request_stop()


def time_unigym(batch_size, epochs):
    """Return steps per CPU second, and each phase's fraction of the wall time."""
    settings = {"rollout": ROLLOUT, "batch_size": batch_size, "epochs": epochs, "hidden": [WIDTH, WIDTH], "clip": CLIP}
    settings |= {"gamma": GAMMA, "gae_lambda": GAE_LAMBDA, "learning_rate": LEARNING_RATE, "warmup_steps": 0}
    settings |= {"target_kl": None, "target_reward": None}
    settings |= {"entropy_weight": ENTROPY_WEIGHT, "value_weight": VALUE_WEIGHT, "gym": {"copies": ENV_COUNT}}
    settings |= dict.fromkeys(["presets", "normalize", "normalize_rewards", "entropy_recovery"], False)
    settings |= {"evaluation": {"episodes": 0}, "seed": SEED, "threads": 1, "device": "cpu", "quiet": True}
    with tempfile.TemporaryDirectory() as directory:
        unigym.train("CartPole-v1", callbacks=[stopwatch := Stopwatch()], base_dir=directory, **settings)
    (start_step, start_time, start_phases), (end_step, end_time, end_phases) = stopwatch.readings
    phases = {name: seconds - start_phases.get(name, 0) for name, seconds in end_phases.items()}
    fractions = {name: seconds / sum(phases.values()) for name, seconds in phases.items() if seconds}
    return (end_step - start_step) / (end_time - start_time), fractions


if __name__ == "__main__":
    torch.set_num_threads(1)
    batch_size, epochs = map(int, [*sys.argv[1:], *[4096, 4][len(sys.argv) - 1 :]])
    results = [(time_plain_loop(batch_size, epochs), *time_unigym(batch_size, epochs)) for _ in range(REPEAT_COUNT)]
    plain, ours = (statistics.median(result[index] for result in results) for index in (0, 1))
    print(
        f"minibatch {batch_size}, {epochs} epochs: plain {plain:,.0f}, unigym {ours:,.0f} steps/s, {ours / plain:.2f}x"
    )
    print(", ".join(f"{name} {fraction:.0%}" for name, fraction in results[-1][2].items()))
    if find_spec("stable_baselines3"):
        print(f"Stable-Baselines3 {time_sb3(batch_size, epochs):,.0f} steps/s")
