"""Reads the `.demo` files of Unity's Demonstration Recorder: a header, brain parameters, and one record per step."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from unigym.core.errors import UsageError
from unigym.core.recordings import Recording
from unigym.core.types import Actions, Rows, Spec
from unigym.envs.unity.decoder import Decoder
from unigym.envs.unity.schema import AgentList
from unigym.envs.unity.sensors import ImageLayout

# isort: split
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

_HEADER_BYTES = 33
_BATCH_BYTES = 2**20
_MAX_BRANCH_SIZE = 2**16


def read_demo(path: Path, image_order: str = "auto") -> Recording:
    """Read a `.demo` file.

    Args:
        image_order: The axis order of uncompressed images: "hwc", "chw", or "auto" to infer it from the pixels.

    Raises:
        UsageError: The file is unreadable or invalid.
    """
    try:
        return _parse_demo(str(path), path.read_bytes(), image_order)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except (DecodeError, OverflowError):
        raise UsageError(f"Cannot use {path}: it is corrupt, or not a Unity demonstration.") from None
    except ValueError as error:
        raise UsageError(f"Cannot use {path}: {error}.") from None


def _parse_demo(source: str, data: bytes, image_order: str) -> Recording:
    header = _parse_header(data)
    serialized_parameters, *records = split_messages(data, 1 + header.number_steps)
    brain_parameters = BrainParametersProto.FromString(serialized_parameters)
    # A record's agent info has the field number that `AgentList` repeats, so concatenated records parse as that list.
    if not (first_agents := AgentList.FromString(records[0]).value):
        raise ValueError("its records contain no observations")
    decoder = Decoder(records[0], brain_parameters, ImageLayout(declares_chw=False, sends_chw=False))
    spec = decoder.spec
    if not all(0 < size <= _MAX_BRANCH_SIZE for size in spec.branches) or spec.continuous < 0:
        raise ValueError(f"it declares invalid action sizes ({spec})")

    row_batches, done_batches = zip(*(_decode_rows(batch, decoder) for batch in _split_batches(records)))
    rows, done = Rows.concatenate(*row_batches), np.concatenate(done_batches)
    obs = tuple(_fix_image_order(*pair, image_order) for pair in zip(rows.obs, first_agents[0].observations))
    rows = rows._replace(obs=obs, first=np.append(True, done[:-1]))

    # A record holds the action that preceded its observation. In files that Unity converted from its first format, it
    # holds the action that followed, so the last record has none.
    is_converted = not AgentInfoActionPairProto.FromString(records[-1]).action_info.ByteSize()
    action_records = records[:-1] if is_converted else records[1:]
    action_records.append(action_records[-1])  # padding: the last row's action is unused
    action_batches = (_decode_actions(batch, spec) for batch in _split_batches(action_records))
    actions = Actions(*map(np.concatenate, zip(*action_batches)))
    return Recording(source, brain_parameters.brain_name or header.demonstration_name, spec, rows, actions, done)


def _parse_header(data: bytes) -> Any:
    if len(data) <= _HEADER_BYTES or not 0 < data[0] < _HEADER_BYTES:
        raise ValueError("it is not a Unity demonstration")
    header = DemonstrationMetaProto.FromString(data[1 : 1 + data[0]])
    if header.api_version not in (0, 1):
        raise ValueError(f"it is not a Unity demonstration of version 0 or 1 (api_version={header.api_version})")
    if header.number_steps < 2:
        raise ValueError("it is not a Unity demonstration, or has no steps. Unity writes the count when Play mode ends")
    return header


def split_messages(data: bytes, count: int) -> list[bytes]:
    """Split off `count` varint-delimited messages. Any bytes after them are a redundant copy of the header."""
    messages: list[bytes] = []
    offset, end = _HEADER_BYTES, len(data)
    while len(messages) < count:
        length = 0
        for shift in range(0, 35, 7):
            byte = data[offset] if offset < end else 0
            length, offset = length | (byte & 127) << shift, offset + 1
            if byte < 128:
                break
        if not length or offset + length > end:
            raise ValueError(f"it is truncated after {max(len(messages) - 1, 0):,} of its {count - 1:,} steps")
        messages.append(data[offset : offset + length])
        offset += length
    return messages


def _split_batches(records: list[bytes]) -> Iterator[list[bytes]]:
    batch_size = _BATCH_BYTES // len(records[0]) + 1
    return (records[start : start + batch_size] for start in range(0, len(records), batch_size))


def _decode_rows(records: list[bytes], decoder: Decoder) -> tuple[Rows, np.ndarray]:
    """Return the rows and their `done` flags."""
    _, obs, reward, done, terminal, mask, _ = decoder.decode(b"".join(records))
    if len(reward) != len(records):
        raise ValueError("some of its records contain no observations")
    slots, all_false = np.zeros(len(records), np.int64), np.zeros(len(records), bool)
    return Rows(slots, obs, reward, all_false, terminal, mask), all_false if done is None else done


def _decode_actions(records: list[bytes], spec: Spec) -> Actions:
    """Parse the records as one message, which concatenates their repeated fields."""
    merged, count = AgentInfoActionPairProto.FromString(b"".join(records)).action_info, len(records)
    continuous, discrete = merged.continuous_actions[:], merged.discrete_actions[:]
    if not (continuous or discrete):
        legacy_actions = merged.vector_actions_deprecated[:]
        continuous, discrete = (legacy_actions, []) if spec.continuous else ([], legacy_actions)
    if (len(continuous), len(discrete)) != (count * spec.continuous, count * len(spec.branches)):
        raise ValueError(
            f"its actions do not match the declared sizes ({spec}). "
            "Unity declares only the actions of Behavior Parameters, not those of actuator components"
        )
    return Actions(
        np.array(continuous, np.float32).reshape(count, spec.continuous),
        np.array(discrete, np.int64).reshape(count, len(spec.branches)),
    )


def _fix_image_order(images: np.ndarray, observation: Any, order: str) -> np.ndarray:
    """Raw images declared as CHW are stored in either order, depending on a package version that the file omits."""
    shape = tuple(observation.shape)
    if order == "hwc" or images.ndim != 4 or observation.compression_type or shape == images.shape[1:]:
        return images
    transposed = images.reshape(-1, *shape).transpose(0, 2, 3, 1)
    # Adjacent pixels are more similar in the correct order.
    if order == "auto" and _compute_total_variation(images) < _compute_total_variation(transposed):
        return images
    return np.ascontiguousarray(transposed)


def _compute_total_variation(images: np.ndarray) -> float:
    sample = images[:: len(images) // 64 + 1].astype(np.float32)
    return float(sum(np.abs(np.diff(sample, axis=axis)).sum() for axis in (1, 2)))
