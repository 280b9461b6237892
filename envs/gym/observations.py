"""Conversion of Gymnasium observations to sensor arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from unigym.core.errors import UnigymError, UsageError
from unigym.core.types import Sensor, Spec
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.sensor_transform import SensorTransform
from unigym.envs.gym.spaces import (
    check_keys,
    describe_space,
    get_space_kind,
    get_space_start,
    iterate_leaves,
    rebuild_space,
    reorder_keys,
)

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings

    Converter = Callable[[Any], Any]
_MIN_IMAGE_SIZE = 16  # a 2-D or 4-D observation with a shorter side is flattened to a vector
_MAX_TABLE_ELEMENTS = 4096
_MAX_GRID_SIDE = 19  # a larger array with the bounds 0 and 255 holds pixels
_MAX_CATEGORIES = 16
_PIXEL_CHECK_COUNT = 200  # initial observations whose pixel values are validated. Shapes are always validated


def _flatten_value(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return `value` as a vector. It must be flat already, or have `shape` apart from axes of length 1."""
    array = np.asarray(value)
    if array.shape != shape:
        actual, expected = ([size for size in sizes if size != 1] for sizes in (array.shape, shape))
        if actual != expected and actual != [np.prod(shape)]:
            raise ValueError(f"expected shape {shape}, got {array.shape}")
    return array.ravel()


class OneHotConverter:
    """An out-of-range value is encoded as all zeros."""

    def __init__(self, space: Any) -> None:
        sizes = np.ravel(space.n if get_space_kind(space) == "Discrete" else space.nvec)
        self.low = get_space_start(space).ravel()
        self.high = self.low + sizes - 1
        self.shape = tuple(space.shape)
        self.source_indices = np.repeat(np.arange(len(sizes)), sizes)
        self.values = np.concatenate([low + np.arange(size) for size, low in zip(sizes, self.low)])

    def __call__(self, value: Any) -> np.ndarray:
        return _flatten_value(value, self.shape)[self.source_indices] == self.values

    def check_range(self, value: Any, one_hot: np.ndarray) -> None:
        if np.count_nonzero(one_hot) < len(self.low):
            raise ValueError(f"expected a value from {self.low.squeeze()} to {self.high.squeeze()}, got {value}")


class ImageConverter:
    """Moves the channels last, and scales floats with the bound 255 to [0, 1]."""

    def __init__(self, space: Any) -> None:
        shape = space.shape
        first, middle, last = shape[-3:] if len(shape) > 2 else (*shape, 1)
        # The channel axis is the outer axis that is not a side of a square, or else the smaller one.
        is_channels_first = len(shape) > 2 and first != middle and (middle == last or first < last)
        spatial_axes = [len(shape) + axis for axis in ((-2, -1) if is_channels_first or len(shape) == 2 else (-3, -2))]
        axes = spatial_axes + [axis for axis in range(len(shape)) if axis not in spatial_axes]
        self.batch_axes = [0, *(axis + 1 for axis in axes)]
        self.scale = 255 if space.dtype != np.uint8 and np.max(getattr(space, "high", 1)) == 255 else 1

    def __call__(self, value: Any) -> np.ndarray:
        return self.convert_batch(np.asarray(value)[None])[0]

    def convert_batch(self, values: np.ndarray) -> np.ndarray:
        images = values.transpose(self.batch_axes)
        images = images.reshape(*images.shape[:3], -1)
        return images if self.scale == 1 else images / self.scale


def _is_table(space: Any) -> bool:
    """Return whether the bounds of a float `Box` are not those of pixels or of a depth map."""
    if get_space_kind(space) != "Box" or space.dtype.kind != "f" or space.low.size > _MAX_TABLE_ELEMENTS:
        return False
    has_uniform_bounds = all(bound.min() == bound.max() for bound in (space.low, space.high))
    is_square = len(set(sorted(space.shape)[-2:])) == 1
    return bool(not has_uniform_bounds or np.isinf(space.low).any() or (np.isinf(space.high).any() and not is_square))


def _count_categories(space: Any) -> int:
    """Return the number of codes in a grid of integers, or 0. MiniGrid declares its few codes as 0 to 255."""
    if get_space_kind(space) != "Box" or space.dtype.kind not in "iu" or len(space.shape) < 2 or space.low.min() < 0:
        return 0
    if (count := int(space.high.max()) + 1) <= _MAX_CATEGORIES:
        return count if count > 2 else 0
    is_small_grid = max(space.shape) <= _MAX_GRID_SIDE and len(space.shape) == 3
    return _MAX_CATEGORIES if space.dtype == np.uint8 and is_small_grid else 0


def _build_sensor(name: str, space: Any) -> tuple[Sensor, Converter | None]:
    kind = get_space_kind(space)
    if kind in ("Discrete", "MultiDiscrete"):
        converter = OneHotConverter(space)
        return Sensor(name, "vector", converter.values.shape), converter
    if kind not in ("Box", "MultiBinary"):
        raise UsageError(
            f"The observation {name!r} is a {kind} space, which is not supported. Wrap the environment to return "
            "Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, or omit it from gym.sensors."
        )
    shape = space.shape
    is_image = sorted(shape)[-2] >= _MIN_IMAGE_SIZE if len(shape) in (2, 4) else len(shape) == 3
    category_count = _count_categories(space)
    if is_image:
        convert, dtype = ImageConverter(space), cast(Any, "uint8" if space.dtype == np.uint8 else "float32")
        sensor = Sensor(name, "image", convert(np.zeros(shape)).shape, dtype)
        return replace(sensor, is_table=_is_table(space), category_count=category_count), convert
    flatten = None if len(shape) == 1 else lambda value: _flatten_value(value, shape)
    return Sensor(name, "vector", (int(np.prod(shape)),), category_count=category_count), flatten


def check_pixels(value: np.ndarray) -> None:
    """Reject values that NumPy would silently truncate to uint8."""
    if abs(value * 1.0 - value.astype(np.uint8)).max() > min(value.max() / 10, 1):
        raise ValueError(f"expected integers from 0 to 255, got values from {value.min()} to {value.max()}")


class MaskUsage:
    """Whether an environment supplies action masks. Some do so only after `step`, or intermittently."""

    def __init__(self) -> None:
        self.missing_after: set[str] = set()  # "reset" and "step", if a decision without a mask has followed one
        self.is_required = False  # cleared when the first mask arrives

    def record_missing(self, event: str, key: str) -> None:
        if self.is_required:
            raise UsageError(
                f"The model was trained with action masks, but the environment supplies none after {event}(), so it "
                f"would take illegal actions. Supply {key!r} in the observation or info, or define action_masks."
            )
        self.missing_after.add(event)


class ObservationEncoder:
    """Writes the observations and action masks of one behavior to arrays.

    Args:
        space: The observation space.
        mask_key: The key of the action mask in a `Dict` observation or in `info`.
        sensor_settings: The value of `gym.sensors`, as dicts. By default each leaf of `space` is a sensor.

    Attributes:
        fields: Per sensor: its path in the observation, its `Sensor`, and its converter or None.
        description: The constructor's arguments as plain values, stored as `interface["spaces"]`.
    """

    def __init__(
        self,
        space: Any,
        action_decoder: ActionDecoder,
        mask_key: str = "action_mask",
        sensor_settings: dict[str, Any] | None = None,
    ) -> None:
        self.space, self.action_decoder = space, action_decoder
        self.mask_key, self.sensor_settings = mask_key, sensor_settings
        self.mask_usage = MaskUsage()
        self._remaining_pixel_checks = _PIXEL_CHECK_COUNT
        self._default_mask = np.ones((1, action_decoder.mask_size), bool)
        self.has_mask = bool(action_decoder.branches) and get_space_kind(space) == "Dict" and mask_key in space.spaces
        leaves = {
            ".".join(map(str, path)) or "observation": (path, leaf)
            for path, leaf in iterate_leaves(space)
            if not (self.has_mask and path[0] == mask_key and len(space.spaces) > 1)
        }
        self.fields: list[tuple[tuple[Any, ...], Sensor, Converter | None]] = []
        for name, kwargs in (sensor_settings or dict.fromkeys(leaves)).items():
            if name in leaves and not kwargs:
                self.fields.append((leaves[name][0], *_build_sensor(name, leaves[name][1])))
            else:
                transform = SensorTransform(name, leaves, **kwargs or {})
                self.fields.append(((), transform.sensor, transform))
        sensors = tuple(sensor for _, sensor, _ in self.fields)
        bounds, branches = tuple(action_decoder.bounds), tuple(action_decoder.branches)
        self.spec = Spec(sensors, len(bounds), branches, bounds, action_names=action_decoder.action_names)
        spaces = describe_space(space), describe_space(action_decoder.space)
        self.description: list[Any] = [*spaces, action_decoder.unbounded_limit, mask_key, sensor_settings]

    @classmethod
    def from_settings(cls, space: Any, action_space: Any, settings: GymSettings) -> ObservationEncoder:
        """`settings` must have been converted by `to_namespace`."""
        return cls(space, ActionDecoder(action_space, settings.unbounded_action), settings.mask, settings.sensors)

    @classmethod
    def from_description(cls, description: list[Any]) -> ObservationEncoder:
        """Rebuild the encoder that had `description`. Requires Gymnasium."""
        space, action_space, unbounded_limit, mask_key, sensor_settings = description[:5]
        action_decoder = ActionDecoder(rebuild_space(action_space), unbounded_limit)
        return cls(rebuild_space(space), action_decoder, mask_key, sensor_settings)

    def match_interface(self, interface: dict[str, Any]) -> ObservationEncoder:
        """Return an encoder with the key order and the mask requirement of a saved `interface`."""
        matched, saved, sensors = self, interface.get("spaces"), self.sensor_settings
        if saved and (saved[:5] != self.description or list(saved[4] or ()) != list(sensors or ())):
            saved_space, saved_action_space, _, saved_mask_key, saved_sensors = saved[:5]
            check_keys(self.description[1], saved_action_space, "action space")
            if not (sensors and saved_sensors):  # otherwise keys that no sensor reads may differ
                check_keys(self.description[0], saved_space, "observation space", (self.mask_key, saved_mask_key))
            elif sensors.keys() == saved_sensors.keys():
                sensors = {name: sensors[name] for name in saved_sensors}
            else:
                raise UsageError(f"gym.sensors has {sorted(sensors)}, but the model expects {sorted(saved_sensors)}.")
            decoder = self.action_decoder
            decoder = ActionDecoder(decoder.original_space, decoder.unbounded_limit, saved_action_space)
            matched = ObservationEncoder(reorder_keys(self.space, saved_space), decoder, self.mask_key, sensors)
            matched.mask_usage, matched._remaining_pixel_checks = self.mask_usage, self._remaining_pixel_checks
        if interface.get("uses_masks"):
            self.mask_usage.missing_after.update(interface.get("masks_missing_after", ()))
            self.mask_usage.is_required = True
        return matched

    def get_interface(self) -> dict[str, Any]:
        return {"masks_missing_after": sorted(self.mask_usage.missing_after)}

    def allocate_arrays(self, row_count: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
        """Return an uninitialized array per sensor, and an all-true mask (row_count, mask_size)."""
        obs = tuple([np.empty((row_count, *sensor.shape), sensor.dtype) for _, sensor, _ in self.fields])
        return obs, self._default_mask.repeat(row_count, 0)

    def write_row(
        self,
        obs: tuple[np.ndarray, ...],
        masks: np.ndarray,
        row: int,
        observation: Any,
        mask: Any,
        is_final: bool = False,
        event: str = "step",
    ) -> None:
        """Copy `observation` and `mask` to `row` immediately, since the environment may mutate its arrays later.

        Args:
            obs, masks: The result of `allocate_arrays`.
            mask: Ignored if the observation contains the mask.
            is_final: The episode has ended, so the observation may lie outside a discrete space.
            event: The method that returned the observation, "reset" or "step".
        """
        for array, (path, sensor, convert) in zip(obs, self.fields):
            value = observation
            try:
                for key in path:
                    value = value[key]
                converted = convert(value) if convert else np.asarray(value) if type(value) in (list, tuple) else value
                array[row] = converted
                # NumPy silently broadcasts a smaller array.
                if getattr(converted, "shape", None) != sensor.shape and np.size(converted) != array[row].size:
                    raise ValueError(f"expected {array[row].size} elements, got {np.size(converted)}")
                if self._remaining_pixel_checks and sensor.dtype == "uint8":
                    check_pixels(np.asarray(converted))
                if type(convert) is OneHotConverter and not is_final:
                    convert.check_range(value, converted)
            except (LookupError, TypeError, ValueError) as error:
                raise UnigymError(
                    f"The value of {sensor.name!r} does not match its observation space: {error!r}"
                ) from None
        if self._remaining_pixel_checks:
            self._remaining_pixel_checks -= 1
        mask = observation[self.mask_key] if self.has_mask else mask
        if mask is not None and self.action_decoder.branches:
            masks[row] = self.action_decoder.flatten_mask(mask)
            self.mask_usage.is_required = False
        elif event not in self.mask_usage.missing_after and not is_final:
            self.mask_usage.record_missing(event, self.mask_key)
