"""Transferring experience from a rollout worker to the learner's storage, many steps at a time."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unigym.buffers.storage import ACTION_COLUMNS, NO_PENDING_ROW, LinkedStorage
from unigym.core.settings import ModelSettings, OffPolicySettings
from unigym.core.types import Rows, Spec


class Chunk(NamedTuple):
    """One behavior's rows in chronological order. A slot may occur many times."""

    rows: Rows
    ended: np.ndarray  # (rows,): whether each row ends its episode
    columns: dict[str, np.ndarray]  # the action columns and the recurrent state
    agent_count: int  # the most decisions in one step

    @property
    def decision_count(self) -> int:
        return self.rows.size - int(np.count_nonzero(self.ended))


class ChunkWriter:
    """A rollout worker's `TransitionWriter`. Deciding rows enter a chunk only once their actions are written."""

    def __init__(self, spec: Spec, settings: ModelSettings) -> None:
        self._scale_rewards = settings.scale_rewards
        # A replay buffer stores only the newest frame of each stack, so the others are not sent. 0 sends all channels.
        is_replay = isinstance(settings, OffPolicySettings)
        self._channel_counts = [sensor.shape[-1] // sensor.frames if is_replay else 0 for sensor in spec.sensors]
        self._parts: list[tuple[Rows, np.ndarray | None, bool]] = []
        self._outputs: list[dict[str, np.ndarray]] = []

    def add(self, rows: Rows, memory: np.ndarray | None, *, ended: bool) -> None:
        if ended:
            self._parts.append((rows, memory, ended))
        else:
            self._pending_part = rows, memory, ended

    def write_actions(self, rows: Rows, outputs: Mapping[str, np.ndarray]) -> None:
        self._parts.append(self._pending_part)
        self._outputs.append({name: outputs[name].copy() for name in ACTION_COLUMNS if name in outputs})

    def pop_chunk(self) -> Chunk | None:
        """Return the rows written since the last call, if there are any."""
        parts, outputs, self._parts, self._outputs = self._parts, self._outputs, [], []
        if not parts:
            return None
        row_parts, memories, ended_flags = zip(*parts)
        rows = Rows.concatenate(*row_parts)
        ended = np.repeat(ended_flags, [part.size for part in row_parts])
        columns = {} if memories[0] is None else {"memory": np.concatenate(memories)}
        for name in outputs[0] if outputs else ():
            values = np.concatenate([each[name] for each in outputs])
            columns[name] = np.zeros((rows.size, *values.shape[1:]), values.dtype)
            columns[name][~ended] = values
        agent_count = max((part.size for part, _, is_ended in parts if not is_ended), default=0)
        return Chunk(self._prepare_rows(rows), ended, columns, agent_count)

    def _prepare_rows(self, rows: Rows) -> Rows:
        obs = tuple(np.ascontiguousarray(array[..., -count:]) for array, count in zip(rows.obs, self._channel_counts))
        return rows._replace(obs=obs, reward=self._scale_rewards(rows.reward), team=None)


class MemberChunkWriter(ChunkWriter):
    """Keeps what the learner needs to assemble teams: unchanged rows, and the columns `step_index` and `next_memory`.

    Args:
        get_step_index: Returns the number of the environment's current step, which is the same for all behaviors.
    """

    def __init__(self, spec: Spec, settings: ModelSettings, get_step_index: Callable[[], int]) -> None:
        super().__init__(spec, settings)
        self._get_step_index = get_step_index
        self._step_indices: list[np.ndarray] = []

    def add(self, rows: Rows, memory: np.ndarray | None, *, ended: bool) -> None:
        super().add(rows, memory, ended=ended)
        self._pending_step_indices = np.full(rows.size, self._get_step_index())
        if ended:
            self._step_indices.append(self._pending_step_indices)

    def write_actions(self, rows: Rows, outputs: Mapping[str, np.ndarray]) -> None:
        super().write_actions(rows, outputs)
        self._step_indices.append(self._pending_step_indices)
        if "memory" in outputs:
            self._outputs[-1]["next_memory"] = outputs["memory"].copy()

    def pop_chunk(self) -> Chunk | None:
        if chunk := super().pop_chunk():
            chunk.columns["step_index"], self._step_indices = np.concatenate(self._step_indices), []
        return chunk

    def _prepare_rows(self, rows: Rows) -> Rows:
        return rows


def split_member_chunk(chunk: Chunk) -> Iterator[tuple[int, Rows, dict[str, np.ndarray], bool]]:
    """Yield the step index, rows, columns and `ended` flag of each `MemberChunkWriter.add` call."""
    columns = dict(chunk.columns)
    step_indices = columns.pop("step_index")
    boundaries = np.flatnonzero((np.diff(step_indices) != 0) | np.diff(chunk.ended)) + 1
    for start, stop in pairwise([0, *boundaries.tolist(), chunk.rows.size]):
        part = {name: column[start:stop] for name, column in columns.items()}
        yield int(step_indices[start]), chunk.rows.take(slice(start, stop)), part, bool(chunk.ended[start])


def append_chunk(storage: LinkedStorage, chunk: Chunk, slots: np.ndarray, is_unlinked: np.ndarray) -> None:
    """Append `chunk` to `storage`, with the same result as adding its steps one by one.

    Args:
        slots: Each row's slot in `storage`.
        is_unlinked: True for rows that must not link to a previous chunk.
    """
    order = np.argsort(slots, kind="stable")  # makes each slot's rows contiguous
    sorted_slots, first, ended = slots[order], chunk.rows.first[order], chunk.ended[order]
    is_slot_start = np.concatenate([[True], sorted_slots[1:] != sorted_slots[:-1]])
    has_predecessor = ~(is_slot_start | first | np.roll(ended, 1))

    # `add` creates the links to previous chunks. All other rows enter it as first rows, and are linked below.
    is_added_as_first = np.ones(len(order), bool)
    is_added_as_first[order[is_slot_start]] = (first | is_unlinked[order])[is_slot_start]
    sequence_numbers, max_agent_count = storage.added_count + order, storage.max_agent_count
    storage.add(chunk.rows._replace(slot=slots, first=is_added_as_first), chunk.columns.get("memory"), ended=False)
    storage.write_actions(chunk.columns)

    indices, linked = sequence_numbers % storage.capacity, np.flatnonzero(has_predecessor)
    storage.previous_indices[indices[linked]] = indices[linked - 1]
    storage.next_indices[indices[linked - 1]] = indices[linked]
    positions = np.arange(len(order))
    trajectory_starts = np.maximum.accumulate(np.where(has_predecessor, 0, positions))
    storage.age[indices] = storage.age[indices[trajectory_starts]] + positions - trajectory_starts
    is_slot_end = np.roll(is_slot_start, -1)
    storage.pending_indices[sorted_slots[is_slot_end]] = np.where(ended, NO_PENDING_ROW, sequence_numbers)[is_slot_end]
    storage.transition_count += len(linked)
    storage.max_agent_count = max(max_agent_count, chunk.agent_count)
