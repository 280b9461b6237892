"""The batched form of `ObservationEncoder.write_row`."""

from __future__ import annotations

from typing import Any

import numpy as np

from unigym.core.errors import UnigymError
from unigym.core.types import Sensor
from unigym.envs.gym.batches import map_leaves, select_rows, to_numpy
from unigym.envs.gym.observations import ImageConverter, ObservationEncoder, OneHotConverter, check_pixels
from unigym.envs.gym.sensor_transform import SensorTransform


def encode_observations(encoder: ObservationEncoder, batch: Any, is_final: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return a new array per sensor, since the environment may reuse its own.

    Args:
        is_final: bool (rows,). Where an episode has ended, the observation may lie outside a discrete space.
    """
    arrays = []
    for path, sensor, convert in encoder.fields:
        value = batch
        try:
            for key in path:
                value = value[key]
            arrays.append(_convert_batch(sensor, convert, map_leaves(to_numpy, value), is_final))
        except (LookupError, TypeError, ValueError) as error:
            raise UnigymError(
                f"The environment's {sensor.name!r} does not match its single_observation_space: {error!r}"
            ) from None
    return tuple(arrays)


def _convert_batch(sensor: Sensor, convert: Any, value: Any, is_final: np.ndarray) -> np.ndarray:
    count = len(is_final)
    if isinstance(convert, SensorTransform):  # it has no batched form
        return np.array([convert(select_rows(value, row)) for row in range(count)], sensor.dtype)
    if np.shape(value)[:1] != (count,):
        raise ValueError(f"expected {count} rows, got shape {np.shape(value)}")
    if isinstance(convert, OneHotConverter):
        converted = value.reshape(count, len(convert.low))[:, convert.source_indices] == convert.values
        for row in np.flatnonzero(~is_final & (converted.sum(1) < len(convert.low))):
            convert.check_range(value[row], converted[row])
    elif isinstance(convert, ImageConverter):
        converted = convert.convert_batch(value)
        if sensor.dtype == "uint8" and converted.dtype != np.uint8:
            check_pixels(converted)
    else:
        converted = value.reshape(count, -1)
    if converted.shape[1:] != sensor.shape:
        raise ValueError(f"expected rows of shape {sensor.shape}, got {converted.shape[1:]}")
    return np.array(converted, sensor.dtype, order="C")


def encode_masks(encoder: ObservationEncoder, masks: Any, count: int, is_present: Any = None) -> np.ndarray:
    """Return bool (count, mask_size). Without `masks`, and in the rows that `is_present` excludes, all are true.

    Args:
        masks: A batch, or a list of each row's mask.
    """
    decoder = encoder.action_decoder
    encoded = np.ones((count, decoder.mask_size), bool)
    if masks is None or not decoder.branches:
        return encoded
    rows = np.arange(count) if is_present is None else np.flatnonzero(to_numpy(is_present))
    masks = masks if isinstance(masks, list) else map_leaves(to_numpy, masks)
    if isinstance(masks, np.ndarray) and masks.dtype != object and masks.size == encoded.size:
        encoded[rows] = decoder.permute_mask(masks.reshape(count, -1)[rows])
    else:  # nested masks, or Gymnasium's form for MultiBinary
        for row in rows:
            encoded[row] = decoder.flatten_mask(select_rows(masks, row))
    return encoded
