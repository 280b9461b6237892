"""A learner's maximum throughput, fed by Ray actors that repeat one chunk at almost no cost."""

import pickle
import tempfile
import time
from functools import partial
from unittest.mock import patch

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from unigym.core.timer import PhaseTimer
from unigym.experiments.builder import build_trainer
from unigym.loops.collectors import remote
from unigym.loops.collectors.rollout_worker import RolloutWorker
from unigym.settings.config import Config
from unigym.settings.layers import Layer

CHUNK_SIZE = 128  # decisions: the smallest request of appo, which it makes when it has many workers
SECONDS = 6
VECTOR = Box(-1, 1, (17,)), Box(-1, 1, (6,))
IMAGE = Box(0, 255, (84, 84, 3), np.uint8), Discrete(6)
NO_UPDATES = {"steps_per_update": 1e12, "capacity": 20_000, "save_replay": False}
CASES = {
    "17 numbers, storing only": (VECTOR, {"algorithm": "sac", **NO_UPDATES}),
    "17 numbers, `appo`": (VECTOR, {"algorithm": "appo"}),
    "17 numbers, `sac`": (VECTOR, {"algorithm": "sac"}),
    "84x84x3 image, storing only": (IMAGE, {"algorithm": "dqn", **NO_UPDATES}),
    "84x84x3 image, `appo`": (IMAGE, {"algorithm": "appo"}),
}


class Noise(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.normal(), self.np_random.random() < 0.005, False, {}


class ReplayingWorker(RolloutWorker):
    """Returns its first result after the warm-up for every later request."""

    cached = None

    def sample(self, request):
        if not self.cached:
            result = super().sample(request._replace(step_count=CHUNK_SIZE))
            if not request.policies:
                return result
            self.cached = result._replace(statistics={"bytes": len(pickle.dumps(result)) / result.step_count})
        return self.cached


def measure_case(case: str) -> dict:
    spaces, settings = CASES[case]
    samples = []  # wall time, the learner's CPU time, and the step count
    statistics = {}

    def sample_progress() -> None:
        while len(trainer.collector.live_handles) < 2 or trainer.learners.is_warming_up:
            trainer.step()
        while not samples or (np.subtract(samples[-1], samples[0]) < (SECONDS + 2, 0, 4096)).any():
            trainer.step()
            samples.append((time.perf_counter(), time.process_time(), trainer.state.step_count))
        statistics.update(trainer.collector.collect_statistics())

    with tempfile.TemporaryDirectory() as directory, patch.object(remote, "RolloutWorker", ReplayingWorker):
        settings = settings | {"backend": "gym", "gym": {"id": "Noise"}, "base_dir": directory, "total_steps": 10**9}
        settings |= {"workers": 2, "ray": "local", "evaluation": {"episodes": 0}, "log_interval": 10**9}
        with build_trainer(
            Config([Layer("the benchmark", settings)]), PhaseTimer(), partial(Noise, *spaces)
        ) as trainer:
            trainer.run(sample_progress)
    # The first quarter includes the capture of the updates.
    seconds, cpu_seconds, row_count = np.subtract(samples[-1], samples[len(samples) // 4]).tolist()
    rate = row_count / seconds
    return {"rows": rate, "bytes": rate * statistics["bytes"], "cpu_share": cpu_seconds / seconds}
