"""Statistics of the numeric values in `info` at the end of each episode."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any

import numpy as np

from unigym.envs.gym.batches import to_numpy

MAX_INFO_KEYS = 5000  # some environments generate new keys in each episode

log = logging.getLogger("unigym")


def is_statistic_key(key: Any) -> bool:
    """Return whether an entry of a vector environment's `info` may hold statistics."""
    return not str(key).startswith("_") and key not in ("final_obs", "final_observation")


class InfoStatistics:
    def __init__(self) -> None:
        self.totals: dict[str, list[float]] = {}  # sum and count
        self.has_warned = False

    def add_info(self, info: Any, prefix: str = "") -> None:
        for key, value in info.items() if info else ():
            name = f"{prefix}{key}"
            if isinstance(value, Mapping):
                self.add_info(value, f"{name}/")
            elif (number := _to_number(value)) is not None:
                self._add_sum(name, number, 1)

    def add_batch(self, info: Any, indices: np.ndarray, row_count: int, prefix: str = "") -> None:
        """Add the rows `indices` of a vector environment's `info`, in which `_key` marks the rows that have `key`."""
        for key, value in info.items() if isinstance(info, Mapping) else ():
            name = f"{prefix}{key}"
            if not is_statistic_key(key):
                continue
            if isinstance(value, Mapping):
                self.add_batch(value, indices, row_count, f"{name}/")
            elif tuple(getattr(value, "shape", ())) not in ((row_count,), (row_count, 1)):
                self.add_info({key: value}, prefix)  # one value for the whole batch
            elif (values := to_numpy(value)).dtype.kind in "biuf":
                rows = indices[to_numpy(info[f"_{key}"])[indices]] if f"_{key}" in info else indices
                finite_values = values[rows][np.isfinite(values[rows])]
                self._add_sum(name, float(finite_values.sum(dtype=float)), finite_values.size)

    def _add_sum(self, name: str, value_sum: float, count: int) -> None:
        if name in self.totals or len(self.totals) < MAX_INFO_KEYS:
            total = self.totals.setdefault(name, [0, 0])
            total[0] += value_sum
            total[1] += count
        elif not self.has_warned:
            self.has_warned = True
            log.warning("info has over %d numeric keys: %r and later new keys are not logged.", MAX_INFO_KEYS, name)

    def pop_totals(self) -> dict[str, list[float]]:
        """Return the sum and count of each key since the last call."""
        totals = {name: total for name, total in self.totals.items() if total[1]}
        self.totals = {name: [0, 0] for name in self.totals}
        return totals


def _to_number(value: Any) -> float | None:
    """Return the value of a finite number, or of an array or tensor with one element, and otherwise None."""
    if hasattr(value, "item") and all(size == 1 for size in getattr(value, "shape", (0,))):
        value = value.item()
    return float(value) if isinstance(value, (int, float)) and isfinite(value) else None


def compute_means(shard_totals: Iterable[dict[str, list[float]]]) -> dict[str, float]:
    totals: dict[str, np.ndarray] = {}
    for shard in shard_totals:
        for name, total in shard.items():
            totals[name] = np.add(totals.get(name, 0), total)
    return {name: float(total / count) for name, (total, count) in totals.items()}
