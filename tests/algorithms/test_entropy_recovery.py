"""Entropy recovery in on-policy learners that have not yet seen a reward."""

import gymnasium
import numpy as np
import pytest
from helpers import have_same_weights, read_sheet, train
from mpe2 import simple_spread_v4
from pettingzoo.utils import BaseParallelWrapper

from unigym.algorithms.entropy_recovery import EntropyRecovery
from unigym.buffers.storage import LinkedStorage
from unigym.core.types import Sensor, Spec
from unigym.loops.learners.on_policy import OnPolicyLearner

FAST_COLLAPSE = {
    "learning_rate": 0.01,
    "rollout": 128,
    "batch_size": 64,
    "entropy_weight": 0,
    "evaluation": {"episodes": 0},
}


def make_zero_reward_env():
    return gymnasium.wrappers.TransformReward(gymnasium.make("Acrobot-v1"), lambda _: 0.0)


class ZeroRewardTeamEnv(BaseParallelWrapper):
    def __init__(self):
        super().__init__(simple_spread_v4.parallel_env())

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, dict.fromkeys(rewards, 0.0), *rest


@pytest.fixture
def history(monkeypatch):
    """For each rollout: its entropy, whether recovery was active, and whether the metric was reported."""
    history, compute_targets = {"entropy": [], "is_active": [], "is_reported": []}, OnPolicyLearner.compute_targets

    def record_rollout(learner, rollout, indices):
        learner.latest_results.clear()
        targets = compute_targets(learner, rollout, indices)
        history["entropy"].append(-rollout.log_prob[indices].mean())
        history["is_active"].append(learner.entropy_recovery.is_active)
        history["is_reported"].append(
            any("policy/entropy_recovery" in each for each in learner.latest_results.values())
        )
        return targets

    monkeypatch.setattr(OnPolicyLearner, "compute_targets", record_rollout)
    return history


def read_recovery_metric(run_directory):
    return [row["value"] for row in read_sheet(run_directory, "metrics") if row["name"] == "policy/entropy_recovery"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [("ppo", make_zero_reward_env, {}), ("poca", ZeroRewardTeamEnv, {"backend": "pettingzoo", "gym": {"copies": 2}})],
)
def test_recovery_prevents_collapse_and_is_logged_only_while_active(history, algorithm, env, settings):
    result = train(env, algorithm, total_steps=5000, **FAST_COLLAPSE | settings)
    assert np.mean(history["entropy"][-10:]) > history["entropy"][0] - 0.35
    assert set(history["is_active"]) == {False, True}
    assert history["is_reported"] == history["is_active"]
    assert set(read_recovery_metric(result.folder)) == {1}


@pytest.mark.slow
def test_entropy_collapses_with_recovery_disabled(history):
    result = train(make_zero_reward_env, total_steps=5000, entropy_recovery=False, **FAST_COLLAPSE)
    assert np.mean(history["entropy"][-10:]) < history["entropy"][0] - 0.35
    assert not any(history["is_active"])
    assert not read_recovery_metric(result.folder)


@pytest.mark.slow
def test_recovery_resumes_bit_for_bit(history):
    uninterrupted = train(make_zero_reward_env, total_steps=3000, **FAST_COLLAPSE)
    train(make_zero_reward_env, total_steps=2000, name="resumed", **FAST_COLLAPSE)
    assert any(history["is_active"][-8:])
    resumed = train(make_zero_reward_env, total_steps=3000, name="resumed", resume=True)
    assert have_same_weights(uninterrupted.folder, resumed.folder)


@pytest.mark.parametrize(
    ("rewards", "is_terminal", "is_informative"),
    [
        ([0, 0], False, False),
        ([-1, -1], False, False),
        ([0, 0], True, False),
        ([-1, -1], True, True),
        ([0, 1], False, True),
    ],
)
def test_an_informative_reward_disables_recovery_permanently(rewards, is_terminal, is_informative):
    rollout = LinkedStorage(Spec((Sensor("unused", "vector", (1,)),), branches=(2,)), 0, 3, ring=False)
    recovery, advantage = EntropyRecovery(), np.ones(3)

    def adjust_advantages(rewards, is_terminal, log_prob):
        rollout.next_indices[:3], rollout.reward[:3], rollout.log_prob[:3] = [1, 2, -1], [5, *rewards], log_prob
        rollout.terminal[2] = is_terminal
        return recovery.adjust_advantages(advantage, rollout, np.arange(2))

    assert adjust_advantages(rewards, is_terminal, [-0.7, -0.7, 0]) is advantage
    expected = [1, 1, 1] if is_informative else [0.1, 0.2, 0]
    assert adjust_advantages([0, 0], False, [-0.1, -0.2, 0]) == pytest.approx(expected)
