"""Action distributions. If an action type is absent, its tensors are empty and its sums are zero.

They replace `torch.distributions`, whose argument validation branches on tensor values, which graph capture cannot
record, and whose sampling operators ONNX opset 9 does not cover. They also handle masks and all branches in one tensor.
"""

from functools import cached_property
from math import log, pi

import torch
from torch import Tensor, nn

from unigym.core.batch import Action

_MASK_PENALTY = 1e9
_LOG_SQRT_2PI = log(2 * pi) / 2


class Branches(nn.Module):
    """Pads `count` discrete branches to one `width`, so that one operation on (rows, count, width) covers them all."""

    mask_indices: Tensor
    penalty_offset: Tensor
    action_indices: Tensor

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.count, self.width = len(sizes), max(sizes, default=1)
        self.size = self.count * self.width
        self.has_padding = self.size != sum(sizes)
        is_action = (torch.arange(self.width) < torch.tensor(sizes).reshape(-1, 1)).flatten()
        self.register_buffer("mask_indices", (is_action.cumsum(0) - 1).clamp(min=0), persistent=False)
        # Padding ranks below masked actions, so that a fully masked branch still yields a valid index.
        offset = torch.where(is_action, -_MASK_PENALTY, -3 * _MASK_PENALTY)
        self.register_buffer("penalty_offset", offset, persistent=False)
        self.register_buffer("action_indices", torch.arange(self.width), persistent=False)

    def split(self, x: Tensor) -> Tensor:
        """Reshape (rows, size) to (rows, count, width)."""
        return x.reshape(-1, self.count, self.width) if self.count else x.unsqueeze(2)

    def penalty(self, mask: Tensor) -> Tensor:
        """Return an additive mask, (rows, count, width): 0 for allowed actions, and at most -1e9 for the others."""
        allowed = mask.float().index_select(1, self.mask_indices) if self.has_padding else mask.float()
        return self.split(allowed * _MASK_PENALTY + self.penalty_offset)

    def one_hot(self, discrete: Tensor) -> Tensor:
        return (discrete.unsqueeze(2) == self.action_indices).float()


def _add_gumbel_noise(logits: Tensor) -> Tensor:
    """The argmax of the result is a sample of `softmax(logits)`."""
    return logits + -(-torch.rand_like(logits).clamp(1e-10, 1 - 1e-7).log()).log()


class MultiCategorical:
    """One masked categorical distribution per branch. Results are summed over the branches, to (rows,)."""

    def __init__(self, logits: Tensor, mask: Tensor, branches: Branches) -> None:
        self.branches, self.mask_penalty = branches, branches.penalty(mask)
        self.logits = branches.split(logits) + self.mask_penalty

    @cached_property
    def log_probs(self) -> Tensor:
        return self.logits.log_softmax(2)

    @cached_property
    def probs(self) -> Tensor:
        return self.log_probs.exp()

    def mode(self) -> Tensor:
        return self.logits.argmax(2)

    def sample(self) -> Tensor:
        return _add_gumbel_noise(self.logits).argmax(2)

    def sample_relaxed(self) -> Tensor:
        """Return a one-hot sample with the straight-through Gumbel-softmax gradient (Jang et al. 2017)."""
        noisy_logits = _add_gumbel_noise(self.logits)
        soft_sample = noisy_logits.softmax(2)
        return self.branches.one_hot(noisy_logits.argmax(2)) + (soft_sample - soft_sample.detach())

    def log_prob(self, discrete: Tensor) -> Tensor:
        return self.sum_terms(self.log_probs * self.branches.one_hot(discrete))

    def compute_branch_log_probs(self, discrete: Tensor) -> Tensor:
        """Return the log-probability of each branch's action, (rows, branches)."""
        return (self.log_probs * self.branches.one_hot(discrete)).sum(2)

    def entropy(self) -> Tensor:
        return -self.sum_terms(self.probs * self.log_probs)

    def compute_max_entropy(self) -> Tensor:
        """Return the entropy of the uniform distribution over the allowed actions."""
        return (self.mask_penalty == 0).float().sum(2).clamp(min=1).log().sum(1)

    def kl_divergence(self, other: "MultiCategorical") -> Tensor:
        return self.sum_terms(self.probs * (self.log_probs - other.log_probs))

    def sum_terms(self, terms: Tensor) -> Tensor:
        return terms.sum((1, 2))


class Gaussian:
    """A diagonal Gaussian. Results are summed over the dimensions, to (rows,)."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def sample_squashed(self) -> tuple[Tensor, Tensor]:
        """Return the tanh of a reparameterized sample, and its log-probability."""
        noise = torch.randn_like(self.mean)
        action = self.sample(noise).tanh()
        log_jacobian = (1 + 1e-6 - action * action).log()
        return action, self.sum_terms(-0.5 * noise * noise - _LOG_SQRT_2PI - self.log_std - log_jacobian)

    def log_prob(self, x: Tensor) -> Tensor:
        return self.sum_terms(self.compute_dimension_log_probs(x))

    def compute_dimension_log_probs(self, x: Tensor) -> Tensor:
        """Return the log-density in each dimension, (rows, dimensions)."""
        z = (x - self.mean) * (-self.log_std).exp()
        return -0.5 * z * z - (self.log_std + _LOG_SQRT_2PI)

    def entropy(self) -> Tensor:
        return self.sum_terms(self.log_std + (0.5 + _LOG_SQRT_2PI))

    def kl_divergence(self, other: "Gaussian") -> Tensor:
        second_moment = (2 * self.log_std).exp() + (self.mean - other.mean).square()
        return self.sum_terms(other.log_std - self.log_std + 0.5 * second_moment * (-2 * other.log_std).exp() - 0.5)

    def sum_terms(self, terms: Tensor) -> Tensor:
        return terms.sum(-1)


class HybridDistribution:
    """The joint distribution of independent continuous and discrete actions."""

    def __init__(self, continuous: Gaussian, discrete: MultiCategorical) -> None:
        self.continuous, self.discrete = continuous, discrete

    def log_prob(self, action: Action) -> Tensor:
        return self.continuous.log_prob(action.continuous) + self.discrete.log_prob(action.discrete)

    def entropy(self) -> Tensor:
        return self.continuous.entropy() + self.discrete.entropy()

    def kl_divergence(self, other: "HybridDistribution") -> Tensor:
        return self.continuous.kl_divergence(other.continuous) + self.discrete.kl_divergence(other.discrete)

    def compute_action_log_probs(self, action: Action) -> Action:
        """Return the log-probability of each continuous dimension and each branch, in the shapes of `action`."""
        return Action(
            self.continuous.compute_dimension_log_probs(action.continuous),
            self.discrete.compute_branch_log_probs(action.discrete),
        )

    def average_actions(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        """Return the mean of (rows, dimensions) and (rows, branches) terms, (rows,). Padding is excluded."""

        def sum_actions(continuous: Tensor, discrete: Tensor) -> Tensor:
            return self.continuous.sum_terms(continuous) + self.discrete.sum_terms(discrete.unsqueeze(2))

        action_count = sum_actions(torch.ones_like(continuous), torch.ones_like(discrete))
        return sum_actions(continuous, discrete) / action_count.clamp(min=1)

    def compute_per_action_entropy(self) -> Tensor:
        """Return the entropy averaged over continuous dimensions and summed over branches, (rows,)."""
        dimension_count = self.continuous.sum_terms(torch.ones_like(self.continuous.mean))
        return self.continuous.entropy() / dimension_count.clamp(min=1) + self.discrete.entropy()
