"""Decodes one behavior's `AgentInfoProto` records to arrays."""

from itertools import compress, count, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from unigym.core.types import Spec, TeamInfo
from unigym.envs.unity import views
from unigym.envs.unity.schema import AgentList
from unigym.envs.unity.sensors import ImageLayout, PngReader, RawReader, create_reader


class Records(NamedTuple):
    """Terminal steps and decision steps, in message order."""

    ids: list[int]
    obs: tuple[np.ndarray, ...]
    reward: np.ndarray
    done: np.ndarray | None  # None if there is no terminal step
    terminal: np.ndarray
    mask: np.ndarray  # True where an action is allowed
    team: TeamInfo | None  # with the player's own group ids


class Decoder:
    """Infers a behavior's sensors from the first record of `first_records`: Unity declares only the actions."""

    def __init__(self, first_records: bytes, brain_parameters: Any, layout: ImageLayout) -> None:
        observations = AgentList.FromString(first_records).value[0].observations
        self.readers = [create_reader(observation, index, layout) for index, observation in enumerate(observations)]
        self._float_count = sum(reader.size for reader in self.readers if isinstance(reader, RawReader))
        self._png_count = sum(isinstance(reader, PngReader) for reader in self.readers)
        self._shapes = views.MergedList.FromString(first_records).columns.observations.shapes[: len(self.readers)]
        self.spec = Spec(tuple(reader.sensor for reader in self.readers), *get_action_sizes(brain_parameters))

    def decode(self, data: bytes) -> Records:
        """Decode a serialized `ListAgentInfoProto`. Raises `ValueError` if a record does not match `spec`."""
        table = _RecordTable(data)
        reward = table.get_array("reward", np.float32)
        team = None
        if table.columns.group or table.columns.group_reward:
            no_state = np.zeros((table.size, 0), np.float32)
            team = TeamInfo(table.get_array("group", np.int64), table.get_array("group_reward", np.float32), no_state)
            reward += team.reward
        done = table.get_flags("done") if table.columns.done else None
        terminal = np.zeros(table.size, bool) if done is None else done & ~table.get_flags("interrupted")
        mask = self._decode_masks(table)
        if done is not None:
            mask[done] = True  # the mask of a terminal step is stale
        return Records(table.get_ids(), self._decode_observations(table), reward, done, terminal, mask, team)

    def _decode_observations(self, table: "_RecordTable") -> tuple[np.ndarray, ...]:
        merged = table.columns.observations
        if merged.shapes[:] != self._shapes * table.size:
            raise ValueError(f"its agents' sensors changed or differ from the first agent's ({self.spec})")
        float_bytes, pngs = bytearray().join(merged.floats.chunks[:]), merged.pngs[:]
        if len(float_bytes) != 4 * self._float_count * table.size or len(pngs) != self._png_count * table.size:
            raise ValueError("an observation's size does not match its declared shape")
        floats = np.frombuffer(float_bytes, "<f4").reshape(table.size, self._float_count)

        arrays, float_offset, png_index = [], 0, 0
        for reader in self.readers:
            if isinstance(reader, RawReader):
                arrays.append(reader.read(floats[:, float_offset : float_offset + reader.size]))
                float_offset += reader.size
            else:
                arrays.append(reader.read(pngs[png_index :: self._png_count]))
                png_index += 1
        return tuple(arrays)

    def _decode_masks(self, table: "_RecordTable") -> np.ndarray:
        width = sum(self.spec.branches)
        if not (width and table.columns.mask):
            return np.ones((table.size, width), bool)
        all_allowed = bytes(width)  # an agent's mask is empty until it first sets one
        masks = [mask or all_allowed for mask in table.get_column("mask")]
        if set(map(len, masks)) != {width}:
            raise ValueError(f"an action mask does not match the branch sizes {list(self.spec.branches)}")
        return np.frombuffer(b"".join(masks), np.uint8).reshape(table.size, width) == 0


class _RecordTable:
    """Reads a field from the merged view if every record has it, and otherwise record by record."""

    def __init__(self, data: bytes) -> None:
        self.columns = views.MergedList.FromString(data).columns
        self._records = views.RecordList.FromString(data).records
        self.size = len(self._records)

    def get_column(self, name: str) -> list[Any]:
        merged = getattr(self.columns, name)
        return merged[:] if len(merged) == self.size else list(map(attrgetter(name), self._records))

    def get_ids(self) -> list[int]:
        merged = self.columns.id
        if len(merged) == self.size - 1 and self._records[0].id == 0:  # the common case: id 0 is not serialized
            return [0, *merged[:]]
        return self.get_column("id")

    def get_flags(self, name: str) -> np.ndarray:
        """Stops at the last record that has the flag. Terminal steps usually come first."""
        flags, set_count = np.zeros(self.size, bool), sum(getattr(self.columns, name))
        if set_count == self.size:
            return ~flags
        if set_count:
            flags[list(islice(compress(count(), map(attrgetter(name), self._records)), set_count))] = True
        return flags

    def get_array(self, name: str, dtype: type) -> np.ndarray:
        return np.array(self.get_column(name), dtype) if getattr(self.columns, name) else np.zeros(self.size, dtype)


def get_action_sizes(brain_parameters: Any) -> tuple[int, tuple[int, ...]]:
    """Return the number of continuous actions and the sizes of the discrete branches."""
    action_spec, legacy_sizes = brain_parameters.action_spec, tuple(brain_parameters.vector_action_size_deprecated)
    if action_spec.num_continuous_actions or action_spec.discrete_branch_sizes or not legacy_sizes:
        return action_spec.num_continuous_actions, tuple(action_spec.discrete_branch_sizes)
    return (legacy_sizes[0], ()) if brain_parameters.vector_action_space_type_deprecated else (0, legacy_sizes)
