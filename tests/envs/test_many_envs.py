"""What changes with hundreds of environments, and the observations that only a critic sees."""

from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import read_episodes, train
from probes import Probe
from vector_envs import FakeIsaacLab, TensorCue

import unigym
from unigym.core.errors import UsageError
from unigym.experiments.run_lookup import read_run_settings
from unigym.settings.config import Config
from unigym.settings.layers import Layer


class Timer(TensorCue):
    """Episodes of 20 steps that earn 1 a step. It records each step's number of episode starts."""

    max_episode_steps = 20

    def __init__(self, starts, num_envs=256):
        super().__init__(num_envs, length=20, mode="Disabled")
        self.starts = starts

    def reset(self, seed=None, options=None):
        if not options:
            return super().reset()
        self.time[options["reset_mask"]] = 0
        self.starts.append(int(options["reset_mask"].sum()))
        return self.get_observations(), {}

    def step(self, actions):
        self.time += 1
        return self.get_observations(), torch.ones(self.num_envs), self.time < 0, self.time == 20, {}


class IsaacTimer(Timer):
    max_episode_steps, max_episode_length = None, 20
    episode_length_buf = property(lambda self: self.time)


@pytest.mark.parametrize("buffers", ["host", "device"])
@pytest.mark.parametrize("env_class", [Timer, IsaacTimer])
def test_first_episodes_are_staggered_and_not_scored(env_class, buffers):
    starts = []
    run, _ = train(
        env_class(starts),
        gym={"buffers": buffers},
        total_steps=256 * 40,
        warmup_steps=10**6,
        evaluation={"episodes": 0},
    )
    assert len(starts) == 40 and max(starts) < 30
    episodes = read_episodes(run)
    assert len(episodes) == 256 and {row[2:] for row in episodes} == {(20, 20)}


def test_defaults_scale_with_an_instances_size_but_given_values_do_not():
    run, _ = train(TensorCue(4096), max_episode=1, epochs=2)
    settings = read_run_settings(run).values
    expected = {"total_steps": 23_000_000, "rollout": 65_536, "batch_size": 2048, "epochs": 2}
    assert {key: settings[key] for key in expected} == expected
    assert Config([Layer("test", {"backend": "gym", "gym": {"copies": 1024}})]).run.evaluation.episodes == 20


class HiddenReward(Probe):
    """Both groups hold the cue. `critic` also holds a bonus that no action changes."""

    def __init__(self, kind="discrete", extra_size=0):
        super().__init__(kind)
        self.extra_size = extra_size
        self.observation_space = spaces.Dict(critic=spaces.Box(0, 9, (2,)), policy=spaces.Box(0, 1, (1 + extra_size,)))

    def get_observation(self):
        self.bonus = self.bonus if self.time else 2.0 * self.np_random.integers(2)
        return {"critic": np.float32([self.cue, self.bonus]), "policy": np.float32([self.cue] + [0] * self.extra_size)}

    def compute_reward(self, action):
        return super().compute_reward(action) + self.bonus


@pytest.mark.parametrize(
    ("algorithm", "kind", "settings"),
    [("ppo", "discrete", {"rollout": 256, "memory": {"size": 4, "window": 1}}), ("sac", "continuous", {})],
)
def test_only_the_critic_uses_privileged_observations(algorithm, kind, settings):
    run, _ = train(partial(HiddenReward, kind), algorithm, total_steps=2500, evaluation={"episodes": 0}, **settings)
    policy = unigym.load(run)
    visible = np.float32([[0], [1], [0], [1]])
    batch = {"policy": visible, "critic": np.float32([[0, 0], [1, 0], [0, 2], [1, 2]])}
    actions = policy.predict(batch)
    assert (actions.ravel() > 0).tolist() == [False, True] * 2
    assert np.array_equal(policy.predict({"policy": visible}), actions)
    values = policy.compute_values(batch)
    assert values[2:] - values[:2] == pytest.approx([2, 2], abs=0.4)
    assert unigym.evaluate(*unigym.export(run), partial(HiddenReward, kind), episodes=16).mean_return > 1

    changed, _ = train(partial(HiddenReward, kind, 1), algorithm, load=run, total_steps=4, evaluation={"episodes": 0})
    assert np.allclose(unigym.load(changed).predict({"policy": np.pad(visible, [(0, 0), (0, 1)])}), actions, atol=1e-4)


def test_the_critic_group_of_a_simulator_is_privileged():
    run, _ = train(FakeIsaacLab, "dqn", total_steps=30, evaluation={"episodes": 0})
    assert read_run_settings(run).values["critic_only"] == ["critic"]
    with pytest.raises(UsageError, match="no vector sensor 'critics'"):
        train(FakeIsaacLab, critic_only=["critics"])
