"""Soft Q imitation learning (Reddy et al. 2020, arXiv:1905.11108): one constant reward for demonstrations, one for
the agent's transitions. It requires an off-policy algorithm with `demo_share` set, so that batches hold both.

Deviations from the paper:
- The rewards are 0.5 and -0.5, not 1 and 0.
- Terminations are absorbing states (see `Likeness`).
"""

from pydantic import NonNegativeInt
from torch import Tensor

from unigym.algorithms.rewards.base import Likeness, RewardSettings
from unigym.core.batch import Batch


class SQILSettings(RewardSettings):
    every: NonNegativeInt = 0


class SQIL(Likeness):
    Settings = SQILSettings

    def forward(self, batch: Batch) -> Tensor:
        return batch.is_demonstration - 0.5
