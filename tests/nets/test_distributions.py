"""Action distributions, against hand-computed values and `torch.distributions`."""

from math import e, log, pi

import pytest
import torch
from tensor_checks import assert_close
from torch import distributions, tensor

from unigym.nets.distributions import Branches, Gaussian, HybridDistribution, MultiCategorical
from unigym.nets.padding import PaddedCategorical, PaddedGaussian


def test_gaussian_matches_pytorch():
    torch.manual_seed(0)
    mean, log_std, x = torch.randn(3, 5, 2) / 2
    gaussian, reference = Gaussian(mean, log_std), distributions.Normal(mean, log_std.exp())
    assert_close(gaussian.log_prob(x), reference.log_prob(x).sum(1))
    assert_close(gaussian.entropy(), reference.entropy().sum(1))
    expected_kl = distributions.kl_divergence(reference, distributions.Normal(x, mean.exp())).sum(1)
    assert_close(gaussian.kl_divergence(Gaussian(x, mean)), expected_kl)
    action, log_prob = Gaussian(mean, log_std - 1).sample_squashed()
    normal = distributions.Normal(mean, (log_std - 1).exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    assert_close(log_prob, squashed.log_prob(action).sum(1))


def test_categorical_with_unequal_branches_and_mask():
    torch.manual_seed(0)
    logits = tensor([[1.0, 3, 99, 1, 5, 1]]).log().expand(20_000, -1)
    categorical = MultiCategorical(logits, tensor([[1, 1, 1, 0, 1]]).expand(20_000, -1), Branches((2, 3)))
    assert_close(categorical.probs[0], [[0.25, 0.75, 0], [0.5, 0, 0.5]])
    assert_close(categorical.log_prob(tensor([[1, 2]]))[0], log(0.75 * 0.5))
    assert_close(categorical.compute_max_entropy()[0], log(4))
    assert categorical.sample().float().mean(0).tolist() == pytest.approx([0.75, 1], abs=0.02)
    fully_masked = MultiCategorical(logits, torch.zeros(20_000, 5), Branches((2, 3)))
    assert fully_masked.sample()[:, 0].max() < 2


def test_per_action_means_exclude_padding():
    presence_mask, logits = tensor([[1.0, 0]]), torch.zeros(1, 4)
    policy = HybridDistribution(
        PaddedGaussian(torch.zeros(1, 2), torch.zeros(2), presence_mask),
        PaddedCategorical(logits, logits == 0, Branches((2, 2)), presence_mask),
    )
    assert_close(policy.average_actions(tensor([[1.0, 50]]), tensor([[3.0, 70]])), [2])
    assert_close(policy.compute_per_action_entropy(), [log(2 * pi * e) / 2 + log(2)])
