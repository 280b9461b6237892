"""Checks of a custom environment's instances, observation shapes and info."""

from functools import partial

import gymnasium
import numpy as np
import numpy_envs
import probes
import pytest
import torch
from gym_backend import open_env
from gymnasium import spaces, wrappers

from unigym.core.errors import UnigymError, UsageError
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.info_statistics import MAX_INFO_KEYS, InfoStatistics, compute_means
from unigym.envs.gym.observations import ObservationEncoder


@pytest.mark.parametrize(
    ("backend", "build", "wrap"),
    [
        ("gym", probes.Probe, lambda env: env),
        ("gym", probes.Probe, lambda env: wrappers.TimeLimit(gymnasium.Wrapper(env), 5)),
        ("pettingzoo", numpy_envs.Lifespans, lambda env: env),
    ],
)
def test_instance_cannot_be_shared_between_copies(backend, build, wrap):
    factory = partial(wrap, build())
    with pytest.raises(UsageError, match="another copy already uses"):
        open_env(factory, backend=backend, copies=2)
    for _ in range(2):
        with open_env(factory, backend=backend) as env:
            assert env.reset()
            with pytest.raises(UsageError, match="another copy already uses"):
                open_env(factory, "evaluate", backend)


@pytest.mark.parametrize(
    ("space", "invalid"),
    [
        (spaces.Box(0, 1, (4,)), np.ones(1)),
        (spaces.Box(0, 1, (4,)), 1.0),
        (spaces.Box(0, 1, (2, 3)), np.ones((3, 2))),
        (spaces.Box(0, 255, (16, 16, 3), np.uint8), np.ones((16, 16, 1), np.uint8)),
        (spaces.MultiDiscrete([2, 2]), [1, 1, 1]),
    ],
)
def test_shapes_are_checked_at_every_step(space, invalid):
    encoder = ObservationEncoder(space, ActionDecoder(spaces.Discrete(2), 1))
    arrays, valid = encoder.allocate_arrays(1), space.sample()
    for _ in range(300):
        encoder.write_row(*arrays, 0, valid, None)
    with pytest.raises(UnigymError, match="does not match its observation space"):
        encoder.write_row(*arrays, 0, invalid, None)


def test_info_keeps_tensors_and_many_keys():
    statistics = InfoStatistics()
    statistics.add_info(
        {"loss": torch.tensor([2.0], requires_grad=True), "count": torch.tensor(3), "row": torch.ones(2)}
    )
    assert compute_means([statistics.pop_totals()]) == {"loss": 2, "count": 3}
    statistics.add_info({index: index for index in range(2 * MAX_INFO_KEYS)})
    assert len(statistics.pop_totals()) == MAX_INFO_KEYS - 2
