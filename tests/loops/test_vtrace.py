"""V-trace against its definition in Espeholt et al. 2018, and against its known fixed point."""

from itertools import pairwise

import numpy as np
import probes
import pytest
import torch
from episode_generator import SPEC, EpisodeGenerator, with_random_seeds
from helpers import train

from unigym.buffers.returns import compute_advantages
from unigym.buffers.storage import LinkedStorage
from unigym.core.batch import EncoderInput
from unigym.loops.learners.on_policy import OnPolicyLearner
from unigym.loops.runners import ExplorationRunner


@with_random_seeds
def test_advantages_match_the_recursive_definition(seed):
    storage, generator, gamma, trace = LinkedStorage(SPEC, 0, 8, ring=False), EpisodeGenerator(seed), 0.9, 0.8
    for _ in range(30):
        generator.step(storage)
    values, ratios = np.random.default_rng(seed).uniform(0, 2, (2, len(storage)))
    actual = compute_advantages(storage, values, gamma, trace, None, ratios)
    for episode in generator.episodes:
        # Remark 1 of the paper. A row's id is its reward, and one more than its index.
        target = next_value = values[episode[-1] - 1] * (episode[-1] not in generator.terminal)
        for row_id, reward in reversed(list(pairwise(episode))):
            weight, value = min(ratios[row_id - 1], 1), values[row_id - 1]
            expected = reward + gamma * (trace * target + (1 - trace) * next_value) - value
            assert actual[row_id - 1] == pytest.approx(expected, rel=1e-4)
            td_error = reward + gamma * next_value - value
            target = value + weight * td_error + gamma * trace * weight * (target - next_value)
            next_value = value
            assert value + weight * actual[row_id - 1] == pytest.approx(target, rel=1e-4)


@pytest.mark.parametrize(("vtrace", "expected"), [(True, 0.5 / 0.7), (False, 0.5)])
def test_value_converges_to_that_of_the_clipped_target_policy(vtrace, expected, monkeypatch):
    """The behavior policy is uniform, and the target policy takes action 0, of reward 1, with probability 0.8.

    Ratios are clipped at 1, so V-trace evaluates a policy with odds of 0.5 to 0.2 (theorem 1).
    """

    class RewardsFirstAction(probes.Constant):
        def compute_reward(self, action):
            return float(action == 0)

    def select_uniformly(runner, features, inputs):
        discrete = (torch.rand(len(features), 1) < 0.5).long()
        return {"continuous": features[:, :0], "discrete": discrete, "log_prob": torch.full((len(features),), -0.693)}

    def fix_target_policy(learner, *arguments, compute_targets=OnPolicyLearner.compute_targets):
        logits = learner.algorithm.actor.logits
        logits.weight.data.zero_(), logits.bias.data.copy_(torch.tensor([0.8, 0.2]).log())
        learners.append(learner)
        return compute_targets(learner, *arguments)

    learners = []
    monkeypatch.setattr(ExplorationRunner, "select_action", select_uniformly)
    monkeypatch.setattr(OnPolicyLearner, "compute_targets", fix_target_policy)
    settings = {"vtrace": vtrace, "total_steps": 5000, "rollout": 1024, "epochs": 8, "evaluation": {"episodes": 0}}
    train(lambda: RewardsFirstAction(length=1), "appo", **settings)
    algorithm = learners[0].algorithm
    value = algorithm.returns.denormalize(
        algorithm.predict_values(EncoderInput((torch.ones(1, 1),), torch.zeros(1, 0)))
    )
    assert value.item() == pytest.approx(expected, abs=0.05)
