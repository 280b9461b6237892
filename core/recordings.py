"""Recorded episodes in one format, whether they come from a `.demo` file, a Minari dataset or a run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unigym.core.errors import UsageError
from unigym.core.types import Actions, Rows, Sensor, Spec


class Recording(NamedTuple):
    """One behavior's episodes, concatenated. A row has an observation, the reward before it and the action after it.

    Attributes:
        source: The file or run, for error messages.
        actions: One per row. The last row of an episode has no action, so its values are arbitrary.
        is_episode_end: bool (rows,). True on the last row of an episode that terminated or was truncated.
        spaces: The behavior's entry in `Environment.spaces`.
    """

    source: str
    behavior: str
    spec: Spec
    rows: Rows
    actions: Actions
    is_episode_end: np.ndarray
    spaces: Any = None

    @property
    def has_action(self) -> np.ndarray:
        return np.append(~self.rows.first[1:], False)

    def convert_to(self, spec: Spec) -> "Recording":
        """Convert to the order, dtypes and action bounds of the unstacked `spec`. Invalid data raises `UsageError`."""
        expected = unstack_spec(spec)
        names, order = ([sensor.name for sensor in sensors] for sensors in (self.spec.sensors, spec.sensors))
        if names != order and sorted(names) == sorted(order) == sorted(set(order)):
            sensors, obs = zip(*((self.spec.sensors[index], self.rows.obs[index]) for index in map(names.index, order)))
            reordered = self._replace(spec=replace(self.spec, sensors=sensors), rows=self.rows._replace(obs=obs))
            return reordered.convert_to(spec)
        if self.spec.action_names and spec.action_names and self.spec.action_names != spec.action_names:
            return self._reorder_actions(spec.action_names, spec.continuous).convert_to(spec)
        if _get_shapes(self.spec) != _get_shapes(expected):
            raise UsageError(f"{self.source} has the spec [{self.spec}], which does not fit [{expected}].")
        continuous, discrete = (array * self.has_action[:, None] for array in self.actions)
        names = [*(f"observation {sensor.name!r}" for sensor in self.spec.sensors), "reward", "action"]
        for name, array in zip(names, (*self.rows.obs, self.rows.reward, continuous)):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise UsageError(f"{self.source}: the {name} is NaN or infinite at some step.")
        if ((discrete < 0) | (discrete >= spec.branches)).any():
            raise UsageError(f"{self.source} holds an action outside the branches {list(spec.branches)}.")

        # Human demonstrators can ignore the mask, so unmask each demonstrated action.
        mask, indices = self.rows.mask.copy(), np.flatnonzero(self.has_action)
        mask[indices[:, None], discrete[indices] + np.cumsum([0, *spec.branches])[:-1]] = True
        rows = self.rows._replace(obs=tuple(map(_convert_dtype, self.rows.obs, expected.sensors)), mask=mask)
        actions = Actions(_rescale_actions(continuous, self.spec, spec), discrete)
        return self._replace(spec=expected, rows=rows, actions=actions)

    def _reorder_actions(self, names: tuple[str, ...], continuous_count: int) -> "Recording":
        """Return this recording with the columns of its actions and masks in the order of `names`."""
        spec, recorded = self.spec, self.spec.action_names
        if {*recorded} != {*names} or {*recorded[: spec.continuous]} != {*names[:continuous_count]}:
            raise UsageError(f"{self.source} holds the actions {list(recorded)}, but the model has {list(names)}.")
        order = np.array([recorded.index(name) for name in names])
        continuous, discrete = order[: spec.continuous], order[spec.continuous :] - spec.continuous
        masks = np.split(self.rows.mask, np.cumsum(spec.branches, dtype=int), 1)  # the last part is empty
        rows = self.rows._replace(mask=np.hstack([masks[index] for index in (*discrete, -1)]))
        branches = tuple(spec.branches[index] for index in discrete)
        bounds = tuple(spec.bounds[index] for index in continuous)
        spec = replace(spec, branches=branches, bounds=bounds, action_names=names)
        actions = Actions(self.actions.continuous[:, continuous], self.actions.discrete[:, discrete])
        return self._replace(spec=spec, rows=rows, actions=actions)

    @staticmethod
    def concatenate(parts: Sequence["Recording"]) -> "Recording":
        actions = Actions(*map(np.concatenate, zip(*(part.actions for part in parts))))
        ended = np.concatenate([part.is_episode_end for part in parts])
        return parts[0]._replace(
            rows=Rows.concatenate(*(part.rows for part in parts)), actions=actions, is_episode_end=ended
        )


def build_episode_rows(obs: Sequence[np.ndarray], rewards: Any, terminal: bool, mask: np.ndarray) -> Rows:
    """Return the rows of one episode of T steps. `rewards` has length T; `mask` and each of `obs` have T + 1 rows."""
    steps = np.arange(len(rewards) + 1)
    reward = np.append(0, rewards).astype(np.float32)
    return Rows(0 * steps, tuple(obs), reward, steps == 0, (steps == len(rewards)) & terminal, mask)


def unstack_spec(spec: Spec) -> Spec:
    """Return `spec` without frame stacking, which is how episodes are recorded."""
    sensors = (
        replace(sensor, shape=(*sensor.shape[:-1], sensor.shape[-1] // sensor.frames), frames=1)
        for sensor in spec.sensors
    )
    return replace(spec, sensors=tuple(sensors))


def _get_shapes(spec: Spec) -> tuple[Any, ...]:
    return [sensor.shape for sensor in spec.sensors], spec.continuous, spec.branches


def _convert_dtype(array: np.ndarray, sensor: Sensor) -> np.ndarray:
    if array.dtype == sensor.dtype:
        return array
    return (array * 255 + 0.5).clip(0, 255).astype(np.uint8) if sensor.dtype == "uint8" else array / np.float32(255)


def _rescale_actions(continuous: np.ndarray, recorded: Spec, target: Spec) -> np.ndarray:
    """Renormalize actions from the bounds of `recorded` to those of `target`, clipping them to the latter."""
    (low, high), (new_low, new_high) = (np.transpose(spec.bounds or [(-1, 1)]) for spec in (recorded, target))
    native = low + (continuous + 1) / 2 * (high - low)
    new_range = np.where(new_high > new_low, new_high - new_low, np.inf)
    return ((2 * native - new_low - new_high) / new_range).clip(-1, 1).astype(np.float32)
