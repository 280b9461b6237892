"""The buffers of off-policy algorithms, and their registry."""

from typing import Any, ClassVar

import numpy as np
import torch

from unigym.buffers import batches
from unigym.buffers.base import Buffer
from unigym.buffers.capacity import check_size, choose_replay_capacity
from unigym.buffers.prioritized import PrioritizedSampler
from unigym.buffers.storage import LinkedStorage, compute_row_bytes
from unigym.buffers.tensor_storage import TensorStorage
from unigym.core.arrays import Array
from unigym.core.errors import UsageError
from unigym.core.registry import Registry
from unigym.core.settings import OffPolicySettings, PrioritizedSettings
from unigym.core.types import Spec

replay_buffers: "Registry[type[ReplayBuffer]]" = Registry("replay buffer", {})

_MIN_ROWS_PER_ENV = 8  # on a device


@replay_buffers.register("uniform")
class ReplayBuffer(Buffer):
    """A ring of rows, sampled uniformly. A sample is a window of `settings.window` consecutive decisions."""

    uses_errors: ClassVar[bool] = False  # whether `update_priorities` must be called after each update

    def __init__(self, spec: Spec, memory_size: int, settings: OffPolicySettings) -> None:
        capacity = choose_replay_capacity(settings.capacity, compute_row_bytes(spec, memory_size))
        try:
            super().__init__(LinkedStorage(spec, memory_size, capacity, ring=True), settings)
        except MemoryError:  # as on Windows, which commits memory when it is allocated
            raise UsageError(
                f"Cannot allocate a replay of {capacity:,} rows: out of memory. "
                f"Lower it, as with --set capacity={max(capacity // 4, 16)}."
            ) from None
        self.settings = settings

    @property
    def max_segment_length(self) -> int:
        """In steps, each of which adds up to two rows per environment."""
        return max(self.storage.capacity // (_MIN_ROWS_PER_ENV * self.storage.max_agent_count), 1)

    def move_to_device(self, device: torch.device, env_count: int) -> None:
        spec, memory_size = self.storage.spec, self.storage.memory_size
        row_bytes = compute_row_bytes(spec, memory_size)
        check_size("batch of environments", "gym.copies", env_count, _MIN_ROWS_PER_ENV * row_bytes, device)
        capacity = max(choose_replay_capacity(self.settings.capacity, row_bytes, device), _MIN_ROWS_PER_ENV * env_count)
        self.storage = TensorStorage(spec, memory_size, capacity, ring=True, device=device, env_count=env_count)

    def sample_starts(self, count: int, rng: np.random.Generator) -> Array:
        """Return the storage indices of the first rows of `count` windows, or none if there is no valid window."""
        return batches.sample_indices(self.storage, count, self.settings.window, rng)

    def gather(self, starts: Array, progress: float) -> dict[str, Array]:
        """Return the arrays of a `Batch`, with `len(starts) * window` rows. `progress` runs from 0 to 1."""
        settings = self.settings
        return batches.gather_transitions(self.storage, starts, settings.window, settings.n_step, settings.gamma)

    def update_priorities(self, starts: Array, errors: Array, is_valid: Array) -> None:
        """Receive each row's absolute error. `is_valid` is false for rows that pad a window."""

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"requested_capacity": self.settings.capacity}  # a ring grows to hold four adds

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved = state["storage"]
        if saved["added_count"] <= min(saved["capacity"], self.storage.capacity):
            saved = saved | {"capacity": self.storage.capacity}
        elif self.settings.capacity not in (None, saved["capacity"], state.get("requested_capacity")):
            raise UsageError(
                f"The saved replay has a capacity of {saved['capacity']}, which cannot change once it is full."
            )
        if not getattr(self.settings, "greedy_n_step", False):  # or new rows would count as exploratory
            saved = saved | {"columns": {name: x for name, x in saved["columns"].items() if name != "is_greedy"}}
        super().load_state_dict({"storage": saved})


@replay_buffers.register("prioritized")
class PrioritizedReplayBuffer(ReplayBuffer):
    """Samples by priority, and multiplies `weight` by the importance weights."""

    uses_errors = True

    def __init__(self, spec: Spec, memory_size: int, settings: OffPolicySettings) -> None:
        super().__init__(spec, memory_size, settings)
        self.sampler = PrioritizedSampler(self.storage, settings.window, settings.prioritized or PrioritizedSettings())

    def move_to_device(self, device: torch.device, env_count: int) -> None:
        super().move_to_device(device, env_count)
        self.sampler = PrioritizedSampler(self.storage, self.sampler.window, self.sampler.settings)

    def sample_starts(self, count: int, rng: np.random.Generator) -> Array:
        return self.sampler.sample_starts(count, rng)

    def gather(self, starts: Array, progress: float) -> dict[str, Array]:
        arrays = super().gather(starts, progress)
        arrays["weight"] *= self.sampler.compute_importance_weights(starts, progress)
        return arrays

    def update_priorities(self, starts: Array, errors: Array, is_valid: Array) -> None:
        self.sampler.update_priorities(starts, errors, is_valid)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"sampler": self.sampler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if "sampler" in state:  # absent if prioritization is turned on in a resume
            self.sampler.load_state_dict(state["sampler"])


def create_replay_buffer(spec: Spec, memory_size: int, settings: OffPolicySettings) -> ReplayBuffer:
    name = settings.replay_buffer or ("prioritized" if settings.prioritized else "uniform")
    return replay_buffers[name](spec, memory_size, settings)
