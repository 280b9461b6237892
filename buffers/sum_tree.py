"""A sum tree, for sampling indices in proportion to their priorities."""

import numpy as np
import torch

_FAN_OUT = 16  # a shallow tree takes few NumPy calls to traverse


class SumTree:
    """Each node is the sum of its children. `levels` starts with the leaves, of which there are at least `size`."""

    def __init__(self, size: int) -> None:
        self.levels: list[np.ndarray] = []
        while size > 1 or not self.levels:
            size = -(-size // _FAN_OUT)
            self.levels.append(np.zeros(size * _FAN_OUT))

    @property
    def leaves(self) -> np.ndarray:
        return self.levels[0]

    def set_leaves(self, indices: np.ndarray, priorities: np.ndarray) -> None:
        self.leaves[indices] = priorities
        for children, parents in zip(self.levels, self.levels[1:]):
            indices = indices // _FAN_OUT
            parents[indices] = children.reshape(-1, _FAN_OUT)[indices].sum(1)

    def sample_indices(self, count: int, rng: np.random.Generator) -> np.ndarray:
        indices = np.zeros(count, np.int64)
        for level in reversed(self.levels):
            sums = level.reshape(-1, _FAN_OUT)[indices].cumsum(1)
            indices = indices * _FAN_OUT + (sums > rng.random((count, 1)) * sums[:, -1:]).argmax(1)
        return indices


class DensePriorities:
    """`SumTree` on a device, where one cumulative sum over all leaves is faster than a traversal."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.leaves = torch.zeros(size, dtype=torch.float64, device=device)

    def set_leaves(self, indices: torch.Tensor, priorities: torch.Tensor) -> None:
        self.leaves[indices] = priorities.double()

    def sample_indices(self, count: int, _rng: np.random.Generator) -> torch.Tensor:
        sums = self.leaves.cumsum(0)
        targets = torch.rand(count, dtype=torch.float64, device=sums.device) * sums[-1]
        return torch.searchsorted(sums, targets, right=True).clamp(max=len(sums) - 1)
