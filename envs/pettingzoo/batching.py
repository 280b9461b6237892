"""Batching of per-agent results into the `Step` of one behavior."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from unigym.core.types import NO_ROWS, Actions, Rows, Sensor, Step, TeamInfo
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.info_statistics import InfoStatistics
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.gym.sensor_transform import SensorTransform

_MIN_BATCH_ROW_COUNT = 3  # fewer rows are faster to write one by one


class RowBuffer:
    """Accumulates `Rows`. It stores the inputs of each `SensorTransform`, and transforms all rows in one batch."""

    def __init__(self, encoder: ObservationEncoder, capacity: int, *, is_final: bool) -> None:
        self.output_fields, self.encoder, self.is_final = encoder.fields, copy(encoder), is_final
        stored_fields: dict[tuple[str, str], Any] = {}
        for path, sensor, convert in self.output_fields:
            if isinstance(convert, SensorTransform):
                for name, (input_path, space) in convert.inputs.items():
                    stored_fields["input", name] = input_path, Sensor(name, "vector", space.shape, space.dtype), None
            else:
                stored_fields["sensor", sensor.name] = path, sensor, convert
        self.encoder.fields = list(stored_fields.values())
        self.obs, self.masks = self.encoder.allocate_arrays(capacity)
        self.arrays = dict(zip(stored_fields, self.obs))
        self.records: list[tuple[Any, ...]] = []
        self._pending_rows: list[tuple[AgentHandle, Any, Any, str]] = []  # with observation, mask and event
        # Conversions and the validation of pixels are done by row.
        self._can_batch = not any(convert or sensor.dtype == "uint8" for _, sensor, convert in self.encoder.fields)

    def add_row(
        self, handle: AgentHandle, observation: Any, info: Any, mask: Any, reward: Any, is_first: bool, terminated: bool
    ) -> None:
        """Call `write_pending_rows` before the environment runs again, since it may mutate `observation`."""
        mask = info.get(self.encoder.mask_key) if info and mask is None else mask
        self._pending_rows.append((handle, observation, mask, "reset" if is_first else "step"))
        self.records.append((handle.slot, float(reward), is_first, terminated, handle.group_id, handle.state))

    def write_pending_rows(self) -> None:
        encoder, rows, self._pending_rows = self.encoder, self._pending_rows, []
        start = len(self.records) - len(rows)
        is_batched = self._can_batch and len(rows) >= _MIN_BATCH_ROW_COUNT
        unwritten_arrays = () if is_batched and self._write_batch(start, [row[1] for row in rows]) else self.obs
        for index, (handle, observation, mask, event) in enumerate(rows, start):
            encoder.action_decoder = handle.batcher.agent_decoders[handle.agent]
            encoder.write_row(unwritten_arrays, self.masks, index, observation, mask, self.is_final, event)

    def pop_rows(self) -> Rows:
        count = len(self.records)
        if not count:
            return NO_ROWS
        slots, rewards, first, terminal, group_ids, states = zip(*self.records)
        obs = tuple([self._read_sensor(sensor, convert, count) for _, sensor, convert in self.output_fields])
        masks = self.masks[:count].copy()
        self.records, self.masks[:count] = [], True
        state = np.zeros((count, 0), np.float32) if states[0] is None else np.array(states)
        team = TeamInfo(np.array(group_ids, np.int64), np.zeros(count, np.float32), state)
        reward = np.array(rewards, np.float32)
        return Rows(np.array(slots, np.int64), obs, reward, np.array(first), np.array(terminal), masks, team)

    def _write_batch(self, start: int, observations: list[Any]) -> bool:
        """Return False unless every value has its sensor's shape. `write_row` then converts or rejects each one."""
        try:
            for array, (path, sensor, _) in zip(self.obs, self.encoder.fields):
                values = observations
                for key in path:
                    values = [value[key] for value in values]
                if (batch := np.array(values, array.dtype)).shape[1:] != sensor.shape:
                    return False
                array[start : start + len(batch)] = batch
        except (LookupError, TypeError, ValueError):
            return False
        return True

    def _read_sensor(self, sensor: Sensor, convert: Any, count: int) -> np.ndarray:
        if isinstance(convert, SensorTransform):
            return convert.transform_batch(*(self.arrays["input", name][:count] for name in convert.inputs))
        return self.arrays["sensor", sensor.name][:count].copy()


class BehaviorBatcher:
    """Collects the rows of up to `capacity` agents of one behavior, and routes their actions back."""

    def __init__(self, encoder: ObservationEncoder, capacity: int, info_statistics: InfoStatistics) -> None:
        self.encoder, self.capacity, self.info_statistics = encoder, capacity, info_statistics
        self.agent_decoders: dict[Any, ActionDecoder] = {}  # each agent's flat masks follow its own key order
        self.deciding_agents: list[AgentHandle] = []  # in row order
        self._allocate_buffers()

    def add_agent(self, agent: Any, action_space: Any) -> None:
        _, key_order, unbounded_limit, *_ = self.encoder.description
        self.agent_decoders[agent] = ActionDecoder(action_space, unbounded_limit, key_order)

    def match_interface(self, interface: dict[str, Any]) -> None:
        if (matched := self.encoder.match_interface(interface)) is not self.encoder:
            self.encoder = matched
            for agent, decoder in self.agent_decoders.items():
                self.add_agent(agent, decoder.original_space)
            self._allocate_buffers()

    def dispatch_actions(self, actions: Actions) -> None:
        for handle, action in zip(self.deciding_agents, self.encoder.action_decoder.decode(actions)):
            handle.pending_actions[handle.agent] = action
        self.deciding_agents = []

    def pop_step(self) -> Step:
        ended, branches = self.ended.pop_rows(), self.encoder.action_decoder.branches
        if ended.size and branches:
            # Turn-based games mask every action out of turn, but bootstrapping a truncated episode requires one.
            has_action = np.logical_or.reduceat(ended.mask, np.cumsum([0, *branches[:-1]]), 1)
            ended.mask[~has_action.repeat(branches, 1)] = True
        return Step(ended, self.deciding.pop_rows())

    def _allocate_buffers(self) -> None:
        self.ended = RowBuffer(self.encoder, self.capacity, is_final=True)
        self.deciding = RowBuffer(self.encoder, self.capacity, is_final=False)


class AgentHandle:
    """One agent of one environment. `pending_actions` is shared with that environment's adapter."""

    def __init__(
        self, agent: Any, batcher: BehaviorBatcher, slot: int, group_id: int, pending_actions: dict[Any, Any]
    ) -> None:
        self.agent, self.batcher, self.slot, self.group_id = agent, batcher, slot, group_id
        self.pending_actions = pending_actions
        self.decision_count = 0  # 0 outside an episode
        self.last_observation: Any = None
        self.state: np.ndarray | None = None

    def request_decision(self, observation: Any, reward: Any, info: Any, state: np.ndarray | None, mask: Any) -> None:
        """The caller must then call `batcher.deciding.write_pending_rows`."""
        is_first, self.last_observation, self.state = not self.decision_count, observation, state
        self.batcher.deciding.add_row(self, observation, info, mask, 0 if is_first else reward, is_first, False)
        self.batcher.deciding_agents.append(self)
        self.decision_count += 1

    def end_episode(
        self, observation: Any, reward: Any, info: Any, state: np.ndarray | None, terminated: bool, mask: Any = None
    ) -> None:
        """`observation` is None for a removed agent, whose previous observation is then used."""
        self.decision_count, self.state = 0, state
        self.batcher.info_statistics.add_info(info)
        observation = self.last_observation if observation is None else observation
        self.batcher.ended.add_row(self, observation, info, mask, reward, False, terminated)
        self.batcher.ended.write_pending_rows()
