"""Proportional prioritized experience replay (Schaul et al. 2016), over windows of consecutive rows."""

from typing import Any

import numpy as np

from unigym.buffers.batches import is_valid_start
from unigym.buffers.storage import LinkedStorage
from unigym.buffers.sum_tree import DensePriorities, SumTree
from unigym.buffers.tensor_storage import TensorStorage
from unigym.core.arrays import Array, cast_array, convert_like, create_range, get_namespace, select_valid, to_numpy
from unigym.core.settings import PrioritizedSettings


class PrioritizedSampler:
    """Samples windows in proportion to their last mean absolute error, raised to the power `alpha`."""

    def __init__(self, storage: LinkedStorage, window: int, settings: PrioritizedSettings) -> None:
        self.storage, self.window, self.settings = storage, window, settings
        self.priorities = self._create_priorities()
        self.seen_count = 0  # rows that have received a priority
        self.max_priority: Any = 1.0  # assigned to new rows

    def sample_starts(self, count: int, rng: np.random.Generator) -> Array:
        """Return the first rows of `count` windows, or none if there is no valid window."""
        storage = self.storage
        if len(self.priorities.leaves) < storage.capacity:  # the storage grew to fit a large step
            self.priorities, self.seen_count = self._create_priorities(), 0
        new_indices, self.seen_count = storage.get_indices_since(self.seen_count), storage.added_count
        xp, previous = get_namespace(new_indices), storage.previous_indices[new_indices]
        changed = xp.concat([new_indices, xp.where(previous >= 0, previous, new_indices)])
        self.priorities.set_leaves(changed, self.max_priority * is_valid_start(storage, changed, self.window))
        starts = self.priorities.sample_indices(count, rng)
        return select_valid(starts, is_valid_start(storage, starts, self.window), count)

    def compute_importance_weights(self, starts: Array, progress: float) -> Array:
        """Return each row's importance weight (section 3.4), with a maximum of 1. `progress` anneals beta to 1."""
        priorities, beta = self.priorities.leaves[starts].clip(min=1e-30), self.settings.beta
        weights = (priorities.min() / priorities) ** (beta + (1 - beta) * progress)
        return weights[create_range(len(starts) * self.window, starts) // self.window]

    def update_priorities(self, starts: Array, errors: Array, is_valid: Array) -> None:
        valid_counts = is_valid.reshape(-1, self.window).sum(1).clip(min=1)
        mean_errors = (errors * is_valid).reshape(-1, self.window).sum(1) / valid_counts
        priorities = (mean_errors + 1e-6) ** self.settings.alpha
        self.priorities.set_leaves(starts, priorities)
        self.max_priority = cast_array(priorities.max(), "float64").clip(min=0.99 * self.max_priority)

    def state_dict(self) -> dict[str, Any]:
        priorities = to_numpy(self.priorities.leaves[: len(self.storage)])
        return {"seen_count": self.seen_count, "max_priority": float(self.max_priority), "priorities": priorities}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seen_count, self.max_priority = state["seen_count"], state["max_priority"]
        self.priorities, indices = self._create_priorities(), create_range(len(self.storage), self.storage.age)
        self.priorities.set_leaves(indices, convert_like(state["priorities"], indices))

    def _create_priorities(self) -> Any:
        storage = self.storage
        if isinstance(storage, TensorStorage):
            return DensePriorities(storage.capacity, storage.device)
        return SumTree(storage.capacity)
