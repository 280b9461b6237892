"""A mean return together with its uncertainty."""

from collections.abc import Collection
from math import hypot
from typing import Any, NamedTuple, Self

import numpy as np

from unigym.core.text import format_number


class Score(NamedTuple):
    mean: float
    standard_error: float
    episode_count: int

    @classmethod
    def from_returns(cls, returns: Collection[float], independent_count: int | None = None) -> Self:
        """`independent_count` is less than `len(returns)` if agents share episodes, and so have correlated returns."""
        values = np.fromiter(returns, float)
        count = min(independent_count or len(values), len(values))
        variance = float(values.var()) / (count - 1) if count > 1 else 0
        return cls(float(values.mean()), variance**0.5, count)

    @property
    def lower_bound(self) -> float:
        return self.mean - self.standard_error

    def differs_from(self, other: "Score") -> bool:
        """Return whether the means are more than two standard errors apart."""
        return abs(self.mean - other.mean) > 2 * hypot(self.standard_error, other.standard_error)

    def to_summary(self) -> dict[str, Any]:
        error = self.standard_error if self.episode_count > 1 else None
        return {"mean_return": self.mean, "standard_error": error, "episode_count": self.episode_count}

    def __str__(self) -> str:
        error = f" +/- {self.standard_error:.2g}" if self.episode_count > 1 else ""
        if self.standard_error >= 100:
            error = f" +/- {self.standard_error:,.0f}"
        count = f" ({self.episode_count:,} episodes)" if self.episode_count else ""
        return f"{format_number(self.mean)}{error}{count}"


NO_SCORE: dict[str, Any] = dict.fromkeys(("mean_return", "standard_error")) | {"episode_count": 0}
