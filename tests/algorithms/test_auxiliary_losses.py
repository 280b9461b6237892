"""Known answers of the losses of reward modules and demonstrations."""

import math

import numpy as np
import pytest
import torch

from unigym.algorithms.dqfd import compute_margin_loss
from unigym.algorithms.rewards.gail import compute_discriminator_loss, compute_gradient_penalty
from unigym.algorithms.rewards.icm import compute_inverse_loss
from unigym.algorithms.rewards.ngu import compute_episodic_novelty
from unigym.algorithms.rewards.trex import compute_ranking_loss, compute_variance_penalty
from unigym.core.batch import Action
from unigym.core.types import Spec
from unigym.nets.critics import Critics
from unigym.settings.config import Config
from unigym.settings.layers import Layer


def test_gail_discriminator_loss():
    # Both logits give "demonstrated" a probability of 3/4.
    loss = compute_discriminator_loss(torch.full((2,), math.log(3)), torch.tensor([1.0, 0.0]))
    assert loss.item() == pytest.approx(-(math.log(3 / 4) + math.log(1 / 4)) / 2)


def test_gail_gradient_penalty_is_differentiable_in_the_weights():
    weight = torch.tensor(1.0, requires_grad=True)
    # The input gradients are 2 * weight * inputs: (2, 4) and (0, 6), with squared norms 20 and 36.
    penalty = compute_gradient_penalty(lambda x: weight * x.square().sum(1), torch.tensor([[1.0, 2.0], [0.0, 3.0]]))
    assert penalty.item() == 28
    assert torch.autograd.grad(penalty, weight)[0].item() == 56


def test_icm_inverse_loss():
    predicted, continuous = torch.tensor([[1.0, 0.0], [0.5, 0.5]]), torch.tensor([[0.0, 2.0], [0.5, 0.5]])
    loss = compute_inverse_loss(predicted, continuous, torch.tensor([-0.25, -0.75]))
    assert loss.item() == (1 + 4 + 0.25 + 0.75) / 2


def test_trex_ranking_loss():
    # The better episode's mean reward is higher by 0.25 in the first pair, and lower by 0.5 in the second.
    rewards = torch.tensor([[[[1.0, 0.0], [0.25, 0.25]], [[0.0, 0.0], [0.0, 1.0]]]])
    expected = (math.log(1 + math.exp(-1)) + math.log(1 + math.exp(2))) / 2
    assert compute_ranking_loss(rewards).item() == pytest.approx(expected)


def test_trex_variance_penalty_excludes_terminal_rewards():
    rewards = torch.tensor([[1.0, 3.0, 100.0], [5.0, 5.0, -100.0]])
    assert compute_variance_penalty(rewards, torch.tensor([0.0, 0.0, 1.0])).item() == pytest.approx(2 / 6, rel=1e-4)


def test_ngu_episodic_novelty():
    # The kernel is 1 at distance 0, 1/2 at a tenth of the mean, and 0 for a missing neighbor.
    novelty = compute_episodic_novelty(np.array([[0, 0.2], [np.inf, np.inf]]), 2.0)
    assert novelty == pytest.approx([2.5**-0.5, 1])


def test_margin_loss_ignores_masked_actions():
    values, demo_actions = torch.tensor([[[1.0, 0.5, 9.0]]]), torch.tensor([[[1.0, 0, 0]]])
    assert compute_margin_loss(values, demo_actions, torch.tensor([[[0, 0, -1e9]]]), 0.8).item() == pytest.approx(0.3)


def test_critic_table_matches_the_value_of_each_action():
    critics = Critics(
        4, Spec((), 1, (3, 2)), Config([Layer("", {"algorithm": "sac"})]).default_behavior.settings, ensemble_size=2
    )
    features, action = torch.randn(5, 4), Action(torch.randn(5, 1), torch.randint(2, (5, 2)))
    selected = (
        (critics.compute_branch_values(features, action.continuous) * critics.branches.one_hot(action.discrete))
        .sum(3)
        .mean(2)
    )
    torch.testing.assert_close(selected, critics.of(features, action))
