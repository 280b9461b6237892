"""Resolves `gym.processes: auto` by timing the environment in this process."""

import logging
import pickle
import random
import time
from collections.abc import Callable
from contextlib import closing
from math import ceil
from typing import cast

import numpy as np
import torch

from unigym.core import machine
from unigym.core.environment import Environment
from unigym.envs.backend import EnvironmentRequest
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.runners import sample_random_actions
from unigym.settings.run import RunSettings

_MAX_STEP_COUNT, _MAX_SECONDS = 200, 0.3  # of the measurement
_WORKER_SECONDS = 2.5e-4  # the trainer's cost of exchanging one step with one subprocess
_MAX_PROCESS_COUNT = 32

log = logging.getLogger("unigym")


def choose_process_count(step_seconds: float, cpu_fraction: float, copy_count: int, core_count: int) -> int:
    """Return the count with the shortest predicted step, or 0 if subprocesses would not shorten it.

    Args:
        step_seconds: The duration of one step of all copies in one process.
        cpu_fraction: The part of it that needs a core. Copies that wait, as on a socket, gain from more processes.
    """

    def predict_seconds(count: int) -> float:
        if not count:
            return step_seconds
        fraction = max(ceil(copy_count / count) / copy_count, cpu_fraction / core_count)
        return step_seconds * fraction + count * _WORKER_SECONDS

    return min(range(min(copy_count, _MAX_PROCESS_COUNT) + 1), key=predict_seconds)


def measure_process_count(
    open_backend: Callable[[EnvironmentRequest], Environment], request: EnvironmentRequest
) -> int:
    """Step a temporary environment, and return its best count. That is 0 if the count could change a run's result."""
    run = cast(RunSettings, request.settings)
    if request.purpose != "train" or run.gym.copies < 2 or run.gym.python or not run.uses_gym_settings:
        return 0
    run = run.model_copy(update={"gym": run.gym.model_copy(update={"processes": 0})})
    with machine.preserve_global_generators():
        initial_states = _serialize_generators()
        with closing(open_backend(request._replace(settings=run))) as env:
            if env.is_vectorized:
                return 0
            env.set_parameters(CurriculumManager(run, request.seed).get_parameters())
            step_seconds, cpu_fraction = _time_steps(env)
        uses_global_generators = _serialize_generators() != initial_states
    count = choose_process_count(step_seconds, cpu_fraction, run.gym.copies, machine.get_core_count())
    if count and uses_global_generators:
        log.info(
            "gym.processes=%s would be faster, but the environment uses a global random number generator, so it would "
            "change a seeded result. auto selects 0.",
            count,
        )
        return 0
    log.info("One step of all copies takes %.2g ms, so auto selects gym.processes=%s.", 1000 * step_seconds, count)
    return count


def _serialize_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _time_steps(env: Environment) -> tuple[float, float]:
    """Return the median duration, which ignores most preemptions, and the fraction of it that is CPU time."""
    steps, rng, durations = env.reset(), np.random.default_rng(0), list[float]()
    start_cpu_time = time.process_time()
    while len(durations) < 3 or (len(durations) < _MAX_STEP_COUNT and sum(durations) < _MAX_SECONDS):
        deciding = {behavior: step.deciding for behavior, step in steps.items() if step.deciding.size}
        actions = {name: sample_random_actions(env.specs[name], rows, rng) for name, rows in deciding.items()}
        start_time = time.perf_counter()
        env.send(actions)
        steps = env.receive()
        durations.append(time.perf_counter() - start_time)
    step_seconds = float(np.median(durations))
    return step_seconds, min((time.process_time() - start_cpu_time) / (step_seconds * len(durations)), 1)
