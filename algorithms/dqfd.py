"""Deep Q-learning from demonstrations (Hester et al. 2018, arXiv:1704.03732).

Deviations: those of `dqn`, and:
- Demonstrations are a fixed fraction of each batch (Paine et al. 2020), instead of having higher priorities.
- One n-step target instead of an n-step and a 1-step target.
- No weight decay, and by default no dueling head or prioritized replay.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from unigym.algorithms.base import Metrics, compute_value_loss
from unigym.algorithms.dqn import DQN, compute_q_target
from unigym.core.batch import Batch
from unigym.core.settings import QSettings


class DQfDSettings(QSettings):
    margin: NonNegativeFloat
    """Margin by which the demonstrated action's Q-value should exceed the others, in units of return."""
    margin_weight: NonNegativeFloat
    """Coefficient of the large-margin loss."""


def compute_margin_loss(q_values: Tensor, expert_one_hot: Tensor, mask_penalty: Tensor, margin: float) -> Tensor:
    """Return the large-margin loss J_E, (rows,). The tensors are (rows, branches, width)."""
    augmented = q_values + margin * (1 - expert_one_hot) + mask_penalty
    return (augmented.amax(2) - (q_values * expert_one_hot).sum(2)).mean(1)


class DQfD(DQN):
    Settings = DQfDSettings
    settings: DQfDSettings

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            next_q_values = self.actor.compute_next_atoms(self.encoder, self.target, batch)
            target = compute_q_target(batch.reward, batch.discount, next_q_values)

        q_values, branches = self.actor(self.encoder(batch.seen)).squeeze(3), self.actor.branches
        one_hot = branches.one_hot(batch.action.discrete)
        q_value = (q_values * one_hot).sum(2).mean(1)
        td_loss = compute_value_loss(q_value, target)
        margin_losses = compute_margin_loss(q_values, one_hot, branches.penalty(batch.mask), self.settings.margin)
        expert_loss = batch.is_demonstration * margin_losses
        self.optimizer.minimize(batch.mean(td_loss + self.settings.margin_weight * expert_loss))
        if delayed:
            self.target.follow()
        metrics = {"loss/critic": td_loss, "loss/margin": expert_loss, "policy/value": q_value}
        return metrics | {"error": (q_value - target).abs()}
