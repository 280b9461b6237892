"""Makes learning independent of the unit of the rewards, and of a single extreme reward."""

import logging
from math import prod
from typing import Any

import torch
from torch import Tensor

from unigym.buffers.returns import compute_discounted_sums
from unigym.buffers.storage import LinkedStorage
from unigym.core.arrays import Array, cast_array, create_range, get_namespace, may_be_true

STATISTIC_COUNT = 7
_MAX_NORMALIZED_RETURN = 5
_OUTLIER_RATIO = 100

log = logging.getLogger("unigym")


def _create_field(index: int) -> Any:
    def get_value(self: "RewardNormalizer") -> Any:
        return self.values[index].clone() if isinstance(self.values, Tensor) else float(self.values[index])

    def set_value(self: "RewardNormalizer", value: Any) -> None:
        self.values[index] = value

    return property(get_value, set_value)


class RewardNormalizer:
    """Statistics of one storage's rewards. Its methods take the indices of rows that they have not seen, oldest first.

    Args:
        values: `STATISTIC_COUNT` floats, initially zero, which are updated in place. They are saved with the critic,
            since they define its unit. With a `TensorStorage` they are a tensor, as is each attribute.

    Attributes:
        max_reward: The largest absolute reward so far, before clipping.
        max_return: The largest absolute discounted sum of past rewards so far, or with `scale_by_rewards`, reward.
    """

    divisor, max_reward, max_return, first_reward, return_count, return_sum, return_square_sum = map(
        _create_field, range(STATISTIC_COUNT)
    )

    def __init__(self, values: Array) -> None:
        self.values, self._xp = values, get_namespace(values)

    @property
    def scale(self) -> Any:
        """The factor by which a learner multiplies rewards."""
        return 1 / (self.divisor + (self.divisor == 0))

    def clip_outlier(self, storage: LinkedStorage, indices: Array) -> None:
        """Limit, in place, a reward to 100 times the largest other one. A second reward of its size is not limited."""
        xp, rewards = self._xp, storage.reward[indices]
        if not (len(indices) and may_be_true((largest := abs(rewards).max()) > self.max_reward)):
            return
        row_maxima = xp.amax(abs(rewards).reshape(len(indices), -1), 1)  # teammates may all receive the same reward
        second_largest = (row_maxima * (create_range(len(indices), indices) != row_maxima.argmax())).max()
        limit = _OUTLIER_RATIO * xp.maximum(self.max_reward, second_largest)
        self.max_reward = xp.maximum(self.max_reward, largest)
        limit = xp.where(limit > 0, limit, largest)
        storage.reward[indices] = rewards.clip(-limit, limit)
        if xp is not torch and limit < largest:
            log.info("A reward of size %.4g is learned from as %.4g, unless one of its size recurs.", largest, limit)

    def scale_by_rewards(self, storage: LinkedStorage, indices: Array) -> None:
        """Scale the median of the first nonzero rewards to 1, unless the largest reward would then exceed 100.

        Unlike `scale_by_returns`, this keeps a small step cost distinguishable beside large penalties.
        """
        xp, magnitudes = self._xp, abs(storage.reward[indices])
        if not (len(indices) and may_be_true(magnitudes.any())):
            return
        if may_be_true(self.first_reward == 0):
            median = xp.nan_to_num(xp.nanquantile(xp.where(magnitudes > 0, magnitudes, xp.nan), 0.5))
            self.first_reward += (self.first_reward == 0) * median
        self.max_return = xp.maximum(self.max_return, magnitudes.max())
        self.divisor = xp.maximum(self.first_reward, self.max_return / _OUTLIER_RATIO)

    def scale_by_returns(self, storage: LinkedStorage, indices: Array, gamma: float) -> None:
        """Scale returns to a standard deviation of 1 and a size of at most 5 (Lee et al. 2025, arXiv:2502.15280)."""
        if not len(indices):
            return
        xp, column = self._xp, storage.get_or_add_column("past_return", storage.reward.shape[1:])
        previous = storage.previous_indices[indices]
        # A link to a row that is new as well becomes a position in `indices`. An older row's sum is already known.
        positions = (previous - indices[:1]) % storage.capacity
        is_new = (previous >= 0) & (positions < create_range(len(indices), indices))
        terms = storage.reward[indices] + gamma * column[xp.where(is_new, -1, previous)]
        column[indices] = compute_discounted_sums(terms, gamma, xp.where(is_new, positions, -1))
        returns = cast_array(column[indices], "float64")
        self.max_return = xp.maximum(self.max_return, abs(returns).max())
        self.return_count += prod(returns.shape)
        self.return_sum += returns.sum()
        self.return_square_sum += xp.square(returns).sum()
        variance = self.return_square_sum / self.return_count - (self.return_sum / self.return_count) ** 2
        self.divisor = xp.maximum(xp.clip(variance, min=0) ** 0.5, self.max_return / _MAX_NORMALIZED_RETURN)
