"""Grid memory: each agent's egocentric views are accumulated in a map, of which it observes a larger crop."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from math import prod
from typing import Any

import numpy as np

from unigym.core.environment import Environment, Interface
from unigym.core.errors import UsageError, suggest_name
from unigym.core.types import Rows, Spec, Step, grow_for_slots
from unigym.wrappers.base import Wrapper

_VISIT_RATE = 0.25  # the fraction by which a visit moves a cell's visit channel toward 1


def _get_windows(maps: np.ndarray, size: int) -> np.ndarray:
    """Return a writable sliding-window view with the axes (slot, top, left, row, column, channel)."""
    slot_count, width, _, channel_count = maps.shape
    shape = slot_count, width - size + 1, width - size + 1, size, size, channel_count
    return np.ndarray(shape, maps.dtype, maps, strides=maps.strides[:3] + maps.strides[1:])


def _get_center(crop: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return a view of the center of `crop` with the height and width of `image`."""
    start = (crop.shape[1] - image.shape[1]) // 2
    return crop[:, start : start + image.shape[1], start : start + image.shape[1]]


@dataclass(frozen=True)
class GridTransform:
    """Replaces the sensor `view` by a crop of the map, and removes `position` and `overlays`.

    The crop's channels are: the view's, explored, visits, the overlays', and the goal. The fields are those of
    `GridMemorySettings`, and checkpoints store them in this order.
    """

    view: str
    position: str
    goal: str | None
    overlays: list[str]
    radius: int
    reach: int

    @property
    def crop_size(self) -> int:
        return 2 * self.radius + 1

    def transform_spec(self, spec: Spec) -> Spec:
        sensors, size = {sensor.name: sensor for sensor in spec.sensors}, self.crop_size
        image_names, position_names = [self.view, *self.overlays], list(filter(None, [self.position, self.goal]))
        for name in (*image_names, *position_names):
            if name not in sensors:
                raise UsageError(f"gym.grid_memory: there is no sensor {name!r}. {suggest_name(name, sensors)}")
            shape = sensors[name].shape
            if name in position_names and prod(shape) != 2:
                raise UsageError(f"gym.grid_memory: {name!r} must be (row, column), but has shape {shape}.")
            if name in image_names and not (len(shape) == 3 and shape[0] == shape[1] <= size and shape[0] % 2):
                raise UsageError(
                    f"gym.grid_memory: {name!r} has shape {shape}, but must be a square image with an odd size of at "
                    f"most {size}. To convert a matrix, set kind=image in gym.sensors."
                )
        channel_count = sum(sensors[name].shape[2] for name in image_names) + 2 + bool(self.goal)
        sensors[self.view] = replace(sensors[self.view], shape=(size, size, channel_count), dtype="float32")
        return replace(spec, sensors=self._select_outputs(sensors))

    def transform_rows(
        self, spec: Spec, rows: Rows, state: dict[str, np.ndarray], key_prefix: str = "", *, should_write: bool = True
    ) -> Rows:
        """Return `rows` with transformed observations.

        Args:
            spec: The spec of `rows`, before the transform.
            state: Holds the per-slot maps under keys that start with `key_prefix`. Initially empty; updated in place.
            should_write: False if the maps already include these observations.
        """
        obs = {sensor.name: array for sensor, array in zip(spec.sensors, rows.obs)}
        view, *overlays = (
            obs[name] / np.float32(255) if obs[name].dtype == np.uint8 else obs[name]
            for name in (self.view, *self.overlays)
        )
        channel_ends = np.cumsum([view.shape[3] + 2, *(overlay.shape[3] for overlay in overlays)]).tolist()
        # The maps have empty channels for the overlays and the goal, so that a crop is a single block copy.
        positions, channel_count = obs[self.position].astype(np.int64), channel_ends[-1] + bool(self.goal)
        maps, corners = self._align_maps(rows, positions, channel_count, state, key_prefix)
        explored_channel, visit_channel = channel_ends[0] - 2, channel_ends[0] - 1
        crop, radius = _get_windows(maps, self.crop_size)[rows.slot, *corners.T], self.radius
        if should_write:
            center = _get_center(crop, view)
            center[..., :explored_channel], center[..., explored_channel] = view, 1
            crop[:, radius, radius, visit_channel] += _VISIT_RATE * (1 - crop[:, radius, radius, visit_channel])
            view_corners = corners + radius - view.shape[1] // 2
            _get_windows(maps, view.shape[1])[rows.slot, *view_corners.T] = center
        for overlay, start, end in zip(overlays, channel_ends, channel_ends[1:]):
            _get_center(crop, overlay)[..., start:end] = overlay
        if self.goal:
            obs[self.goal] = obs[self.goal] - obs[self.position]
            row, column = obs[self.goal].astype(np.int64).clip(-radius, radius).T + radius
            crop[np.arange(rows.size), row, column, -1] = 1
        return rows._replace(obs=self._select_outputs(obs | {self.view: crop}))

    def _select_outputs(self, values: dict[str, Any]) -> tuple[Any, ...]:
        return tuple([value for name, value in values.items() if name != self.position and name not in self.overlays])

    def _align_maps(
        self, rows: Rows, positions: np.ndarray, channel_count: int, state: dict[str, np.ndarray], key_prefix: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Clear or recenter maps as needed. Return all maps, and the top-left corner of each row's crop."""
        width, keys = 2 * self.reach + self.crop_size, (f"{key_prefix} maps", f"{key_prefix} centers")
        if keys[0] not in state:
            state.update(zip(keys, (np.zeros((1, width, width, channel_count), np.float32), np.zeros((1, 2), int))))
        maps, centers = (grow_for_slots(state[key], rows.slot) for key in keys)
        state.update(zip(keys, (maps, centers)))
        maps[rows.slot[rows.first]], centers[rows.slot[rows.first]] = 0, positions[rows.first]
        offsets = positions - centers[rows.slot]
        for row in np.flatnonzero(np.abs(offsets).max(1) > self.reach):
            slot, shift = rows.slot[row], offsets[row].clip(-width, width)
            source, target = (
                tuple(slice(max(delta, 0), width + min(delta, 0)) for delta in deltas) for deltas in (shift, -shift)
            )
            overlap = maps[slot][source].copy()
            maps[slot] = 0
            maps[slot][target], centers[slot], offsets[row] = overlap, positions[row], 0
        return maps, offsets + self.reach


class GridMemory(Wrapper):
    """Applies `GridTransform(**kwargs)` to every behavior."""

    def __init__(self, env: Environment, **kwargs: Any) -> None:
        super().__init__(env)
        self.transform = GridTransform(**kwargs)
        self._extend_spaces()

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        super().match_interfaces(interfaces)
        self._extend_spaces()

    def get_interfaces(self) -> dict[str, Interface]:
        return {name: inner | {"spaces": self.spaces.get(name)} for name, inner in self.env.get_interfaces().items()}

    def transform_spec(self, spec: Spec) -> Spec:
        return self.transform.transform_spec(spec)

    def transform_step(self, behavior: str, step: Step) -> Step:
        return Step(*(self._transform_rows(behavior, rows, should_write=True) if rows.size else rows for rows in step))

    def transform_restored_step(self, behavior: str, step: Step) -> Step:
        return Step(step.ended, self._transform_rows(behavior, step.deciding, should_write=False))

    def _transform_rows(self, behavior: str, rows: Rows, *, should_write: bool) -> Rows:
        spec = self.env.specs[behavior]
        return self.transform.transform_rows(spec, rows, self.slot_states, behavior, should_write=should_write)

    def _extend_spaces(self) -> None:
        """Append the transform's fields to each behavior's spaces, so that a loaded `Policy` can rebuild it."""
        fields = list(astuple(self.transform))
        self.spaces = {behavior: [*description, fields] for behavior, description in self.env.spaces.items()}
