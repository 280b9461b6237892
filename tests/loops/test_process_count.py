"""`gym.processes: auto`. The measured duration is replaced, so that no test depends on a timing."""

import numpy as np
import probes
import pytest
import yaml
from helpers import have_same_weights, train

from unigym.loops import process_count
from unigym.loops.process_count import choose_process_count

SETTINGS = {"total_steps": 200, "rollout": 64, "batch_size": 32, "epochs": 1, "evaluation": {"episodes": 0}}


class GlobalNoise(probes.Probe):
    def compute_reward(self, action):
        return np.random.rand()


@pytest.fixture(autouse=True)
def report_slow_steps(monkeypatch):
    time_steps = process_count._time_steps
    monkeypatch.setattr(process_count, "_MAX_STEP_COUNT", 10)
    monkeypatch.setattr(process_count, "_time_steps", lambda env: time_steps(env) and (0.1, 1))
    monkeypatch.setattr("unigym.core.machine.get_core_count", lambda: 2)


def train_with_processes(env, processes, copies=4, **settings):
    """Return the run directory and the stored count."""
    run_directory, _ = train(env, gym={"processes": processes, "copies": copies}, **SETTINGS | settings)
    return run_directory, yaml.safe_load((run_directory / "config.yaml").read_text())["gym"]["processes"]


@pytest.mark.parametrize(
    ("step_seconds", "cpu_fraction", "copy_count", "core_count", "expected"),
    [
        (0.0003, 1, 16, 8, 0),
        (0.1, 1, 16, 1, 0),
        (0.1, 1, 16, 4, 4),
        (0.1, 1, 3, 8, 3),
        (0.004, 1, 16, 64, 4),  # further processes cost more than they save
        (0.1, 0.01, 16, 1, 16),
    ],
)
def test_count_depends_on_the_step_time(step_seconds, cpu_fraction, copy_count, core_count, expected):
    assert choose_process_count(step_seconds, cpu_fraction, copy_count, core_count) == expected


@pytest.mark.slow
def test_chosen_count_is_stored_and_does_not_change_the_result():
    run_directory, count = train_with_processes("CartPole-v1", "auto", name="auto")
    assert count == 2
    assert have_same_weights(run_directory, train_with_processes("CartPole-v1", 0, name="zero")[0])


def test_environment_that_uses_a_global_generator_stays_in_this_process():
    run_directory, count = train_with_processes(GlobalNoise, "auto", name="auto")
    assert count == 0
    assert have_same_weights(run_directory, train_with_processes(GlobalNoise, 0, name="zero")[0])


def test_native_vector_environment_is_not_divided():
    assert train_with_processes("CartPole-v1", "auto", copies=32)[1] == 0
