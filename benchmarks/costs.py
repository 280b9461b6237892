"""What every algorithm and feature costs, with its defaults, on a synthetic task and on one ten times as large.

Usage:
  costs.py [PATTERN...]

The large task has ten times the observations and copies, and teams of 30 in place of 3. The environment is nearly free.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from unittest.mock import patch

import gymnasium
import numpy as np
from docopt import docopt
from gymnasium import spaces

import unigym
from unigym.algorithms import algorithms
from unigym.algorithms.base import Offline, OnPolicy
from unigym.algorithms.team_base import CentralizedAlgorithm
from unigym.capture import CapturedFunction
from unigym.core.timer import PhaseTimer
from unigym.experiments.builder import build_trainer
from unigym.experiments.scene_files import load_scene_loop
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.phases import run_training_phases
from unigym.settings.auxiliary import get_demo_consumers
from unigym.settings.config import Config
from unigym.settings.layers import Layer, to_plain_values

FEATURES = {
    "ppo with memory": {"memory": {}},
    "dqn with memory": {"memory": {}},
    "ppo with 4 frames": {"frames": 4},
    "dqn with priorities": {"prioritized": {}},
    "sac with rnd": {"rewards": {"rnd": {}}},
    "ppo with cloning": {"cloning": {"warm_start": 0}},
    "ppo with images": {},
    "dqn with images": {},
    "poca with memory": {"memory": {}},
}


class RandomEnv(gymnasium.Env):
    action_space = spaces.Discrete(4)

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.observation_space = spaces.Box(0, 255, shape, np.uint8 if shape[1:] else np.float32, seed=0)
        self.observations, self.time = [self.observation_space.sample() for _ in range(7)], 0

    def reset(self, seed=None, options=None):
        return self.observations[0], {}

    def step(self, action):
        self.time += 1
        return self.observations[self.time % 7], self.time % 7 / 7, self.time % 50 == 0, False, {}


class RandomTeamEnv:
    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        self.env, self.possible_agents = RandomEnv(shape), [f"agent_{index}" for index in range(size)]
        self.observation_space, self.action_space = (
            lambda _: self.env.observation_space,
            lambda _: RandomEnv.action_space,
        )

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents
        return dict.fromkeys(self.agents, self.env.reset()[0]), {}

    def step(self, actions):
        return *(dict.fromkeys(self.agents, value) for value in self.env.step(None)[:4]), {}


class CostCallback(unigym.Callback):
    """Samples the CPU time between the fifth update and `step_count` steps later, which excludes the set-up."""

    def __init__(self, learners: LearnerGroup, step_count: int) -> None:
        self.learners, self.step_count, self.first = learners, step_count, None

    def on_step(self, state: unigym.TrainerState) -> None:
        if not self.learners.is_warming_up and all(learner.update_count > 4 for learner in self.learners.values()):
            self.last = time.process_time(), state.step_count
            self.first = self.first or self.last
            if state.step_count - self.first[1] >= self.step_count:
                state.request_stop()


def measure_step_cost(case: str, scale: int, directory: str) -> float:
    """Return the CPU microseconds per step."""
    name, image_size = case.split()[0], round(26.6 * scale**0.5)
    algorithm_class, shape = algorithms[name], (image_size, image_size, 3) if "images" in case else (12 * scale,)
    settings = {"algorithm": name} | FEATURES.get(case, {})
    env, env_count, step_count = (
        partial(RandomEnv, shape),
        4 * scale,
        4096 if issubclass(algorithm_class, OnPolicy) else 1280,
    )
    settings |= {"pretrain": 0} if name == "dqfd" else {"rewards": {"trex": {"pretrain": 0}}} if name == "trex" else {}
    common = {"base_dir": directory, "seed": 1, "threads": 1, "evaluation": {"episodes": 0}}
    if get_demo_consumers(Config([Layer(case, settings)]).default_behavior.settings):
        settings["demo"] = unigym.train(env, total_steps=64, **common).folder
    if issubclass(algorithm_class, CentralizedAlgorithm):
        env, env_count, step_count, settings["backend"] = (
            partial(RandomTeamEnv, shape, 3 * scale),
            4,
            3 * step_count,
            "pettingzoo",
        )
    step_count //= 4 if issubclass(algorithm_class, Offline) else 1
    settings = {"backend": "gym", "gym": {"id": "Noise", "copies": env_count}, "presets": False} | settings | common
    with build_trainer(Config([Layer(case, to_plain_values(settings))]), PhaseTimer(), env) as trainer:
        trainer.callbacks.add(callback := CostCallback(trainer.learners, step_count))
        trainer.run(partial(run_training_phases, trainer, load_scene_loop(None)))
    seconds, step_count = np.subtract(callback.last, callback.first)
    return seconds / step_count * 1e6


def time_commands(scale: int, directory: str) -> dict[str, float]:
    """Return the seconds of one-time operations, through the command line and from Python."""
    settings = {"base_dir": directory, "seed": 1, "algorithm": "dqn", "warmup_steps": 10**9, "name": f"commands{scale}"}
    run, _ = unigym.train("CartPole-v1", total_steps=20_000 * scale, presets=False, **settings)
    command = [sys.executable, "-m", "unigym.run", "--base-dir", directory, "-n", run.name]
    jobs = {
        "resume and close, from Python": partial(unigym.train, resume=True, **settings),
        "resume and close, as a command": partial(subprocess.run, [*command, "--resume"]),
        "load a policy, from Python": partial(unigym.load, run),
        "evaluate 100 or 1,000 episodes, from Python": partial(unigym.evaluate, run, episodes=100 * scale),
        "read the logs, from Python": partial(unigym.read_logs, run),
        "export, from Python": partial(unigym.export, run),
        "export, as a command": partial(subprocess.run, [*command, "--export"]),
        "compare, as a command": partial(subprocess.run, [*command[:3], "--compare", run]),
    }
    seconds = {}
    for name, job in jobs.items():
        start_time = time.perf_counter()
        job(**{"check": True, "capture_output": True, "cwd": directory} if "command" in name else {})
        seconds[name] = time.perf_counter() - start_time
    return seconds


if __name__ == "__main__":
    patterns, run_first_call = docopt(__doc__)["PATTERN"] or ["*"], CapturedFunction._run_first_call
    print("| algorithm | small, µs | large, µs | update |\n|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as directory:
        for case in (case for case in [*algorithms, *FEATURES] if any(fnmatch(case, each) for each in patterns)):
            spy = patch.object(CapturedFunction, "_run_first_call", autospec=True, side_effect=run_first_call)
            with contextlib.redirect_stdout(io.StringIO()), spy as first_calls:
                small, large = (measure_step_cost(case, scale, directory) for scale in (1, 10))
            is_captured = all(call.args[0].is_captured for call in first_calls.call_args_list)
            print(f"| {case} | {small:,.0f} | {large:,.0f} | {'captured' if is_captured else 'eager'} |", flush=True)
        if any(fnmatch("commands", each) for each in patterns):
            with contextlib.redirect_stdout(io.StringIO()):
                small, large = (time_commands(scale, directory) for scale in (1, 10))
            print("\n| seconds to | 20,000 steps | 200,000 steps |\n|---|--:|--:|")
            print(*(f"| {name} | {small[name]:.2f} | {large[name]:.2f} |" for name in small), sep="\n")
