"""Hindsight replay, on a task whose goals are never reached by chance."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from helpers import train

from unigym.buffers.hindsight import GoalRelabeler


class Line(gymnasium.Env):
    """Each step moves one cell right, whatever the action. The desired goal is out of reach."""

    observation_space = spaces.Dict({key: spaces.Box(0, 99, (1,)) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.position = 10 * int(self.np_random.integers(5))
        return self.get_observation(), {}

    def step(self, action):
        self.position += 1
        return self.get_observation(), -1, False, self.position == self.start + 4, {}

    def get_observation(self):
        return {"achieved_goal": np.float32([self.position]), "desired_goal": np.float32([99])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.any(achieved_goal != desired_goal))  # not vectorized

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(-1)


class BitFlip(gymnasium.Env):
    observation_space = spaces.Dict({key: spaces.MultiBinary(10) for key in ("achieved_goal", "desired_goal")})
    action_space = spaces.Discrete(10)

    def __init__(self, needs_info=False):
        self.needs_info = needs_info

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, 10), dtype=np.int8)
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        is_reached = (self.bits == self.goal).all()
        return {"achieved_goal": self.bits, "desired_goal": self.goal}, is_reached - 1.0, is_reached, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return info[0]["reward"] if self.needs_info else (achieved_goal == desired_goal).all(-1) - 1.0


def test_relabeled_goal_is_a_later_position_of_the_same_episode(monkeypatch):
    batches, relabel = [], GoalRelabeler.relabel

    def record_batch(relabeler, arrays, *arguments):
        relabel(relabeler, arrays, *arguments)
        batches.append({name: array.copy() for name, array in arrays.items()})

    monkeypatch.setattr(GoalRelabeler, "relabel", record_batch)
    train(Line, "dqn", warmup_steps=100, total_steps=200, evaluation={"episodes": 0}, gym={"processes": 1})
    batch = batches[-1]
    is_relabeled = batch["obs1"][:, 0] != 99
    assert is_relabeled.mean() == pytest.approx(0.8, abs=0.06)
    position, goal, next_position, next_goal, reward, discount = (
        batch[name][is_relabeled].ravel() for name in ("obs0", "obs1", "next_obs0", "next_obs1", "reward", "discount")
    )
    assert (next_position == position + 1).all() and (next_goal == goal).all()
    assert set(goal - position) == {1, 2, 3, 4} and (goal // 10 == position // 10).all()
    assert (reward == -1.0 * (next_position != goal)).all()
    assert discount == pytest.approx(0.99 * (next_position != goal))


@pytest.mark.slow
def test_bit_flipping_is_solved_only_with_hindsight():
    settings = {"max_step": 10, "target_reward": -5.5}
    _, summary = train(BitFlip, "dqn", total_steps=12_000, **settings)
    assert summary["stopped_by"] == "target"
    assert train(BitFlip, "dqn", hindsight=0, total_steps=summary["steps"], **settings).summary["stopped_by"] == "steps"


def test_reward_that_needs_info_disables_hindsight_with_a_warning(capsys):
    train(partial(BitFlip, needs_info=True), "dqn", max_step=10, total_steps=1100, evaluation={"episodes": 0})
    assert "without hindsight replay" in "".join(capsys.readouterr())
