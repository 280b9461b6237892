"""Demonstrations in a `LinkedStorage`, so that batches are gathered from them as from any buffer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unigym.buffers.batches import gather_observations, is_valid_start
from unigym.buffers.storage import LinkedStorage, compute_row_bytes
from unigym.core.batch import EncoderInput
from unigym.core.recordings import Recording
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec

_ENCODER_BATCH_BYTES = 2**24


class Demonstrations:
    """One behavior's demonstrations, from a `recording` that is already converted to `spec`.

    Attributes:
        transition_indices: The rows that have an action and a successor.
        window_starts: The first row of each window of `memory.window` decisions.
        episode_starts: The first row of each complete episode.
        lengths: The decisions in each complete episode.
        returns: The unscaled return of each complete episode.
    """

    def __init__(self, recording: Recording, spec: Spec, settings: ModelSettings) -> None:
        rows, self.source = recording.rows, recording.source
        memory_size, self.window = (settings.memory.size, settings.memory.window) if settings.memory else (0, 1)
        indices, first_indices = np.arange(rows.size), np.flatnonzero(rows.first)
        row_counts = np.diff(first_indices, append=rows.size)
        storage = self.storage = LinkedStorage(spec, memory_size, rows.size, ring=True)  # a ring rebuilds frame stacks
        storage.added_count = rows.size
        for column, array in zip(storage.obs, rows.obs):
            column[:-1] = array
        storage.continuous[:-1], storage.discrete[:-1] = recording.actions.continuous, recording.actions.discrete
        storage.mask[:-1], storage.terminal[:-1] = rows.mask, rows.terminal
        storage.reward[:-1] = settings.scale_rewards(rows.reward)
        storage.next_indices[:-1] = np.where(recording.has_action, indices + 1, -1)
        storage.previous_indices[:-1] = np.where(rows.first, -1, indices - 1)
        storage.age[:-1] = indices - first_indices.repeat(row_counts)
        self.transition_indices = indices[recording.has_action]
        self.window_starts = indices[is_valid_start(storage, indices, self.window)]

        is_complete = recording.is_episode_end[first_indices + row_counts - 1] & (row_counts > 1)
        self.episode_starts, self.lengths = first_indices[is_complete], row_counts[is_complete] - 1
        self.returns = np.add.reduceat(rows.reward * ~rows.first, first_indices, dtype=np.float64)[is_complete]

    def sample_starts(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the first rows of `count` uniformly sampled windows."""
        return self.window_starts[rng.integers(len(self.window_starts), size=count)]

    @torch.no_grad()
    def propagate_memory(self, step: Callable[[EncoderInput], tuple[Tensor, Tensor]], device: torch.device) -> None:
        """Set each window's initial recurrent state, which recordings lack, by unrolling `step` over the previous one.

        Each call propagates the state at least one window further into the episode.
        """
        storage = self.storage
        later_starts = self.window_starts[storage.age[self.window_starts] > 0]
        total_bytes = len(later_starts) * compute_row_bytes(storage.spec, storage.memory_size)
        for starts in np.array_split(later_starts, total_bytes // _ENCODER_BATCH_BYTES + 1):
            memory = torch.as_tensor(storage.memory[starts - self.window], device=device)
            for offset in range(self.window, 0, -1) if len(starts) else ():
                obs = gather_observations(storage, starts - offset).values()
                _, memory = step(EncoderInput(tuple(torch.as_tensor(array, device=device) for array in obs), memory))
            storage.memory[starts] = memory.cpu().numpy()

    def state_dict(self) -> dict[str, Any]:
        """Return only the recurrent states, since a resume reads the rows from their source again."""
        return {"memory": self.storage.memory[self.window_starts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if len(state["memory"]) == len(self.window_starts):
            self.storage.memory[self.window_starts] = np.asarray(state["memory"])
