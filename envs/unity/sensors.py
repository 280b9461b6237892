"""Infers a sensor from its first observation, and decodes its observations to arrays (images as HWC)."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from unigym.core.types import Sensor
from unigym.envs.unity import png

_TRANSLATIONAL, _VARIABLE_SIZE = 2, 4  # values of Unity's DimensionProperty
_CAMERA_NAME = re.compile("camera|render", re.IGNORECASE)
_GRID_NAME = re.compile("grid|match3|board", re.IGNORECASE)


@dataclass(frozen=True)
class ImageLayout:
    """Image axis order. Package 2 uses HWC. Version 3.0 declares CHW, but raw floats are CHW only from 4.0.1."""

    declares_chw: bool
    sends_chw: bool

    @staticmethod
    def from_package_version(package_version: str, order: str = "auto") -> "ImageLayout":
        version = tuple(map(int, re.findall(r"\d+", package_version)[:3]))
        return ImageLayout(version >= (3,), version >= (4, 0, 1) if order == "auto" else order == "chw")


class RawReader:
    def __init__(self, sensor: Sensor, is_chw: bool) -> None:
        self.sensor = sensor
        self.size = math.prod(sensor.shape)
        self.is_camera = sensor.kind == "image" and bool(_CAMERA_NAME.search(sensor.name))
        self._is_chw = is_chw

    def read(self, floats: np.ndarray) -> np.ndarray:
        shape = self.sensor.shape
        if self.sensor.dtype == "uint8":
            floats = (floats * 255 + 0.5).clip(0, 255).astype(np.uint8)
        if self._is_chw:
            floats = floats.reshape(len(floats), shape[2], *shape[:2]).transpose(0, 2, 3, 1)
        return np.ascontiguousarray(floats).reshape(len(floats), *shape)


class PngReader:
    def __init__(self, sensor: Sensor, mapping: list[int], stack_size: int) -> None:
        self.sensor, self._stack_size = sensor, stack_size
        channels = sensor.shape[2]
        # Sensors can be renamed, so any grayscale or RGB sensor without a grid's name is treated as a camera.
        is_camera_like = channels // stack_size in (1, 3) and not _GRID_NAME.search(sensor.name)
        self.is_camera = is_camera_like or bool(_CAMERA_NAME.search(sensor.name))
        mapping = mapping or ([0, 0, 0] if channels == 1 else list(range(channels)))
        self._file_count = math.ceil(len(mapping) / 3)
        # For each output channel, the (file, color) planes that are averaged.
        self._sources = [
            [divmod(index, 3) for index, target in enumerate(mapping) if target == channel]
            for channel in range(channels)
        ]
        self._is_rgb = mapping == [0, 1, 2] and channels == 3
        if not all(self._sources):
            raise ValueError(f"the channel mapping of {sensor.name!r} omits a channel")

    def read(self, payloads: list[bytes]) -> np.ndarray:
        height, width, _ = self.sensor.shape
        pixels = bytearray().join(
            [file for payload in payloads for file in self._decode_payload(payload, height, width)]
        )
        files = np.frombuffer(pixels, np.uint8).reshape(len(payloads), self._file_count, height, width, 3)
        if self._is_rgb:
            return files[:, 0]
        images = np.empty((len(payloads), *self.sensor.shape), np.uint8)
        for channel, sources in enumerate(self._sources):
            planes = [files[:, file, :, :, color] for file, color in sources]
            count = len(planes)
            images[..., channel] = planes[0] if count == 1 else sum(planes, np.uint16(count // 2)) // count
        return images

    def _decode_payload(self, payload: bytes, height: int, width: int) -> list[bytes]:
        files = png.decode_files(payload, height, width)
        missing_count = self._file_count - len(files)
        if missing_count > 0 and self._stack_size == 1:
            raise ValueError(f"{self.sensor.name!r} sent {len(files)} PNGs, expected {self._file_count}")
        # Before package 4.1, a stacking sensor sends too few files for the zero frames that precede an episode.
        return [bytes(height * width * 3)] * missing_count + files[: self._file_count]


def create_reader(observation: Any, index: int, layout: ImageLayout) -> RawReader | PngReader:
    name, shape = observation.name or f"sensor{index}", tuple(observation.shape)
    is_compressed = bool(observation.compression_type)
    if not shape or min(shape) < 0 or (is_compressed and len(shape) != 3):
        raise ValueError(f"{name!r} has the invalid shape {list(shape)}")

    kind: Literal["vector", "image", "entities"] = "vector"
    if len(shape) == 3:
        kind, shape = "image", (*shape[1:], shape[0]) if _declares_chw(observation, layout) else shape
    elif len(shape) == 2 and _VARIABLE_SIZE in observation.dimension_properties:
        kind = "entities"
    stack_match = re.match(r"StackingSensor_size([1-9]\d*)_", name)
    stack_size = int(stack_match[1]) if stack_match and shape[-1] % int(stack_match[1]) == 0 else 1
    is_uint8 = is_compressed or (kind == "image" and _is_quantized(name, observation.float_data.data[:]))

    # `frames` stays 1: Unity does not always clear a stack between episodes, so the storage could not reconstruct it.
    sensor = Sensor(name, kind, shape, "uint8" if is_uint8 else "float32", observation.observation_type == 1)
    if is_compressed:
        return PngReader(sensor, observation.compressed_channel_mapping[:], stack_size)
    return RawReader(sensor, is_chw=kind == "image" and layout.sends_chw)


def _declares_chw(observation: Any, layout: ImageLayout) -> bool:
    shape, properties = tuple(observation.shape), observation.dimension_properties
    if len(properties) == 3 and (properties[0] == _TRANSLATIONAL) != (properties[2] == _TRANSLATIONAL):
        return properties[2] == _TRANSLATIONAL
    if observation.compression_type and shape[1:] != shape[:2]:
        return shape[1:] == png.read_size(observation.compressed_data)
    return layout.declares_chw


def _is_quantized(name: str, values: list[float]) -> bool:
    """Whether `values` are camera bytes divided by 255. Only 0s and 1s are inconclusive: a depth map can start so."""
    if not _CAMERA_NAME.search(name) or "depth" in name.lower():
        return False
    levels = np.array(values) * 255
    nearest = levels.round().clip(0, 255)
    return np.allclose(levels, nearest, rtol=0, atol=1e-3) and bool((nearest % 255).any())
