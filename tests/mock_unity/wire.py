"""Serializes agent records as the C# package does: fields in order, and default values omitted."""

import struct
import zlib
from dataclasses import dataclass
from functools import cache

import numpy as np

BLANK_VALUE = 205  # the gray of a texture that was never rendered to


@cache
def encode_varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + encode_varint(number >> 7)


def encode_field(number, payload):
    return encode_varint(number << 3 | 2) + encode_varint(len(payload)) + payload


def encode_packed(number, values):
    return encode_field(number, b"".join(encode_varint(value % 2**64) for value in values)) if values else b""


def encode_png(pixels):
    """Return an RGB file in which every row uses the Up filter."""

    def encode_chunk(chunk_type, body):
        return struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", zlib.crc32(chunk_type + body))

    height, width, _ = pixels.shape
    rows = np.full((height, 1 + 3 * width), 2, np.uint8)
    rows[:, 1:] = pixels.reshape(height, -1)
    rows[1:, 1:] -= pixels.reshape(height, -1)[:-1]
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(b"IHDR", header)
        + encode_chunk(b"IDAT", zlib.compress(rows, 1))
        + encode_chunk(b"IEND", b"")
    )


@dataclass
class Sensor:
    """An image's shape is (height, width, channels), and its values are uint8, or floats sent as they are."""

    name: str
    shape: tuple
    is_png: bool = False
    is_camera: bool = False  # blank without graphics
    stack_size: int = 1
    has_variable_size: bool = False
    is_goal: bool = False

    @property
    def qualified_name(self):
        return f"StackingSensor_size{self.stack_size}_{self.name}" if self.stack_size > 1 else self.name

    @property
    def stacked_shape(self):
        return (*self.shape[:-1], self.shape[-1] * self.stack_size)


class SensorEncoder:
    """Encodes a sensor's values as one ObservationProto per agent, in the layout of the package `version`."""

    def __init__(self, sensor, version):
        self.sensor, self.version = sensor, version
        shape = sensor.stacked_shape
        properties = [4, 1] if sensor.has_variable_size else [2, 2, 1] if len(shape) == 3 else [1] * len(shape)
        if len(shape) == 3 and version >= (3, 0, 0):
            shape, properties = (shape[2], *shape[:2]), [1, 2, 2]
        self.prefix = encode_packed(1, shape) + b"\x10\x01" * sensor.is_png
        self.suffix = (
            encode_packed(5, self.get_channel_mapping()) + encode_packed(6, properties) + b"\x38\x01" * sensor.is_goal
        )
        self.suffix += encode_field(8, sensor.qualified_name.encode())

    def get_channel_mapping(self):
        channels = self.sensor.shape[-1]
        if not self.sensor.is_png or self.sensor.stack_size == 1:
            return []
        frame = [0, 0, 0] if channels == 1 else [*range(channels)] + [-1] * (-channels % 3)
        return [
            -1 if target < 0 else target + index * channels
            for index in range(self.sensor.stack_size)
            for target in frame
        ]

    def encode_observations(self, values):
        if self.sensor.is_png:
            return [
                encode_field(13, self.prefix + encode_field(3, self.encode_pngs(image)) + self.suffix)
                for image in values
            ]
        if values.ndim == 4 and self.version >= (4, 0, 1):
            values = values.transpose(0, 3, 1, 2)
        data = (values / 255 if values.dtype == np.uint8 else values).astype("<f4").tobytes()
        size = len(data) // len(values)
        if not size:
            return [encode_field(13, self.prefix + encode_field(4, b"") + self.suffix)] * len(values)
        suffix = self.suffix
        first_field = encode_field(13, self.prefix + encode_field(4, encode_field(1, data[:size])) + suffix)
        prefix = first_field[: -size - len(suffix)]
        return [prefix + data[start : start + size] + suffix for start in range(0, len(data), size)]

    def encode_pngs(self, image):
        files = []
        channels = self.sensor.shape[-1]
        for start in range(0, image.shape[-1], channels):
            frame = image[..., start : start + channels]
            is_padding = start + channels < image.shape[-1] and not image[..., : start + channels].any()
            if channels == 1:
                frame = frame.repeat(3, axis=-1)
            elif is_padding and self.version < (4, 1, 0):
                # Reproduces a Unity bug: one file for any channel count.
                frame = np.zeros((*frame.shape[:2], 3), np.uint8)
            elif channels % 3:
                frame = np.pad(frame, [(0, 0), (0, 0), (0, -channels % 3)])
            files += [encode_png(frame[..., first : first + 3]) for first in range(0, frame.shape[-1], 3)]
        return b"".join(files)


def encode_records(ids, rewards, masks, observations, groups, group_rewards, *, done=False, interrupted=False):
    """Return one entry of a ListAgentInfoProto per agent."""
    flags = b"\x40\x01" * done + b"\x48\x01" * interrupted
    pack = struct.Struct("<Bf").pack
    bodies = (
        b"".join(
            (
                pack(0x3D, reward) if reward else b"",
                flags,
                b"\x50" + encode_varint(agent_id) if agent_id else b"",
                encode_field(11, mask) if mask else b"",
                *observation_fields,
                b"\x70" + encode_varint(group) if group else b"",
                pack(0x7D, group_reward) if group_reward else b"",
            )
        )
        for agent_id, reward, mask, observation_fields, group, group_reward in zip(
            ids, rewards, masks, observations, groups, group_rewards
        )
    )
    return [b"\x0a" + encode_varint(len(body)) + body for body in bodies]
