"""The `Tasks` wrapper."""

from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from helpers import have_same_weights, read_episodes, train

import unigym
from unigym.core.errors import UsageError
from unigym.wrappers.tasks import Tasks

TASKS = {"short": {"length": 2}, "middle": {"length": 5}, "long": {"length": 20}}


def build_gym_settings(tasks=TASKS):
    return {"wrappers": [{"unigym.wrappers.tasks:Tasks": {"tasks": tasks}}], "copies": 4}


class Countdown(gym.Env):
    """Returns the reward 1 for each of `options["length"]` steps."""

    observation_space, action_space = gym.spaces.Box(0, 20, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.remaining_steps = options["length"]
        return np.float32([self.remaining_steps]), {}

    def step(self, action):
        self.remaining_steps -= 1
        return np.float32([self.remaining_steps]), 1, not self.remaining_steps, False, {}


def test_short_tasks_are_selected_more_often():
    env, episode_counts = Tasks(Countdown(), TASKS), Counter()
    for seed in range(300):
        env.reset(seed=seed)
        while not (step := env.step(0))[2]:
            pass
        episode_counts.update(step[4].items())
    assert episode_counts == pytest.approx(
        {("return/short", 2): 200, ("return/middle", 5): 80, ("return/long", 20): 20}, abs=8
    )


def test_evaluation_and_inference_weight_tasks_equally():
    result = train(
        Countdown, gym=build_gym_settings(), total_steps=1000, evaluation={"episodes": 6, "copies": 3, "interval": 300}
    )
    assert np.mean([length for *_, length in read_episodes(result.folder)]) < 5
    assert {score for *_, score in result.summary["evaluations"]} == {9}
    inference = unigym.play(result.folder, Countdown, max_episode=6).summary
    assert inference["behaviors"]["agent"]["mean_return"] == 9
    returns = {"return/short": 2, "return/middle": 5, "return/long": 20}
    assert result.summary["environment"] == inference["environment"] == returns


def test_truncated_episode_reports_its_return():
    result = train(Countdown, gym=build_gym_settings(), total_steps=200, max_step=4)
    assert result.summary["environment"] == {"return/short": 2, "return/middle": 4, "return/long": 4}


def test_task_selection_resumes_exactly():
    settings = {"gym": build_gym_settings(), "rollout": 128, "batch_size": 64, "epochs": 1}
    uninterrupted = train(Countdown, name="uninterrupted", total_steps=600, **settings).folder
    train(Countdown, name="resumed", total_steps=332, **settings)
    resumed = train(Countdown, name="resumed", total_steps=600, resume=True).folder
    assert read_episodes(uninterrupted) == read_episodes(resumed)
    assert have_same_weights(uninterrupted, resumed)


@pytest.mark.parametrize("tasks", [None, [], "short", {"short": 2}])
def test_invalid_tasks_are_rejected(tasks):
    with pytest.raises(UsageError, match="tasks must be"):
        train(Countdown, gym=build_gym_settings(tasks))
