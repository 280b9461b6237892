"""Keeps an on-policy iteration's KL divergence near `target_kl`, through a factor of the learning rate."""

from collections import deque
from typing import Any

from torch import Tensor

from unigym.core.arrays import Array, get_namespace

_EARLY_STOP_RATIO = 4  # of `target_kl`


def adapt_learning_rate_factor(factor: Any, kl: Any, target_kl: float) -> Any:
    """Move `factor`, within [0.01, 1], towards the value at which an iteration changes the policy by `target_kl`.

    At a constant rate, the KL divergence grows as a Gaussian policy narrows, until the updates undo what was learned.
    """
    xp = get_namespace(kl)
    change = xp.clip((target_kl / xp.clip(kl, min=1e-9)) ** 0.25, 1 / 1.5, 1.5)
    return xp.clip(factor * change, 0.01, 1)


class KlController:
    """Serves one iteration. `factor` is the algorithm's scalar, which it changes in place."""

    def __init__(self, factor: Tensor, target_kl: float, minibatch_count: int) -> None:
        self.factor, self.initial_factor, self.target_kl = factor, factor.clone(), target_kl
        self.estimates: deque[Any] = deque(maxlen=minibatch_count)  # of the last epoch

    def add_estimate(self, kl: Array) -> bool:
        """Return whether to skip the remaining updates. A tensor is not read: they run with a learning rate of 0."""
        self.estimates.append(estimate := kl.mean() if isinstance(kl, Tensor) else float(kl.mean()))
        is_exceeded = estimate > _EARLY_STOP_RATIO * self.target_kl
        if isinstance(is_exceeded, Tensor):
            self.factor.masked_fill_(is_exceeded, 0)
        return is_exceeded is True

    def adapt_factor(self, target_fraction: float) -> None:
        """Set the next iteration's factor, for a target of `target_fraction * target_kl`."""
        if self.estimates:
            kl = sum(self.estimates) / len(self.estimates)
            factor = self.initial_factor if isinstance(kl, Tensor) else float(self.initial_factor)
            self.factor.fill_(adapt_learning_rate_factor(factor, kl, target_fraction * self.target_kl))
