"""Experience as flat columns, in which each row links to the same agent's next row.

A row holds one observation, the reward and terminal flag that arrived with it, and the action taken on it. A
transition is a row and its successor, so rollouts, n-step returns, recurrent windows and frame stacks all follow links.
The link -1 indexes a sentinel row at the end of each column, which lets a traversal continue without a branch.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unigym.core.arrays import Array, convert_like, create_range, find_true, get_namespace, take_rows
from unigym.core.batch import ACTION_LOG_PROBS
from unigym.core.types import Rows, Spec, grow_for_slots

ACTION_COLUMNS = ("continuous", "discrete", "log_prob", "is_greedy", *ACTION_LOG_PROBS)
NO_PENDING_ROW = -(2**62)  # in `LinkedStorage.pending_indices`
_COUNTERS = ("added_count", "transition_count", "max_agent_count")


def _build_layout(spec: Spec, memory_size: int, ring: bool) -> dict[str, tuple[tuple[int, ...], Any]]:
    layout: dict[str, tuple[tuple[int, ...], Any]] = {}
    for index, sensor in enumerate(spec.sensors):
        # A ring stores only the newest frame of a stack, since the previous rows hold the others.
        channel_count = sensor.shape[-1] // sensor.frames if ring else sensor.shape[-1]
        layout[f"obs{index}"] = (*sensor.shape[:-1], channel_count), sensor.dtype
    member_shape = (spec.member_count,) if spec.member_count else ()
    return layout | {
        "mask": ((sum(spec.branches),), bool),
        "memory": ((memory_size,), np.float32),
        "reward": (member_shape, np.float32),
        "terminal": (member_shape, bool),
        "continuous": ((spec.continuous,), np.float32),
        "discrete": ((len(spec.branches),), np.int64),
        "log_prob": (member_shape, np.float32),
        "age": ((), np.int64),
        "next": ((), np.int64),
        "previous": ((), np.int64),
    }


def compute_row_bytes(spec: Spec, memory_size: int) -> int:
    """Return the size of one row in a ring storage."""
    layout = _build_layout(spec, memory_size, ring=True)
    return sum(int(np.prod(shape)) * np.dtype(dtype).itemsize for shape, dtype in layout.values())


class LinkedStorage:
    """Stores the rows of agents that request decisions asynchronously.

    Args:
        memory_size: The size of the recurrent state, or 0.
        capacity: In rows.
        ring: Whether a full storage overwrites its oldest rows. Otherwise it grows.

    Attributes:
        columns: Arrays of shape (capacity + 1, ...) by name. The built-in ones are also attributes.
        memory: The recurrent state before each row's observation.
        age: The number of links that lead to each row.
        added_count: Rows ever added. Its value before a row is added is that row's sequence number.
        transition_count: Rows that have received a successor.
        max_agent_count: The most rows in one `add` call.
        pending_indices: For each slot, the sequence number of the row that awaits a successor, or `NO_PENDING_ROW`.
        last_indices: The rows of the last `add` call, as a slice or an array.
    """

    def __init__(self, spec: Spec, memory_size: int, capacity: int, *, ring: bool) -> None:
        self.spec, self.memory_size, self.is_ring = spec, memory_size, ring
        self._allocate_columns(capacity)
        self.added_count = self.transition_count = self.max_agent_count = 0
        self.pending_indices: Array = np.full(1, NO_PENDING_ROW)
        self.last_indices: Any = slice(0)

    def __len__(self) -> int:
        return min(self.added_count, self.capacity)

    def add(self, rows: Rows, memory: np.ndarray | None, *, ended: bool) -> None:
        """Append `rows`, each as the successor of its slot's pending row. If `ended`, they get no successors."""
        count = rows.size
        if self.added_count + count > self.capacity and (
            not self.is_ring or self.added_count <= self.capacity < 4 * count
        ):
            self._resize_columns(max(2 * self.capacity, self.added_count + 4 * count))
        start = self.added_count % self.capacity
        sequence_numbers = np.arange(self.added_count, self.added_count + count)
        self.added_count += count
        self.max_agent_count = max(self.max_agent_count, count)

        self.pending_indices = grow_for_slots(self.pending_indices, rows.slot, NO_PENDING_ROW)
        previous, indices = self.pending_indices[rows.slot], sequence_numbers
        self.pending_indices[rows.slot] = NO_PENDING_ROW if ended else sequence_numbers
        # A pending row may have been overwritten since its agent last requested a decision.
        is_unlinked = rows.first | (previous < self.added_count - self.capacity)
        if self.added_count > self.capacity:
            previous, indices = previous % self.capacity, sequence_numbers % self.capacity
        previous[is_unlinked] = -1
        self.transition_count += count - int(np.count_nonzero(is_unlinked))

        target = self.last_indices = slice(start, start + count) if start + count <= self.capacity else indices
        self.next_indices[previous] = indices
        self.next_indices[target] = self.next_indices[-1] = -1
        self.previous_indices[target] = previous
        self.age[target] = self.age[previous] + 1
        self.reward[target] = rows.reward
        self.terminal[target] = rows.terminal
        self.mask[target] = rows.mask
        if memory is not None:
            self.memory[target] = memory
        for column, array in zip(self.obs, rows.obs):
            column[target] = array if array.shape[-1] == column.shape[-1] else array[..., -column.shape[-1] :]

    def write_actions(self, outputs: Mapping[str, np.ndarray]) -> None:
        """Write the `ACTION_COLUMNS` in `outputs` to the rows of the last `add` call."""
        for name in ACTION_COLUMNS:
            if name in outputs:
                self.get_or_add_column(name, outputs[name].shape[1:])[self.last_indices] = outputs[name]

    def get_or_add_column(self, name: str, shape: tuple[int, ...] = ()) -> Array:
        """Return the column `name`. A new one holds float32 zeros, of `shape` per row."""
        if name not in self.columns:
            self.columns[name] = self._create_column((self.capacity + 1, *shape), np.float32)
        return self.columns[name]

    def get_indices_since(self, added_count: int) -> Array:
        """Return the rows that were added after the first `added_count` and are still stored, oldest first."""
        start = max(added_count, self.added_count - self.capacity)
        return (create_range(max(self.added_count - start, 0), self.age) + start) % self.capacity

    def find_transitions(self) -> Array:
        """Return the rows that have a successor, in a storage that is not a ring."""
        return find_true(self.next_indices[: len(self)] >= 0, self.transition_count)

    def get_observations(self, sensor_index: int, indices: Array) -> Array:
        """Return one sensor's observations with full frame stacks, of shape (len(indices), *sensor.shape)."""
        frames = [take_rows(self.obs[sensor_index], indices)]
        for _ in range(self.spec.sensors[sensor_index].frames - 1 if self.is_ring else 0):
            indices = self.previous_indices[indices]
            frames.insert(0, take_rows(self.obs[sensor_index], indices))
        return get_namespace(frames[0]).concatenate(frames, axis=-1) if len(frames) > 1 else frames[0]

    def is_complete(self, indices: Array) -> Array:
        """Return whether each row has a successor, and no earlier frame of its stacks has been overwritten."""
        is_complete = self.next_indices[indices] >= 0
        for _ in range(max(sensor.frames for sensor in self.spec.sensors) - 1 if self.is_ring else 0):
            previous = self.previous_indices[indices]
            is_complete &= (previous < 0) | (self.next_indices[previous] == indices)
            indices = previous
        return is_complete

    def clear_links(self) -> None:
        """Remove all transitions, and unlink the pending rows from any rows added later."""
        self.next_indices[: len(self)] = -1
        self.pending_indices[:] = NO_PENDING_ROW
        self.transition_count = 0

    def count_unfinished_transitions(self, horizon: int) -> int:
        """Count the transitions of trajectories that have neither ended nor reached `horizon` steps."""
        if horizon == 1:
            return 0
        return int((self.age[self.pending_indices[self.pending_indices >= 0]] % horizon).sum())

    def create_successor(self, horizon: int = 1) -> "LinkedStorage":
        """Return a new storage that continues every open episode.

        Trajectories that have neither ended nor reached `horizon` steps move to it, and are unlinked in this storage.
        """
        slots = np.flatnonzero(self.pending_indices >= 0)
        indices = self.pending_indices[slots]
        parts = [indices]
        while len(indices := self.previous_indices[indices[self.age[indices] % horizon > 0]]):
            parts.append(indices)
        moved = np.concatenate(parts)
        count = len(moved)

        successor = LinkedStorage(self.spec, self.memory_size, self.capacity, ring=False)
        successor.added_count, successor.transition_count = count, count - len(slots)
        for name, column in self.columns.items():
            successor.get_or_add_column(name, column.shape[1:])[:count] = column.take(moved, 0)
        new_indices = np.full(self.capacity + 1, -1)
        new_indices[moved] = np.arange(count)
        successor.next_indices[:count] = new_indices[self.next_indices[moved]]
        successor.previous_indices[:count] = new_indices[self.previous_indices[moved]]
        successor.age[:count] %= horizon
        successor.pending_indices = np.full_like(self.pending_indices, NO_PENDING_ROW)
        successor.pending_indices[slots] = np.arange(len(slots))
        self.next_indices[moved] = -1
        self.transition_count -= successor.transition_count
        return successor

    def state_dict(self) -> dict[str, Any]:
        return {
            "columns": {name: column[: len(self)] for name, column in self.columns.items()},
            "pending_indices": self.pending_indices,
            "last_indices": np.r_[self.last_indices],
            "capacity": self.capacity,
        } | {name: getattr(self, name) for name in _COUNTERS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._allocate_columns(state["capacity"])
        for name in _COUNTERS:
            setattr(self, name, state[name])
        self.pending_indices = np.asarray(state["pending_indices"]).copy()
        self.last_indices = np.asarray(state["last_indices"]).copy()
        for name, saved in state["columns"].items():
            self.get_or_add_column(name, saved.shape[1:])[: len(self)] = convert_like(saved, self.age)

    def _create_column(self, shape: tuple[int, ...], dtype: Any) -> Array:
        return np.zeros(shape, dtype)

    def _allocate_columns(self, capacity: int) -> None:
        layout = _build_layout(self.spec, self.memory_size, self.is_ring)
        columns = {name: self._create_column((capacity + 1, *shape), dtype) for name, (shape, dtype) in layout.items()}
        self.capacity, self.columns = capacity, columns
        self.next_indices, self.previous_indices, self.age = columns["next"], columns["previous"], columns["age"]
        self.reward, self.terminal, self.mask = columns["reward"], columns["terminal"], columns["mask"]
        self.continuous, self.discrete = columns["continuous"], columns["discrete"]
        self.memory, self.log_prob = columns["memory"], columns["log_prob"]
        self.obs = [columns[f"obs{index}"] for index in range(len(self.spec.sensors))]
        for column in (self.age, self.next_indices, self.previous_indices):
            column[-1:] -= 1

    def _resize_columns(self, capacity: int) -> None:
        old_columns = self.columns
        self._allocate_columns(capacity)
        for name, column in old_columns.items():
            self.get_or_add_column(name, column.shape[1:])[: self.added_count] = column[: self.added_count]
