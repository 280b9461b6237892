"""The interface for writing transitions, and the base class of buffers."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch

from unigym.buffers.storage import LinkedStorage
from unigym.buffers.tensor_storage import Segment, TensorStorage
from unigym.core.settings import ModelSettings
from unigym.core.types import Rows


class TransitionWriter(Protocol):
    """Implemented by buffers, by a rollout worker's `ChunkWriter`, and by team members."""

    def add(self, rows: Rows, memory: np.ndarray | None, *, ended: bool) -> None:
        """Append observations and rewards. `memory`, of shape (rows, size), is the recurrent state before them."""

    def write_actions(self, rows: Rows, outputs: Mapping[str, np.ndarray]) -> None:
        """Write the policy's `outputs` for `rows`, which are those of the last `add` call."""


class Buffer:
    """Writes one behavior's rows to a storage, with the rewards scaled for learning."""

    def __init__(self, storage: LinkedStorage, settings: ModelSettings) -> None:
        self.storage, self._scale_rewards = storage, settings.scale_rewards

    def add(self, rows: Rows, memory: np.ndarray | None, *, ended: bool) -> None:
        if (reward := self._scale_rewards(rows.reward)) is not rows.reward:
            rows = rows._replace(reward=reward)
        self.storage.add(rows, memory, ended=ended)

    def write_actions(self, rows: Rows, outputs: Mapping[str, np.ndarray]) -> None:
        self.storage.write_actions(outputs)

    def move_to_device(self, device: torch.device, env_count: int) -> None:
        """Replace the empty storage by a `TensorStorage`, or raise `UsageError` if that does not fit."""
        raise NotImplementedError

    def append_segment(self, segment: Segment) -> None:
        assert isinstance(self.storage, TensorStorage)
        steps = segment.steps._replace(reward=self._scale_rewards(segment.steps.reward))
        self.storage.append_segment(segment._replace(steps=steps))

    def state_dict(self) -> dict[str, Any]:
        return {"storage": self.storage.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.storage.load_state_dict(state["storage"])
