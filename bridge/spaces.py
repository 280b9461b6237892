"""A behavior's Gymnasium spaces, and conversion between their elements and arrays."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from gymnasium import spaces

from unigym.core.errors import UsageError
from unigym.core.types import Actions, Sensor, Spec


class BehaviorSpaces:
    """Several sensors, or both kinds of action, make a `Dict` space. Sensors of size 0 are omitted."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._sensor_indices: dict[str, int] = {}
        for index, sensor in enumerate(spec.sensors):
            if 0 not in sensor.shape:
                is_repeated = sensor.name in self._sensor_indices
                self._sensor_indices[f"{sensor.name}_{index}" if is_repeated else sensor.name] = index
        self._branch_slices = [slice(*bounds) for bounds in pairwise(accumulate(spec.branches, initial=0))]
        self._is_hybrid = bool(spec.continuous and spec.branches)

    def create_observation_space(self) -> spaces.Space[Any]:
        boxes = [(name, _create_box(self.spec.sensors[index])) for name, index in self._sensor_indices.items()]
        return boxes[0][1] if len(boxes) == 1 else spaces.Dict(boxes)

    def create_action_space(self) -> spaces.Space[Any]:
        branches, parts = self.spec.branches, list[tuple[str, spaces.Space[Any]]]()
        if self.spec.continuous:
            parts.append(("continuous", spaces.Box(-1, 1, (self.spec.continuous,), np.float32)))
        if branches:
            discrete = spaces.MultiDiscrete(list(branches)) if len(branches) > 1 else spaces.Discrete(branches[0])
            parts.append(("discrete", discrete))
        return spaces.Dict(parts) if self._is_hybrid else parts[0][1]

    def copy_observation(self, obs: Sequence[np.ndarray], rows: int | slice) -> Any:
        """Return one agent's observation, or with a slice a batch."""
        arrays = {name: obs[index][rows].copy() for name, index in self._sensor_indices.items()}
        return next(iter(arrays.values())) if len(arrays) == 1 else arrays

    def build_mask_info(self, mask: np.ndarray) -> dict[str, Any]:
        """Return one agent's `action_mask` in the form that `action_space.sample` takes, if it has branches."""
        if not (parts := tuple(mask[branch].astype(np.int8) for branch in self._branch_slices)):
            return {}
        discrete = parts if len(parts) > 1 else parts[0]
        return {"action_mask": {"continuous": None, "discrete": discrete} if self._is_hybrid else discrete}

    def create_default_actions(self, mask: np.ndarray) -> Actions:
        """Return zeros, and the first allowed action of each branch, for each row of `mask`."""
        discrete = np.zeros((len(mask), len(self._branch_slices)), np.int64)
        for column, branch in enumerate(self._branch_slices):
            discrete[:, column] = mask[:, branch].argmax(1)
        return Actions(np.zeros((len(mask), self.spec.continuous), np.float32), discrete)

    def convert_actions(self, actions: Any, row_count: int) -> Actions:
        """Validate a batch of `row_count` actions, or a single one."""
        spec = self.spec
        if not self._is_hybrid:
            actions = {"continuous" if spec.continuous else "discrete": actions}
        elif not (isinstance(actions, Mapping) and actions.keys() == {"continuous", "discrete"}):
            raise UsageError("An action of this behavior is a dict with the keys 'continuous' and 'discrete'.")
        continuous = _convert_to_matrix(actions.get("continuous", ()), row_count, spec.continuous, "continuous")
        discrete = _convert_to_matrix(actions.get("discrete", ()), row_count, len(spec.branches), "discrete")
        if spec.branches and (is_invalid := (discrete < 0) | (discrete >= spec.branches) | (discrete % 1 != 0)).any():
            raise UsageError(
                f"The discrete action {discrete[is_invalid][0]:g} is not an index into its branch. "
                f"The branch sizes are {list(spec.branches)}."
            )
        return Actions(continuous, discrete.astype(np.int64))


def _create_box(sensor: Sensor) -> spaces.Box:
    if sensor.dtype == "uint8":
        return spaces.Box(0, 255, sensor.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, sensor.shape, np.float32)


def _convert_to_matrix(values: Any, row_count: int, column_count: int, kind: str) -> np.ndarray:
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise UsageError(f"Cannot convert the {kind} actions to an array: {error}") from None
    shape = (row_count, column_count)
    if column_count and array.squeeze().shape != tuple(size for size in shape if size != 1):
        expected = shape if row_count > 1 else shape[1:]
        raise UsageError(f"Expected {kind} actions of shape {expected}, got {array.shape}.")
    if not np.isfinite(array).all():
        raise UsageError(f"The {kind} actions contain NaN or infinity.")
    return array.reshape(shape)
