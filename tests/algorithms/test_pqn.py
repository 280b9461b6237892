"""PQN's targets. `test_algorithms.py` covers what it has in common with the other algorithms."""

import numpy as np
import probes
import pytest
import torch
from helpers import train

from unigym.algorithms.model import Model
from unigym.core.batch import EncoderInput
from unigym.core.errors import UsageError
from unigym.core.types import Sensor, Spec
from unigym.loops.learners.on_policy import OnPolicyLearner
from unigym.settings.config import Config
from unigym.settings.layers import Layer


def test_state_value_is_the_mean_over_branches_of_the_best_unmasked_term():
    settings = Config([Layer("test", {"algorithm": "pqn", "hidden": []})]).default_behavior.settings
    algorithm = Model("agent", Spec((Sensor("x", "vector", (1,)),), 0, (3, 2)), "pqn", settings, "cpu").algorithm
    algorithm.actor.net[0].bias.data[:] = torch.tensor([1, 7, 3, -4, -2, 100])  # the last is padding
    inputs = EncoderInput((torch.zeros(2, 1),), torch.zeros(2, 0))
    mask = torch.tensor([[1, 0, 1, 1, 1], [1, 0, 0, 1, 0]], dtype=torch.bool)
    assert algorithm.predict_masked_values(inputs, mask).tolist() == [(3 - 2) / 2, (1 - 4) / 2]
    assert algorithm.predict_values(inputs).tolist() == [(7 - 2) / 2] * 2


def test_targets_are_pengs_q_lambda_returns(monkeypatch):
    compute_targets, errors = OnPolicyLearner.compute_targets, []

    @torch.no_grad()
    def compare_targets(learner, rollout, indices):
        algorithm, count = learner.algorithm, len(rollout)
        features = algorithm.encoder(EncoderInput((torch.from_numpy(rollout.obs[0][:count]),), torch.zeros(count, 0)))
        terms = algorithm.returns.denormalize(algorithm.actor(features)).flatten(1).numpy()[:, :5]
        terms = np.where(rollout.mask[:count], terms, -np.inf)
        values = (terms[:, :3].max(1) + terms[:, 3:].max(1)) / 2

        def compute_return(index):
            if (successor := rollout.next_indices[index]) < 0:
                return 0 if rollout.terminal[index] else values[index]
            bootstrap = 0 if rollout.terminal[successor] else values[successor]
            return rollout.reward[successor] + 0.9 * (0.4 * bootstrap + 0.6 * compute_return(successor))

        columns = compute_targets(learner, rollout, indices)
        targets = algorithm.returns.denormalize(torch.from_numpy(columns["target"])).numpy()
        errors.extend(targets[index] - compute_return(index) for index in indices)
        return columns

    monkeypatch.setattr(OnPolicyLearner, "compute_targets", compare_targets)
    settings = {"rollout": 32, "batch_size": 16, "warmup_steps": 8, "gym": {"copies": 3}, "evaluation": {"episodes": 0}}
    train(probes.Masked, "pqn", gamma=0.9, gae_lambda=0.6, total_steps=150, **settings)
    assert len(errors) > 64
    np.testing.assert_allclose(errors, 0, atol=1e-4)


@pytest.mark.parametrize("setting", [{"vtrace": True}, {"target_kl": 0.1}, {"visit_bonus": 1}])
def test_rejects_settings_of_policy_gradient_methods(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        train("CartPole-v1", "pqn", total_steps=10, **setting)
