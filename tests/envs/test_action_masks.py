"""Action masks, and what a model that was trained with them requires."""

import logging
from functools import partial

import numpy as np
import probes
import pytest
from gym_backend import SMALL_RUN, open_env, step_env
from gymnasium import spaces
from helpers import train

import unigym
from unigym.core.errors import UnigymError, UsageError
from unigym.envs.gym.actions import ActionDecoder


class Masked(probes.Probe):
    length = 3

    def __init__(self, times=(0, 1, 2)):
        super().__init__()
        self.times = times

    def get_info(self):
        return {"action_mask": [1, 0]} if self.time in self.times else {}


def test_policy_trained_with_masks_requires_them():
    directory = train(Masked, gym={"copies": 2}, **SMALL_RUN).folder
    policy = unigym.load(directory)
    assert policy(np.float32([1]), [0, 1]) == 1
    with pytest.raises(UsageError, match="trained with action masks"):
        policy(np.float32([1]))
    with pytest.raises(UsageError, match="supplies none after reset"):
        unigym.play(directory, probes.Probe, max_episode=1)


def test_mask_may_be_missing_where_it_was_in_training(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("unigym"), "propagate", True)
    with caplog.at_level(logging.INFO, "unigym"), open_env(partial(Masked, (1, 2))) as env:
        env.reset()
        assert not env.get_interfaces()["agent"]["uses_masks"]
        step_env(env), step_env(env)
        interfaces = env.get_interfaces()
    assert [record.message for record in set(caplog.records)] == ["agent: action masks are in use."]
    with open_env(partial(Masked, ()), "play") as env:
        env.match_interfaces(interfaces)
        env.reset()
        with pytest.raises(UsageError, match="supplies none after step"):
            step_env(env)


MULTI_BINARY = spaces.MultiBinary(3)


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (MULTI_BINARY, np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (MULTI_BINARY, [1, 0, 0, 1, 1, 1], [1, 0, 0, 1, 1, 1]),
        (spaces.MultiBinary([2, 1]), [[2], [0]], [1, 1, 1, 0]),
        (spaces.Tuple([spaces.Discrete(2), MULTI_BINARY]), (None, np.int8([2, 2, 1])), [1, 1, 1, 1, 1, 1, 0, 1]),
        (spaces.Dict(a=MULTI_BINARY, b=spaces.Discrete(2)), np.int8([0, 0, 2, 0, 1]), [1, 0, 1, 0, 1, 1, 0, 1]),
    ],
)
def test_multi_binary_masks(space, mask, expected):
    assert ActionDecoder(space, 1).flatten_mask(mask).tolist() == expected


@pytest.mark.parametrize("mask", [[0, 1, 3], [0, 1], [True, False, True]])
def test_invalid_multi_binary_masks_are_rejected(mask):
    with pytest.raises(UnigymError, match="but there are 6"):
        ActionDecoder(MULTI_BINARY, 1).flatten_mask(mask)
