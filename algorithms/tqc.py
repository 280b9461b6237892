"""Truncated quantile critics (Kuznetsov et al. 2020, arXiv:2005.04269): SAC whose target drops the highest quantiles.

Deviations: those of `sac`. For discrete actions, each quantile is averaged under their probabilities.
"""

from typing import Annotated, Self

import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from unigym.algorithms.base import Metrics, OffPolicy, compute_td_target
from unigym.core.batch import Batch
from unigym.core.settings import MaxEntropySettings, Structural
from unigym.core.types import Spec
from unigym.nets.actors import SquashedActor
from unigym.nets.critics import Critics
from unigym.nets.optimizer import Target
from unigym.nets.quantiles import compute_quantile_huber_loss
from unigym.nets.temperature import Temperature


class TQCSettings(MaxEntropySettings):
    critics: Structural[Annotated[int, Field(ge=1, le=64)]]
    """Number of critics (`n_critics` in SB3)."""
    quantiles: Structural[Annotated[int, Field(ge=1, le=1024)]]
    """Number of quantiles per critic (`n_quantiles` in SB3)."""
    dropped: NonNegativeInt
    """Highest quantiles per critic that the target drops (`top_quantiles_to_drop_per_net` in SB3)."""

    @model_validator(mode="after")
    def _check_dropped(self) -> Self:
        if self.dropped >= self.quantiles:
            raise ValueError(f"dropped must be less than quantiles ({self.quantiles}), but is {self.dropped}")
        return self


def compute_truncated_target(
    reward: Tensor, discount: Tensor, next_quantiles: Tensor, entropy_bonus: Tensor, dropped_count: int
) -> Tensor:
    """Pool `next_quantiles`, (critics, rows, quantiles), and drop `dropped_count` per critic. Returns (rows, kept)."""
    critic_count, _, quantile_count = next_quantiles.shape
    pooled = next_quantiles.transpose(0, 1).flatten(1).sort(1).values
    truncated = pooled[:, : critic_count * (quantile_count - dropped_count)]  # equation 11
    return compute_td_target(reward, discount, (truncated + entropy_bonus.unsqueeze(1)).T).T


def compute_quantile_actor_loss(quantiles: Tensor, entropy_bonus: Tensor) -> Tensor:
    """Return the actor loss, (rows,), from the untruncated mean of `quantiles`, (critics, rows, quantiles)."""
    return -entropy_bonus - quantiles.mean((0, 2))


class TQC(OffPolicy):
    Settings = TQCSettings
    settings: TQCSettings

    def __init__(self, spec: Spec, settings: TQCSettings) -> None:
        super().__init__(spec, settings)
        self.actor = SquashedActor(self.encoder.size, spec, settings)
        self.critics = Critics(self.encoder.size, spec, settings, settings.critics, settings.quantiles)
        self.temperature = Temperature(settings)
        self.actor_optimizer = self.adam(self.actor, self.temperature)
        self.critic_optimizer = self.adam(self.encoder, self.critics)
        self.target = Target(self.critic_optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target_encoder, target_critics = self.target.nets
            next_features = target_encoder(batch.next_seen)
            sample = self.temperature.sample(self.actor(next_features, batch.next_mask))
            next_quantiles = target_critics(next_features, sample.continuous, sample.discrete_probs)
            target = compute_truncated_target(
                batch.reward, batch.discount, next_quantiles, sample.entropy_bonus, self.settings.dropped
            )

        features = self.encoder(batch.seen)
        quantiles = self.critics.of(features, batch.action)
        losses = compute_quantile_huber_loss(quantiles, target)
        self.critic_optimizer.minimize(batch.mean(losses))
        metrics = {"loss/critic": losses, "policy/value": quantiles.mean(), "error": losses[0]}
        if delayed:
            features = features.detach()
            sample = self.temperature.sample(self.actor(features, batch.mask))
            quantiles = self.critics(features, sample.continuous, sample.discrete_probs)
            actor_loss = compute_quantile_actor_loss(quantiles, sample.entropy_bonus)
            self.actor_optimizer.minimize(batch.mean(actor_loss + sample.temperature_loss))
            self.target.follow()
            metrics |= {"loss/actor": actor_loss, "policy/entropy_bonus": sample.entropy_bonus}
        return metrics
