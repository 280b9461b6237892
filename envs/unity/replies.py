"""Serializes the trainer's replies to a player."""

import numpy as np

from unigym.core.types import Spec
from unigym.envs.unity.schema import UnityMessage

PROTOCOL_VERSION = "1.5.0"
SHUTDOWN_MESSAGE: bytes = UnityMessage(header={"status": 400}).SerializeToString()
_OK_HEADER: bytes = UnityMessage(header={"status": 200}).SerializeToString()
_RESET_COMMAND = b"\x20\x01"  # UnityRLInputProto.command = RESET


def build_handshake(seed: int, area_count: int) -> bytes:
    message = UnityMessage(header={"status": 200})
    initialization = message.unity_input.rl_initialization_input
    initialization.seed, initialization.num_areas = seed, area_count
    initialization.communication_version, initialization.package_version = PROTOCOL_VERSION, "0.28.0"
    for capability in initialization.capabilities.DESCRIPTOR.fields:
        setattr(initialization.capabilities, capability.name, capability.name != "trainingAnalytics")
    return message.SerializeToString()


def build_reset(side_channel: bytes) -> bytes:
    return _build_rl_input(_RESET_COMMAND, side_channel)


def build_step(actions: dict[str, bytes], side_channel: bytes) -> bytes:
    entries = [_encode_field(1, name.encode()) + _encode_field(2, records) for name, records in actions.items()]
    return _build_rl_input(b"".join([_encode_field(1, entry) for entry in entries]), side_channel)


class ActionEncoder:
    """Encodes all `AgentActionProto` records of a behavior in one size, so that a batch is a byte matrix."""

    def __init__(self, spec: Spec) -> None:
        # A varint may be padded with zero digits, so every discrete action can have the width of the largest.
        self._varint_width = len(encode_varint(max(spec.branches, default=1) - 1))
        continuous_size, discrete_size = 4 * spec.continuous, self._varint_width * len(spec.branches)
        continuous_field = _encode_field(6, bytes(continuous_size)) if continuous_size else b""
        discrete_field = _encode_field(7, bytes(discrete_size)) if discrete_size else b""
        self._template = _encode_field(1, continuous_field + discrete_field)
        continuous_end = len(self._template) - len(discrete_field)
        self._continuous_columns = slice(continuous_end - continuous_size, continuous_end) if continuous_size else None
        self._discrete_offset = len(self._template) - discrete_size if discrete_size else None

    def encode(self, continuous: np.ndarray, discrete: np.ndarray) -> bytes:
        records = np.frombuffer(bytearray(self._template * len(continuous)), np.uint8).reshape(len(continuous), -1)
        if self._continuous_columns:
            records[:, self._continuous_columns] = np.ascontiguousarray(continuous, "<f4").view(np.uint8)
        if self._discrete_offset:
            width = self._varint_width
            for digit in range(width):
                continuation_bit = 128 * (digit + 1 < width)
                records[:, self._discrete_offset + digit :: width] = discrete >> 7 * digit & 127 | continuation_bit
        return records.tobytes()


def _build_rl_input(body: bytes, side_channel: bytes) -> bytes:
    """`rl_input` is sent even if empty: without it, the player assigns later actions to the wrong agents."""
    rl_input = body + _encode_field(5, side_channel) if side_channel else body
    return _OK_HEADER + _encode_field(3, _encode_field(1, rl_input))


def _encode_field(field_number: int, payload: bytes) -> bytes:
    return encode_varint(field_number << 3 | 2) + encode_varint(len(payload)) + payload


def encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)
