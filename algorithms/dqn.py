"""Deep Q-learning (Mnih et al. 2015), optionally `double` (van Hasselt et al. 2016) and `dueling` (Wang et al. 2016).

Deviations:
- Squared error with gradient norm clipping, instead of clipped errors and rewards, to learn the mean at any scale.
- Adam instead of RMSProp, layer normalization, and 3-step returns that end before an exploratory action.
- Polyak updates of the target network instead of periodic copies.
- The Q-value of a multi-discrete action is the mean of one term per branch.
"""

from typing import ClassVar

import torch
from torch import Tensor

from unigym.algorithms.base import Metrics, OffPolicy, compute_explained_fraction, compute_td_target
from unigym.core.batch import Batch
from unigym.core.settings import QSettings
from unigym.core.types import Spec
from unigym.nets.critics import QNetwork
from unigym.nets.optimizer import Target


def compute_q_target(reward: Tensor, discount: Tensor, next_q_values: Tensor) -> Tensor:
    """Return the TD target, (rows,), given the next action's `next_q_values`, (rows, branches, 1)."""
    return compute_td_target(reward, discount, next_q_values.mean((1, 2)))


class DQN(OffPolicy):
    Settings: ClassVar[type[QSettings]] = QSettings
    actions = ("discrete",)
    settings: QSettings
    actor: QNetwork

    def __init__(self, spec: Spec, settings: QSettings) -> None:
        super().__init__(spec, settings)
        self.actor = QNetwork(self.encoder.size, spec, settings, self.steps)
        self.optimizer = self.adam(self.encoder, self.actor)
        self.target = Target(self.optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            next_q_values = self.actor.compute_next_atoms(self.encoder, self.target, batch)
            target = compute_q_target(batch.reward, batch.discount, next_q_values)

        q_value = self.actor.of(self.encoder(batch.seen), batch.action).mean((1, 2))
        metrics = self.fit(self.optimizer, batch, (q_value - target).unsqueeze(0))
        if delayed:
            metrics["policy/explained_variance"] = compute_explained_fraction(q_value, target)
            self.target.follow()
        return metrics | {"policy/value": q_value}
