"""Quantile regression DQN (Dabney et al. 2018, arXiv:1710.10044).

Deviations:
- The loss is averaged over the quantiles instead of summed. With several branches, each quantile is their mean.
- Layer normalization, gradient norm clipping, 3-step returns and unclipped rewards.
- Polyak updates of the target network instead of periodic copies.
"""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from unigym.algorithms.base import Metrics, OffPolicy, compute_td_target
from unigym.core.batch import Batch
from unigym.core.settings import QSettings, Structural
from unigym.core.types import Spec
from unigym.nets.critics import QNetwork
from unigym.nets.optimizer import Target
from unigym.nets.quantiles import compute_quantile_huber_loss


class QRDQNSettings(QSettings):
    quantiles: Structural[Annotated[int, Field(ge=1, le=1024)]]
    """Number of quantiles of each action's return (`n_quantiles` in SB3)."""


def compute_quantile_target(reward: Tensor, discount: Tensor, next_quantiles: Tensor) -> Tensor:
    """Return the target quantiles, (rows, quantiles), given `next_quantiles`, (rows, branches, quantiles)."""
    return compute_td_target(reward, discount, next_quantiles.mean(1).T).T


class QRDQN(OffPolicy):
    Settings = QRDQNSettings
    actions = ("discrete",)
    settings: QRDQNSettings
    actor: QNetwork

    def __init__(self, spec: Spec, settings: QRDQNSettings) -> None:
        super().__init__(spec, settings)
        self.actor = QNetwork(self.encoder.size, spec, settings, self.steps, settings.quantiles)
        self.optimizer = self.adam(self.encoder, self.actor)
        self.target = Target(self.optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            next_quantiles = self.actor.compute_next_atoms(self.encoder, self.target, batch)
            target = compute_quantile_target(batch.reward, batch.discount, next_quantiles)

        quantiles = self.actor.of(self.encoder(batch.seen), batch.action).mean(1)
        losses = compute_quantile_huber_loss(quantiles, target)
        self.optimizer.minimize(batch.mean(losses))
        if delayed:
            self.target.follow()
        return {"loss/critic": losses, "policy/value": quantiles.mean(), "error": losses}
