"""Count-based exploration (Strehl and Littman 2008) for observations that recur exactly, as in grids and tables."""

from typing import Any

import numpy as np

from unigym.buffers.batches import get_predecessors
from unigym.buffers.storage import LinkedStorage

_KEY_BITS = 18
_MAX_KEY_BITS = 24  # a storage column is float32
_HASH_BATCH_SIZE = 256
_MAX_OBSERVATION_SIZE = 4096  # elements
_MIN_ROW_COUNT = 500  # after which it is decided whether observations recur


def compute_keys(observations: list[np.ndarray], bit_count: int = _KEY_BITS) -> np.ndarray:
    """Return a multiply-shift hash, (rows,), of one array per sensor."""
    words = np.hstack([x.reshape(len(x), -1).view(f"u{x.itemsize}") for x in observations]).astype(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return (words @ multipliers >> np.uint64(64 - bit_count)).astype(np.int64)


def get_revisit_flags(storage: LinkedStorage, window: int) -> np.ndarray:
    """Return the column that is 1 where a row's observation equals that of one of its last `window` predecessors."""
    return storage.get_or_add_column(f"is_revisit_{window}")


def mark_revisits(storage: LinkedStorage, indices: np.ndarray, window: int) -> None:
    """Fill `get_revisit_flags` for new rows, which `indices` lists oldest first."""
    keys, is_revisit = storage.get_or_add_column("revisit_key"), get_revisit_flags(storage, window)
    for start in range(0, len(indices), _HASH_BATCH_SIZE):
        part = indices[start : start + _HASH_BATCH_SIZE]
        keys[part] = compute_keys([column[part] for column in storage.obs], _MAX_KEY_BITS)
        predecessors = get_predecessors(storage, part, window)
        is_revisit[part] = ((keys[predecessors] == keys[part, None]) & (predecessors >= 0)).any(1)


class VisitCounter:
    """Counts observations by their hash. It disables itself unless most of the first ones are repeats.

    Args:
        duration: The rows over which the bonus falls to 0. It ignores the budget, which a resume may raise.

    Attributes:
        is_enabled: Whether `compute_bonuses` may be called for the rows that were added.
    """

    def __init__(self, storage: LinkedStorage, strength: float, duration: int) -> None:
        is_small = sum(column[0].size for column in storage.obs) <= _MAX_OBSERVATION_SIZE
        self.is_enabled = bool(strength) and is_small and not storage.spec.member_count
        self.strength, self.duration, self.row_count = strength, duration, 0
        self.counts = np.zeros(2**_KEY_BITS * self.is_enabled, np.int64)

    def add_rows(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        """Count the observations at `indices`, which must be new."""
        if not (self.is_enabled and len(indices)):
            return
        keys = compute_keys([column[indices] for column in storage.obs])
        storage.get_or_add_column("visit_key")[indices] = keys
        np.add.at(self.counts, keys, 1)
        if self.row_count < _MIN_ROW_COUNT <= self.row_count + len(keys):
            self.is_enabled = bool(2 * np.count_nonzero(self.counts) < self.row_count + len(keys))
        self.row_count += len(keys)
        self.is_enabled &= self.row_count < self.duration

    def compute_bonuses(self, storage: LinkedStorage, indices: np.ndarray) -> np.ndarray:
        """Return `strength / sqrt(count)` for each row, centered so that it neither rewards nor penalizes survival."""
        keys = storage.get_or_add_column("visit_key")[indices].astype(np.int64)
        bonuses = (
            self.strength
            * (1 - self.row_count / self.duration)
            / np.sqrt(np.maximum(self.counts[keys], 1), dtype=np.float32)
        )
        return bonuses - bonuses.mean()

    def state_dict(self) -> dict[str, Any]:
        keys = np.flatnonzero(self.counts if self.is_enabled else [])
        return {"is_enabled": self.is_enabled, "row_count": self.row_count, "keys": keys, "counts": self.counts[keys]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_enabled, self.row_count = self.is_enabled and state["is_enabled"], state["row_count"]
        if self.is_enabled:
            self.counts[np.asarray(state["keys"])] = np.asarray(state["counts"])
