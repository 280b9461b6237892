"""The `GridMemory` wrapper."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import have_same_weights, train

import unigym
from unigym.core.types import Actions
from unigym.envs.gym.environment import GymEnv
from unigym.envs.settings.gym import GymSettings
from unigym.wrappers.grid_memory import GridMemory


class GridWalk(gymnasium.Env):
    """Observes 3x3 cells of an unbounded pattern. The reward is the negative distance to the goal."""

    observation_space = spaces.Dict(
        view=spaces.Box(0, 9, (3, 3)),
        overlay=spaces.Box(0, 1, (3, 3)),
        position=spaces.Box(-999, 999, (2,)),
        goal=spaces.Box(-999, 999, (2,)),
    )
    action_space = spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.integers(-9, 9, (2, 2))
        self.remaining_steps = self.np_random.integers(3, 40)
        return self.get_observation(), {}

    def get_observation(self):
        rows, columns = np.mgrid[-1:2, -1:2] + self.position[:, None, None]
        return {
            "view": (rows * 3 + columns**2) % 7,
            "overlay": self.np_random.random((3, 3)),
            "position": self.position,
            "goal": self.goal,
        }

    def step(self, action):
        self.position = self.position + [(0, 1), (1, 0), (0, -1), (-1, 0)][action]
        self.remaining_steps -= 1
        return self.get_observation(), -abs(self.goal - self.position).sum() / 10, False, not self.remaining_steps, {}


SENSORS = {"view": {"kind": "image"}, "overlay": {"kind": "image"}, "position": None, "goal": None}
GRID_MEMORY = {"view": "view", "position": "position", "goal": "goal", "overlays": ["overlay"], "radius": 3}


class ReferenceGridMemory:
    def __init__(self, position, reach):
        self.cells, self.visits, self.center, self.reach = {}, Counter(), position, reach

    def update(self, view, overlay, position, goal):
        if abs(position - self.center).max() > self.reach:
            self.center = position
            for cell in [cell for cell in self.cells if abs(position - cell).max() > self.reach + 3]:
                del self.cells[cell], self.visits[cell]
        self.cells |= {tuple(position + cell - 1): view[cell].item() for cell in np.ndindex(3, 3)}
        self.visits[tuple(position)] += 1
        crop = np.zeros((7, 7, 5))
        for index in np.ndindex(7, 7):
            cell = tuple(position + index - 3)
            crop[index][:3] = self.cells.get(cell, 0), cell in self.cells, 1 - 0.75 ** self.visits[cell]
        crop[2:5, 2:5, 3:4] = overlay
        crop[(*np.clip(goal - position, -3, 3).astype(int) + 3, 4)] = 1
        return crop


@pytest.mark.parametrize("reach", [1, 50])
def test_grid_memory_matches_the_reference(reach):
    inner = GymEnv(GridWalk, GymSettings(copies=3, sensors=SENSORS), 0)
    env, rng, reference = GridMemory(inner, **GRID_MEMORY, reach=reach), np.random.default_rng(0), {}
    assert [sensor.shape for sensor in env.specs["agent"].sensors] == [(7, 7, 5), (2,)]
    step = inner.reset()["agent"]
    for _ in range(100):
        for rows, transformed in zip(step, env.transform_step("agent", step)):
            for row, slot in enumerate(rows.slot):
                view, overlay, position, goal = (array[row] for array in rows.obs)
                reference[slot] = ReferenceGridMemory(position, reach) if rows.first[row] else reference[slot]
                np.testing.assert_allclose(
                    transformed.obs[0][row], reference[slot].update(view, overlay, position, goal), atol=1e-6
                )
                assert (transformed.obs[1][row] == goal - position).all()
        inner.send({"agent": Actions(np.zeros((3, 0)), rng.integers(4, size=(3, 1)))})
        step = inner.receive()["agent"]


@pytest.mark.slow
def test_grid_memory_resumes_and_applies_in_a_loaded_policy():
    settings = {"gym": {"copies": 4, "sensors": SENSORS, "grid_memory": GRID_MEMORY}, "evaluation": {"episodes": 0}}
    settings |= {"image_encoder": "grid_resnet", "rollout": 256, "batch_size": 64, "epochs": 1, "encoder_size": 16}
    uninterrupted = train(GridWalk, total_steps=800, name="uninterrupted", **settings).folder
    train(GridWalk, total_steps=500, name="resumed", **settings)
    resumed = train(GridWalk, total_steps=800, name="resumed", resume=True, **settings).folder
    assert have_same_weights(uninterrupted, resumed)

    policy, env = unigym.load(uninterrupted), GridWalk()
    observation, _ = env.reset(seed=3)
    reference = ReferenceGridMemory(env.position, 16)
    for action in (0, 0, 1, 2):
        assert env.action_space.contains(policy(observation))
        view, overlay, position, goal = observation.values()
        np.testing.assert_allclose(
            policy.frame_stacks[0][0], reference.update(view, overlay[..., None], position, goal), atol=1e-6
        )
        observation, *_ = env.step(action)
