"""Gymnasium's reward and observation wrappers, whose statistics a saved model requires."""

from functools import partial

import numpy as np
import probes
import pytest
from gym_backend import SMALL_RUN, open_env, step_env
from gymnasium import wrappers
from helpers import have_same_weights, read_latest_checkpoint, train

import unigym
from unigym.core.errors import UsageError
from unigym.loops.episodes import EpisodeTracker


class Ramp(probes.Probe):
    """Returns the reward 5 in each of 6 steps, and observations near 100."""

    length = 6

    def get_observation(self):
        return np.float32([100 + self.time + self.cue])

    def compute_reward(self, action):
        return 5.0


class VectorReward(Ramp):
    def compute_reward(self, action):
        return np.array([2.0, 3.0])


@pytest.mark.parametrize(
    ("factory", "learned_reward"),
    [
        (lambda: wrappers.ClipReward(Ramp(), -1, 1), 1),
        (lambda: wrappers.TransformReward(wrappers.ClipReward(Ramp(), -1, 1), lambda reward: -reward), -1),
        (lambda: wrappers.MaxAndSkipObservation(wrappers.ClipReward(Ramp(), -1, 1), 2), 2),
        (lambda: wrappers.ClipReward(wrappers.TransformReward(VectorReward(), np.sum), -1, 1), 1),
    ],
)
def test_returns_are_raw_and_training_uses_wrapped_rewards(factory, learned_reward):
    tracker, returns = EpisodeTracker("agent"), []
    with open_env(factory) as env:
        tracker.update(env.reset()["agent"])
        while len(returns) < 2:
            step = step_env(env)
            assert (step.ended if step.ended.size else step.deciding).reward == [learned_reward]
            if completed := tracker.update(step):
                returns += completed.returns.tolist()
    assert returns == [30, 30]


def make_normalized(outer=lambda env: env):
    return outer(wrappers.NormalizeReward(wrappers.NormalizeObservation(Ramp())))


def test_statistics_are_pooled_and_frozen_outside_training():
    with open_env(make_normalized, copies=2) as env:
        env.reset()
        for _ in range(60):
            step_env(env, [[0], [0]])
        interfaces = env.get_interfaces()
    moments = interfaces["agent"]["wrapper_statistics"]["obs_rms.0"]
    assert moments["mean"] == pytest.approx(103.5, abs=0.5) and moments["count"] == pytest.approx(71, abs=0.01)
    for purpose, added_count in [("play", 0), ("evaluate", 0), ("train", 1)]:
        with open_env(make_normalized, purpose) as env:
            env.match_interfaces(interfaces)
            assert (env.reset()["agent"].deciding.obs[0] < -1).all()
            count = env.get_interfaces()["agent"]["wrapper_statistics"]["obs_rms.0"]["count"]
            assert count == pytest.approx(moments["count"] + added_count)
    with open_env(Ramp, "play") as env, pytest.raises(UsageError, match="trained with NormalizeObservation"):
        env.match_interfaces(interfaces)


def test_resume_with_normalization_equals_an_uninterrupted_run():
    settings = SMALL_RUN | {"gym": {"copies": 2}, "learning_rate_schedule": "constant"}
    expected = train(make_normalized, **settings)
    train(make_normalized, name="split", **settings | {"total_steps": 32})
    resumed = train(make_normalized, name="split", resume=True, **settings)
    assert have_same_weights(expected.folder, resumed.folder)
    assert resumed.summary["behaviors"]["agent"]["best_return"] == 30
    statistics = read_latest_checkpoint(resumed.folder)["interface"]["wrapper_statistics"]
    assert statistics["return_rms.0"]["count"] == pytest.approx(32, 1e-3)


@pytest.mark.parametrize(
    ("outer", "is_supported"),
    [
        (lambda env: wrappers.TransformObservation(env, lambda x: np.clip(x, -0.5, 0.5), env.observation_space), True),
        (lambda env: wrappers.FrameStackObservation(env, 2), True),
        (lambda env: wrappers.TransformObservation(env, lambda x: 2 * x, env.observation_space), False),
    ],
)
def test_loaded_policy_normalizes_as_the_wrappers_do(outer, is_supported):
    directory = train(partial(make_normalized, outer), gym={"copies": 2}, **SMALL_RUN).folder
    policy, wrapped_policy, env = unigym.load(directory), unigym.load(directory), make_normalized(outer)
    wrapped_policy.restore_wrappers(env)
    expected = env.reset(seed=0)[0]
    wrapped_policy(expected)
    np.testing.assert_array_equal(wrapped_policy.frame_stacks[0].ravel(), expected.ravel())
    raw = np.broadcast_to(env.unwrapped.get_observation(), expected.shape)
    if is_supported:
        policy(raw)
        np.testing.assert_allclose(policy.frame_stacks[0].ravel(), expected.ravel(), rtol=1e-5)
    else:
        with pytest.raises(UsageError, match=r"TransformObservation.*restore_wrappers"):
            policy(raw)
