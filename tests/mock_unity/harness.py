"""Helpers for tests that run the Unity backend against the mock player."""

import socket
import time
from contextlib import closing, suppress

import numpy as np
import psutil

from mock_unity import create_build, read_report
from unigym.core.types import Actions
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity.environment import UnityEnv


class MockBuild:
    """A mock build in `directory`, with its event report."""

    def __init__(self, directory, scene, **options):
        self.directory, self.report_path = directory, directory / "report.jsonl"
        self.executable = create_build(directory / "build", scene, report=self.report_path, **options)

    def open_env(self, seed=0, is_training=True, **settings):
        settings = UnitySettings(build=str(self.executable), **settings)
        return closing(UnityEnv(settings, seed=seed, is_training=is_training, log_directory=self.directory))

    def read_events(self, event):
        return read_report(self.report_path, event)

    def get_running_pids(self):
        return [start["pid"] for start in self.read_events("start") if is_alive(start["pid"])]


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def create_random_policy(seed=0):
    rng = np.random.default_rng(seed)

    def sample_actions(spec, rows):
        scores = np.split(rng.random(rows.mask.shape) * rows.mask, np.cumsum(spec.branches, dtype=int), axis=1)
        discrete = np.array([branch.argmax(axis=1) for branch in scores[:-1]], np.int64).reshape(-1, rows.size).T
        return Actions(rng.uniform(-1, 1, (rows.size, spec.continuous)).astype(np.float32), discrete)

    return sample_actions


def iterate_steps(env, policy=None):
    """Reset `env` and yield steps indefinitely. The actions for a step are sent when the next one is requested."""
    policy = policy or create_random_policy()
    steps = env.reset()
    while True:
        yield steps
        env.send({name: policy(env.specs[name], deciding) for name, (_, deciding) in steps.items() if deciding.size})
        steps = env.receive()
