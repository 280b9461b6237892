"""The batched writes of PettingZoo observations, against the writes by row."""

from math import inf

import numpy as np
import pytest
from gymnasium import spaces

from unigym.core.errors import UnigymError
from unigym.envs.gym.sharded import to_namespace
from unigym.envs.pettingzoo import batching
from unigym.envs.pettingzoo.sync_vector_env import MultiAgentOptions, MultiAgentVectorEnv
from unigym.envs.settings.gym import GymSettings


class Crowd:
    """Four agents, whose observations `convert_position` alters. All copies share one array."""

    possible_agents = agents = (0, 1, 2, 3)
    velocities, action_masks = np.zeros((4, 3)), np.eye(4, dtype=bool)

    def __init__(self, convert_position):
        self.convert_position = convert_position

    def observation_space(self, agent):
        return spaces.Dict(position=spaces.Box(0, 99, (2,), np.int64), velocity=spaces.Box(-9, 9, (3,)))

    def action_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed, options):
        self.velocities[:] = np.random.default_rng(seed).normal(size=(4, 3))
        positions = [self.convert_position((agent, seed)) for agent in self.agents]
        return {agent: {"position": positions[agent], "velocity": self.velocities[agent]} for agent in self.agents}, {}


def reset_crowds(convert_position):
    settings, options = to_namespace(GymSettings()), MultiAgentOptions({}, [], False, False, None)
    env = MultiAgentVectorEnv(lambda: Crowd(convert_position), settings, options, 5, [0, 1])
    return env.reset()["agent"].deciding


@pytest.mark.parametrize(
    "convert_position", [tuple, np.array, np.atleast_2d, lambda xy: np.array([xy]) if xy[0] else xy]
)
def test_batched_writes_equal_writes_by_row(convert_position, monkeypatch):
    actual = reset_crowds(convert_position)
    monkeypatch.setattr(batching, "_MIN_BATCH_ROW_COUNT", inf)
    np.testing.assert_equal(actual.obs, reset_crowds(convert_position).obs)
    assert actual.obs[0].tolist() == [[agent, seed] for seed in (5, 6) for agent in range(4)]
    assert len(np.unique(actual.obs[1])) == 24
    assert actual.mask.argmax(1).tolist() == [0, 1, 2, 3] * 2


@pytest.mark.parametrize("convert_position", [sum, lambda xy: xy[:1], lambda xy: xy if xy[0] else (*xy, 0)])
def test_value_of_another_size_is_rejected(convert_position):
    with pytest.raises(UnigymError, match="'position' does not match its observation space"):
        reset_crowds(convert_position)
