"""The buffer of on-policy algorithms."""

import sys
from typing import Any

import torch

from unigym.buffers.base import Buffer
from unigym.buffers.capacity import check_size
from unigym.buffers.storage import LinkedStorage, compute_row_bytes
from unigym.buffers.tensor_storage import TensorStorage
from unigym.core.batch import ACTION_LOG_PROBS
from unigym.core.settings import OnPolicySettings
from unigym.core.types import Spec

_DEVICE_COPY_COUNT = 6  # a segment's observations and final observations, each also stacked, and two storages


class RolloutBuffer(Buffer):
    """Grows until it holds a rollout, which `pop_rollout` then removes.

    Attributes:
        log_prob_columns: The storage columns that hold the behavior policy's log-probabilities.
    """

    def __init__(self, spec: Spec, memory_size: int, settings: OnPolicySettings) -> None:
        super().__init__(LinkedStorage(spec, memory_size, 2 * min(settings.rollout, 2**14), ring=False), settings)
        self.settings = settings
        self.log_prob_columns = ["log_prob"]
        if settings.stores_action_log_probs:
            self.log_prob_columns += ACTION_LOG_PROBS
            for name, size in zip(ACTION_LOG_PROBS, (spec.continuous, len(spec.branches))):
                self.storage.get_or_add_column(name, (size,))
        # A trajectory is learned from once it ends or has this many steps.
        self._trajectory_length = (settings.horizon or sys.maxsize) if settings.whole_trajectories else 1
        self._has_whole_windows = True  # false in runs that were started with format 1

    @property
    def min_horizon(self) -> int:
        """The decisions per agent that a rollout must hold, so that it does not truncate `memory.window`."""
        is_window_bound = self._has_whole_windows and self._trajectory_length == 1
        return max(self.settings.min_horizon, self.settings.window if is_window_bound else 1)

    @property
    def min_transition_count(self) -> int:
        return max(self.settings.rollout, self.min_horizon * self.storage.max_agent_count)

    def move_to_device(self, device: torch.device, env_count: int) -> None:
        spec, memory_size = self.storage.spec, self.storage.memory_size
        row_bytes = _DEVICE_COPY_COUNT * compute_row_bytes(spec, memory_size)
        check_size("rollout", "rollout", self.settings.rollout, row_bytes, device)
        check_size("batch of environments", "gym.copies", env_count, self.min_horizon * row_bytes, device)
        columns = self.storage.columns
        self.storage = TensorStorage(spec, memory_size, env_count, ring=False, device=device, env_count=env_count)
        for name in self.log_prob_columns:
            self.storage.get_or_add_column(name, columns[name].shape[1:])

    def is_full(self) -> bool:
        storage, size = self.storage, self.settings.rollout
        if storage.transition_count < size or storage.transition_count < self.min_transition_count:
            return False
        return storage.transition_count - storage.count_unfinished_transitions(self._trajectory_length) >= size

    def pop_rollout(self) -> LinkedStorage:
        """Return the collected rollout. Open episodes continue in a new storage."""
        rollout, self.storage = self.storage, self.storage.create_successor(self._trajectory_length)
        return rollout

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"has_whole_windows": self._has_whole_windows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._has_whole_windows = state["has_whole_windows"]
        if not self.storage.columns.keys() >= {*self.log_prob_columns}:
            self.storage.clear_links()  # the rows were collected with per_action_loss=false
