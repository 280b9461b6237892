"""Sensors that are computed from an observation, as configured in `gym.sensors`."""

from __future__ import annotations

from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from unigym.core.errors import UsageError, suggest_name
from unigym.core.types import Sensor

_AXIS_COUNTS = {"vector": 1, "entities": 2, "image": 3}


class SensorTransform:
    """`leaves` maps each observation leaf's name to its path and space. See `SensorSettings` for the rest."""

    def __init__(
        self,
        name: str,
        leaves: dict[str, Any],
        kind: Any = "vector",
        source: str | None = None,
        shape: list[int] | None = None,
        own: str | None = None,
        position: list[int] | None = None,
        size: int | None = None,
        columns: list[int] | None = None,
        one_hot: list[int] | None = None,
    ) -> None:
        keys = list(filter(None, (source or name, own)))
        for key in keys:
            if key not in leaves:
                raise UsageError(f"gym.sensors.{name}: the observation has no {key!r}. {suggest_name(key, leaves)}")
        self.inputs = {key: leaves[key] for key in keys}
        source_shape = leaves[keys[0]][1].shape
        self.kind, self.shape, self.position, self.size = kind, shape or source_shape or (1,), position or [], size
        self.columns, self.one_hot = columns, one_hot
        try:
            output = self.transform_batch(*(np.ones((1, *space.shape)) for _, space in self.inputs.values()))[0]
            if output.ndim != _AXIS_COUNTS[kind]:
                raise ValueError(f"kind={kind} requires {_AXIS_COUNTS[kind]} axes")
        except (IndexError, TypeError, ValueError) as error:
            raise UsageError(f"gym.sensors.{name} is invalid for a source of shape {source_shape}: {error}.") from None
        self.sensor = Sensor(name, kind, output.shape)
        self._is_reshape = not (own or size or columns or one_hot)

    def __call__(self, observation: Any) -> np.ndarray:
        """The result may share the memory of `observation`."""
        inputs = [np.asarray(reduce(getitem, path, observation)) for path, _ in self.inputs.values()]
        if self._is_reshape:
            return inputs[0].reshape(self.sensor.shape).astype(np.float32, copy=False)
        return self.transform_batch(*(values[None] for values in inputs))[0]

    def transform_batch(self, batch: np.ndarray, agent_ids: np.ndarray | None = None) -> np.ndarray:
        """Return float32 (agents, *sensor.shape). The arguments are the `source` and `own` leaves of all agents."""
        count = len(batch)
        batch = batch.reshape(count, *self.shape)
        if agent_ids is not None:
            is_self = batch[:, :, 0] == agent_ids.reshape(count, 1)
            self_rows = batch[np.arange(count), is_self.argmax(1)] * is_self.any(1, keepdims=True).astype(np.float32)
            batch = self._select_neighbors(batch, is_self, self_rows) if self.kind == "entities" else self_rows
        elif self.size and self.kind == "image":
            top, left = (max(length - self.size, 0) // 2 for length in batch.shape[1:3])
            batch = batch[:, top : top + self.size, left : left + self.size]
        else:
            batch = batch[:, : self.size]
        batch = batch[..., None] if self.kind == "image" and batch.ndim == 3 else batch
        batch = batch[..., self.columns] if self.columns else batch
        if self.one_hot:
            batch = np.stack([batch == value for value in self.one_hot], -1).reshape(*batch.shape[:-1], -1)
        return (batch.reshape(count, -1) if self.kind == "vector" else batch).astype(np.float32, order="C")

    def _select_neighbors(self, entities: np.ndarray, is_self: np.ndarray, self_rows: np.ndarray) -> np.ndarray:
        used_count = np.flatnonzero(np.any(entities.any(0), 1)).max(initial=0) + 1  # most trailing rows are padding
        entities = entities[:, : max(used_count, self.size or entities.shape[1])]
        is_present = entities.any(2) & ~is_self[:, : entities.shape[1]]
        offsets: list[Any] = [entities[:, :, column] - self_rows[:, column, None] for column in self.position]
        distances = sum(map(abs, offsets))
        nearest = np.where(is_present, distances, np.inf).argsort(1, kind="stable")[:, : self.size]
        indices = np.arange(len(entities))[:, None], nearest
        neighbors = entities[indices].astype(np.float32)
        neighbors[:, :, self.position] -= self_rows[:, None, self.position]
        return neighbors * is_present[indices][:, :, None]
