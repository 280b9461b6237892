"""The learned entropy coefficient of maximum-entropy methods (Haarnoja et al. 2018, arXiv:1812.05905, section 5)."""

from math import log
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unigym.core.settings import MaxEntropySettings
from unigym.nets.distributions import HybridDistribution


class SoftSample(NamedTuple):
    """Continuous actions are sampled. Discrete actions remain probabilities, so that their expectation is exact."""

    continuous: Tensor
    discrete_probs: Tensor
    entropy_bonus: Tensor  # temperature times entropy, (rows,)
    temperature_loss: Tensor  # (rows,)


def compute_temperature_loss(log_temperature: Tensor, entropy: Tensor, target_entropy: Tensor | float) -> Tensor:
    """Return equation 18 with the temperature's logarithm in place of the temperature, (rows,)."""
    return log_temperature * (entropy.detach() - target_entropy)


class Temperature(nn.Module):
    """One temperature per action type, because continuous and discrete entropies have different scales."""

    def __init__(self, settings: MaxEntropySettings) -> None:
        super().__init__()
        self.settings = settings
        self.log_continuous = nn.Parameter(torch.tensor(log(settings.initial_temperature)))
        self.log_discrete = nn.Parameter(torch.tensor(log(settings.initial_temperature)))

    def sample(self, policy: HybridDistribution) -> SoftSample:
        action, log_prob = policy.continuous.sample_squashed()
        terms: list[tuple[Tensor, Tensor, Tensor | float]] = []  # log temperature, entropy, target entropy
        if action.numel():
            terms.append((self.log_continuous, -log_prob, self.settings.continuous_entropy * action.shape[1]))
        if policy.discrete.logits.numel():
            target_entropy = self.settings.discrete_entropy * policy.discrete.compute_max_entropy()
            terms.append((self.log_discrete, policy.discrete.entropy(), target_entropy))
        bonuses = [log_temperature.detach().exp() * entropy for log_temperature, entropy, _ in terms]
        losses = [compute_temperature_loss(*term) for term in terms]
        return SoftSample(action, policy.discrete.probs, sum(bonuses[1:], bonuses[0]), sum(losses[1:], losses[0]))
