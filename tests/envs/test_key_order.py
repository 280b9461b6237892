"""Matching a saved model's `Dict` spaces by key, in any order."""

from functools import partial

import numpy as np
import probes
import pytest
from gym_backend import SMALL_RUN, open_env, step_env
from gymnasium import spaces, wrappers
from helpers import train

import unigym
from unigym.core.errors import UsageError
from unigym.core.recordings import Recording, build_episode_rows
from unigym.core.types import Actions, Rows
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.observations import ObservationEncoder

BOX = spaces.Box(-9, 9, (1,))


def build_spaces(order):
    """Return an observation space and an action space, whose keys are reversed if `order` is -1."""
    inner = spaces.Dict([("x", BOX), ("y", BOX)][::order])
    observation_space = spaces.Dict([("first", BOX), ("nested", spaces.Tuple([inner]))][::order])
    return observation_space, spaces.Dict([("move", spaces.Discrete(3)), ("fire", spaces.Discrete(2))][::order])


KEYED_OBSERVATION = {"first": np.float32([1]), "nested": ({"x": np.float32([2]), "y": np.float32([3])},)}


FLAT_MASKS = {1: np.int8([0, 0, 1, 1, 0]), -1: np.int8([1, 0, 0, 0, 1])}  # both allow only move=2 and fire=0


class Keyed(probes.Probe):
    def __init__(self, order=1):
        self.observation_space, self.action_space = build_spaces(order)
        self.action_masks = FLAT_MASKS[order]

    def get_observation(self):
        return KEYED_OBSERVATION

    def compute_reward(self, action):
        return float(action == {"move": 2, "fire": 0})


class KeyedParallel:
    possible_agents = agents = ("unit_0", "unit_1")

    def __init__(self, order=1):
        self.orders = {"unit_0": order, "unit_1": -order}

    def observation_space(self, agent):
        return build_spaces(self.orders[agent])[0]

    def action_space(self, agent):
        return build_spaces(self.orders[agent])[1]

    def action_masks(self, agent):
        return FLAT_MASKS[self.orders[agent]]

    def reset(self, seed=None, options=None):
        return dict.fromkeys(self.agents, KEYED_OBSERVATION), {}

    def step(self, actions):
        rewards = {agent: float(action == {"move": 2, "fire": 0}) for agent, action in actions.items()}
        return self.reset()[0], rewards, {}, {}, {}


@pytest.mark.parametrize(
    ("backend", "factory", "behavior"),
    [
        ("gym", Keyed, "agent"),
        ("gym", lambda order=1: wrappers.FlattenObservation(Keyed(order)), "agent"),
        ("pettingzoo", KeyedParallel, "unit"),
    ],
)
def test_observations_actions_and_masks_are_matched_by_key(backend, factory, behavior):
    with open_env(factory, backend=backend) as env:
        interfaces = env.get_interfaces()
    with open_env(partial(factory, -1), "play", backend, copies=1) as env:
        env.match_interfaces(interfaces)
        rows = env.reset()[behavior].deciding
        assert np.hstack(rows.obs).tolist() == [[1, 2, 3]] * rows.size
        assert rows.mask.tolist() == [FLAT_MASKS[1].tolist()] * rows.size
        assert Rows.concatenate(*step_env(env, [[2, 0]] * rows.size, behavior)).reward[: rows.size].all()
        assert env.get_interfaces()[behavior]["spaces"] == interfaces[behavior]["spaces"]


def test_resume_and_play_match_keys():
    directory = train(Keyed, name="keyed", gym={"copies": 2}, **SMALL_RUN).folder
    resumed = train(partial(Keyed, -1), name="keyed", resume=True, total_steps=96, gym={"id": "Keyed"})
    assert resumed.summary["behaviors"]["agent"]["mean_return"] == 1
    assert unigym.play(directory, partial(Keyed, -1), max_episode=2).summary["behaviors"]["agent"]["mean_return"] == 1
    assert unigym.load(directory)(KEYED_OBSERVATION, {"fire": [0, 1], "move": [0, 1, 0]}) == {"move": 1, "fire": 1}


@pytest.mark.parametrize("name", ["observation_space", "action_space"])
def test_different_keys_are_rejected(name):
    renamed = Keyed()
    setattr(renamed, name, spaces.Dict({f"{key}2": subspace for key, subspace in getattr(renamed, name).items()}))
    with open_env(Keyed) as env, open_env(lambda: renamed) as other, pytest.raises(UsageError, match="has the keys"):
        other.match_interfaces(env.get_interfaces())


def test_recorded_actions_are_matched_by_key():
    subspaces = [("a", spaces.Box(0, 2)), ("b", spaces.Box(0, 4)), ("c", spaces.Discrete(2)), ("d", spaces.Discrete(3))]
    recorded, expected = (
        ObservationEncoder(BOX, ActionDecoder(spaces.Dict(subspaces[::order]), 1)).spec for order in (1, -1)
    )
    rows = build_episode_rows([np.zeros((2, 1), np.float32)], [0], True, np.array([[0, 1, 0, 1, 1]] * 2, bool))
    actions = Actions(np.float32([[-1, 0.5]] * 2), np.array([[1, 2]] * 2))
    converted = Recording("", "", recorded, rows, actions, ~rows.first).convert_to(expected)
    assert [array[0].tolist() for array in (*converted.actions, converted.rows.mask)] == [
        [0.5, -1],
        [2, 1],
        [0, 1, 1, 0, 1],
    ]
