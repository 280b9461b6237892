"""Categorical DQN (Bellemare et al. 2017, arXiv:1707.06887).

`rainbow` (Hessel et al. 2018, arXiv:1710.02298) adds double Q-learning, a dueling head, noisy layers and prioritized
replay. Deviations:
- The atoms are evenly spaced after a signed logarithm, so that one support resolves returns of 0.1 and of thousands.
  Rewards are not clipped, and a fixed prior on the logits favors small returns.
- Each branch learns its own distribution.
- Layer normalization, gradient norm clipping and 3-step returns.
- Polyak updates of the target network instead of periodic copies. In `rainbow` the target network has no noise.
- `rainbow`'s priorities are the cross-entropy instead of the KL divergence, so they include the target's entropy.
"""

from math import log1p
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from unigym.algorithms.base import Metrics, OffPolicy, compute_td_target
from unigym.core.batch import Batch
from unigym.core.settings import QSettings, Structural
from unigym.core.types import Spec
from unigym.nets.critics import QNetwork
from unigym.nets.optimizer import Target


class C51Settings(QSettings):
    atoms: Structural[Annotated[int, Field(ge=2, le=1024)]]
    """Number of atoms in the support of the return distribution."""
    max_return: Structural[PositiveFloat | None] = None
    """The support spans [-max_return, max_return]: 2,000 by default. Setting it disables `normalize_rewards`."""

    @property
    def has_normalized_rewards(self) -> bool:
        return super().has_normalized_rewards and self.max_return is None


def compute_categorical_target(reward: Tensor, discount: Tensor, next_probs: Tensor, support: Tensor) -> Tensor:
    """Return the projected Bellman update (equation 7) of `next_probs`, (rows, branches, atoms), in the same shape.

    The probability of each shifted atom is divided between its two neighbors in `support`, which preserves the mean.
    """
    returns = compute_td_target(reward, discount, support.unsqueeze(1)).T.clamp(support[0], support[-1])
    position = (returns.sign() * returns.abs().log1p() / support[-1].log1p() + 1) * ((len(support) - 1) / 2)
    indices = position.floor().clamp(0, len(support) - 2).long()
    lower, upper = (support.index_select(0, index.flatten()).view_as(index) for index in (indices, indices + 1))
    upper_probs = next_probs * ((returns - lower) / (upper - lower)).unsqueeze(1)
    indices = indices.unsqueeze(1).expand_as(next_probs)
    target = torch.zeros_like(next_probs).scatter_add(2, indices, next_probs - upper_probs)
    return target.scatter_add(2, indices + 1, upper_probs)


def compute_cross_entropy_loss(logits: Tensor, target_probs: Tensor) -> Tensor:
    """Reduce (rows, branches, atoms) to the mean cross-entropy over branches, (rows,)."""
    return -(target_probs * logits.log_softmax(2)).sum(2).mean(1)


class CategoricalQNetwork(QNetwork):
    """Its outputs are logits over `support`."""

    support: Tensor
    prior: Tensor

    def __init__(self, input_size: int, spec: Spec, settings: C51Settings, steps: Tensor) -> None:
        super().__init__(input_size, spec, settings, steps, settings.atoms)
        log_support = torch.linspace(-1, 1, settings.atoms) * log1p(settings.max_return or 2000)
        self.register_buffer("support", log_support.sign() * log_support.abs().expm1())
        # Without this prior, the outermost atoms would dominate the initial Q-values.
        self.register_buffer("prior", -log_support.abs())

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) + self.prior

    def compute_q_values(self, outputs: Tensor) -> Tensor:
        return (outputs.softmax(3) * self.support).sum(3)


class C51(OffPolicy):
    Settings = C51Settings
    actions = ("discrete",)
    settings: C51Settings
    actor: CategoricalQNetwork

    def __init__(self, spec: Spec, settings: C51Settings) -> None:
        super().__init__(spec, settings)
        self.actor = CategoricalQNetwork(self.encoder.size, spec, settings, self.steps)
        self.optimizer = self.adam(self.encoder, self.actor)
        self.target = Target(self.optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        support = self.actor.support
        with torch.no_grad():
            next_probs = self.actor.compute_next_atoms(self.encoder, self.target, batch).softmax(2)
            target = compute_categorical_target(batch.reward, batch.discount, next_probs, support)

        losses = compute_cross_entropy_loss(self.actor.of(self.encoder(batch.seen), batch.action), target)
        self.optimizer.minimize(batch.mean(losses))
        if delayed:
            self.target.follow()
        return {"loss/critic": losses, "policy/value": (target * support).sum(2), "error": losses}
