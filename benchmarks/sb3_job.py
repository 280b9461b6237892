"""One training run of Stable-Baselines3, sb3-contrib or SBX. Runs under the peer's own Python.

The only argument is a JSON job; the outcome is written to the job's `output` file.
"""

# ruff: noqa: E402

import importlib
import json
import os
import sys
import time
from pathlib import Path

IMPORT_START_TIME = time.time()

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize
from step_timer import StepTimer

CONTRIB = {"trpo", "tqc", "qrdqn"}


class EvaluationCallback(BaseCallback):
    """Plays untimed greedy episodes on separate environments, and stops the run at the target or the timeout."""

    def __init__(self, job):
        super().__init__()
        self.job = job
        self.next_step = job["interval"]
        self.evaluation_seconds = 0.0
        self.curve = []
        self.envs = []
        self.reached = False

    def get_seconds(self):
        return time.time() - self.job["launched"] - self.evaluation_seconds

    def _on_step(self):
        return not self.reached and self.get_seconds() < self.job["timeout"]

    # Between rollouts, so that an on-policy peer is evaluated right after its update and not a rollout later.
    def _on_rollout_start(self):
        steps, interval = self.model.num_timesteps, self.job["interval"]
        if interval and steps >= self.next_step:
            self.next_step = (steps // interval + 1) * interval
            self.evaluate()

    def _on_training_end(self):
        if self.job["interval"] and self._on_step():
            self.evaluate()

    def evaluate(self):
        seconds, start_time = self.get_seconds(), time.time()
        score = self.play_episodes()
        self.evaluation_seconds += time.time() - start_time
        self.curve.append([self.model.num_timesteps, round(seconds, 3), round(score, 2)])
        self.reached = self.job["target"] is not None and score >= self.job["target"]

    def play_episodes(self):
        if not self.envs:
            self.envs = [gym.make(self.job["env"]) for _ in range(self.job["episodes"])]
            for index, env in enumerate(self.envs):
                env.reset(seed=1000 * self.job["seed"] + index)
        normalizer = self.model.get_vec_normalize_env()
        observations = np.stack([env.reset()[0] for env in self.envs])
        active, total = set(range(len(self.envs))), 0.0
        while active:
            inputs = normalizer.normalize_obs(observations) if normalizer else observations
            actions, _ = self.model.predict(inputs, deterministic=True)
            for index in sorted(active):
                observations[index], reward, terminated, truncated, _ = self.envs[index].step(actions[index])
                total += float(reward)
                if terminated or truncated:
                    active.remove(index)
        return total / len(self.envs)


def parse_schedule(value):
    """The RL Zoo's `lin_X`: from X down to zero over the run."""
    if isinstance(value, str) and value.startswith("lin_"):
        start = float(value.removeprefix("lin_"))
        return lambda remaining: remaining * start
    return value


def build_model(job, algorithm):
    settings = {key: parse_schedule(value) for key, value in job["settings"].items()}
    wrapper = StepTimer if "STEP_TIMER_INTERVAL" in os.environ else None
    env = make_vec_env(lambda: gym.make(job["env"]), settings.pop("n_envs", 1), seed=job["seed"], wrapper_class=wrapper)
    if settings.pop("normalize", False):
        env = VecNormalize(env, gamma=settings["gamma"])
    if deviation := settings.pop("noise_std", None):
        shape = env.action_space.shape
        settings["action_noise"] = NormalActionNoise(np.zeros(shape), np.full(shape, deviation))
    return algorithm(settings.pop("policy", "MlpPolicy"), env, seed=job["seed"], device=job["device"], **settings)


def main(job):
    name = job["algorithm"]
    library = "sbx" if job["trainer"] == "sbx" else "sb3_contrib" if name in CONTRIB else "stable_baselines3"
    algorithm = getattr(importlib.import_module(library), name.upper())
    import_seconds = time.time() - IMPORT_START_TIME
    # Small networks run faster on one thread, so the peers get that too.
    torch.set_num_threads(len(os.sched_getaffinity(0)) if job["wide"] else 1)
    model, evaluation = build_model(job, algorithm), EvaluationCallback(job)
    model.learn(job["steps"], callback=evaluation)
    steps, seconds, _ = (
        evaluation.curve[-1] if evaluation.reached else (model.num_timesteps, evaluation.get_seconds(), 0)
    )
    outcome = {"seconds": seconds, "steps": steps, "reached": evaluation.reached, "curve": evaluation.curve}
    Path(job["output"]).write_text(json.dumps(outcome | {"own_import": round(import_seconds, 2)}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
