"""Publishes one behavior's policy versions to the rollout workers, and receives their chunks."""

from abc import ABC, abstractmethod
from collections import defaultdict
from math import inf
from statistics import fmean
from typing import NamedTuple

import numpy as np

from unigym.buffers.base import Buffer
from unigym.buffers.chunks import Chunk, append_chunk, split_member_chunk
from unigym.buffers.rollout import RolloutBuffer
from unigym.core.types import Rows, grow_for_slots
from unigym.loops.collectors.messages import PolicyState
from unigym.loops.learners.base import BehaviorLearner, Learner
from unigym.loops.learners.team_member import TeamMember

WARMUP_VERSION = -inf
_WARMUP_CHUNK_SIZE = 64
_REPLAY_CHUNK_SIZE = 256


class ChunkOrigin(NamedTuple):
    """The worker that a result comes from. `versions` are those of the policies that acted, by behavior."""

    worker_index: int
    live_worker_count: int
    versions: dict[str, int]

    def get_version(self, behavior: str) -> float:
        return self.versions.get(behavior, WARMUP_VERSION)


class ChunkReceiver(ABC):
    """On-policy, chunks from more than `max_lag` versions ago are dropped."""

    def __init__(self, learner: BehaviorLearner, worker_count: int, max_lag: int) -> None:
        self.learner, self.worker_count, self.max_lag = learner, worker_count, max_lag
        self.policy: PolicyState | None = None
        self.version = 0
        self._policy_key: tuple[bool, int] | None = None
        self._agent_count = 1
        self._lags: list[float] = []
        self._dropped_step_count = 0

    @property
    @abstractmethod
    def buffer(self) -> Buffer: ...

    @property
    def min_version(self) -> float:
        is_limited = self.policy and isinstance(self.buffer, RolloutBuffer)
        return self.version - self.max_lag if is_limited else WARMUP_VERSION

    def refresh_policy(self) -> None:
        """Publish a new version after pretraining and after updates. During the warm-up, only if the policy acts."""
        learner = self.learner
        has_warmed_up = learner.progress.warmup_end_step is not None
        key = has_warmed_up, learner.update_count
        if (has_warmed_up or learner.model.settings.warmup == "policy") and key != self._policy_key:
            self.policy, self._policy_key = PolicyState.from_model(learner.model), key
            self.version += 1

    def get_chunk_size(self, live_worker_count: int) -> int:
        """Return the decisions per chunk. One chunk per worker fills a rollout, so the lag is about one version."""
        if self.learner.progress.warmup_end_step is None:
            return _WARMUP_CHUNK_SIZE
        if not isinstance(buffer := self.buffer, RolloutBuffer):
            return _REPLAY_CHUNK_SIZE
        decision_count = buffer.settings.rollout * (buffer.storage.spec.member_count or 1)
        return max(-(-decision_count // live_worker_count), buffer.min_horizon * self._agent_count)

    def collect_metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        if isinstance(self.buffer, RolloutBuffer):
            metrics["collectors/dropped"] = self._dropped_step_count
        if self._lags:
            metrics |= {"collectors/lag": fmean(self._lags), "collectors/largest_lag": max(self._lags)}
        self._lags, self._dropped_step_count = [], 0
        return metrics

    def _count_chunk(self, chunk: Chunk, version: float, *, is_dropped: bool) -> None:
        if is_dropped and version > WARMUP_VERSION:
            self._dropped_step_count += chunk.decision_count
        elif self.policy and version > WARMUP_VERSION:
            self._lags.append(self.version - version)


class BufferReceiver(ChunkReceiver):
    """Appends whole chunks to the buffer of a behavior that learns alone."""

    learner: Learner

    def __init__(self, learner: Learner, worker_count: int, max_lag: int) -> None:
        super().__init__(learner, worker_count, max_lag)
        self._slot_versions = np.full(1, WARMUP_VERSION)  # of the policy that acted on each slot's pending row

    @property
    def buffer(self) -> Buffer:
        return self.learner.buffer

    def add_chunk(self, chunk: Chunk, origin: ChunkOrigin) -> None:
        if self.learner.progress.is_finished:
            return
        self.learner.progress.add_steps(chunk.decision_count)
        self._agent_count, version = chunk.agent_count, origin.get_version(self.learner.model.behavior)
        slots = chunk.rows.slot * self.worker_count + origin.worker_index
        self._slot_versions = grow_for_slots(self._slot_versions, slots, WARMUP_VERSION)
        is_stale = self._slot_versions[slots] < self.min_version
        self._slot_versions[slots] = version
        self._count_chunk(chunk, version, is_dropped=version < self.min_version)
        if version >= self.min_version:
            # The buffer's horizon applies to the agents of all workers together.
            chunk = chunk._replace(agent_count=chunk.agent_count * origin.live_worker_count)
            append_chunk(self.buffer.storage, chunk, slots, is_stale)


class MemberReceiver(ChunkReceiver):
    """Receives the chunks of a behavior that learns with its team. See `add_member_chunks`."""

    learner: TeamMember

    def __init__(self, learner: TeamMember, worker_count: int, max_lag: int) -> None:
        super().__init__(learner, worker_count, max_lag)
        self._worker_versions = [WARMUP_VERSION] * worker_count  # of each worker's last chunk, unless it was dropped

    @property
    def buffer(self) -> Buffer:
        return self.learner.team.learner.buffer

    def start_chunk(self, chunk: Chunk, origin: ChunkOrigin, *, is_dropped: bool) -> None:
        """Drop the worker's open team episodes if they cannot continue, so that no transition spans a gap."""
        behavior, team, index = self.learner.model.behavior, self.learner.team, origin.worker_index
        self._agent_count, version = chunk.agent_count, origin.get_version(behavior)
        self._count_chunk(chunk, version, is_dropped=is_dropped)
        if is_dropped or self._worker_versions[index] < self.min_version:
            team.batcher.registry.remove_teams(team.behaviors.index(behavior), slice(index, None, self.worker_count))
        self._worker_versions[index] = WARMUP_VERSION if is_dropped else version
        if is_dropped:
            self.learner.progress.add_steps(chunk.decision_count)

    def interleave_ids(self, rows: Rows, worker_index: int) -> Rows:
        """Make the slots and group ids of one worker distinct from those of the others."""
        if team := rows.team:
            team = team._replace(group=np.where(team.group, team.group * self.worker_count + worker_index, 0))
        return rows._replace(slot=rows.slot * self.worker_count + worker_index, team=team)


def create_receiver(learner: BehaviorLearner, worker_count: int, max_lag: int) -> ChunkReceiver:
    if isinstance(learner, TeamMember):
        return MemberReceiver(learner, worker_count, max_lag)
    assert isinstance(learner, Learner)
    return BufferReceiver(learner, worker_count, max_lag)


def add_chunks(receivers: dict[str, ChunkReceiver], chunks: dict[str, Chunk], origin: ChunkOrigin) -> None:
    """Store the `chunks` of one result, by behavior."""
    members = {}
    for name, chunk in chunks.items():
        receiver = receivers[name]
        receiver.refresh_policy()
        if isinstance(receiver, BufferReceiver):
            receiver.add_chunk(chunk, origin)
        elif isinstance(receiver, MemberReceiver):
            members[name] = receiver
    add_member_chunks(members, chunks, origin)


def add_member_chunks(receivers: dict[str, MemberReceiver], chunks: dict[str, Chunk], origin: ChunkOrigin) -> None:
    """Repeat the worker's steps with the calls that a local collector makes. Teammates are dropped together."""
    stale_names = {name for name, receiver in receivers.items() if origin.get_version(name) < receiver.min_version}
    steps = defaultdict(list)
    for name, receiver in receivers.items():
        is_dropped = not stale_names.isdisjoint(receiver.learner.teammates)
        receiver.start_chunk(chunks[name], origin, is_dropped=is_dropped)
        chunk = chunks[name]._replace(rows=receiver.interleave_ids(chunks[name].rows, origin.worker_index))
        for step_index, rows, columns, ended in () if is_dropped else split_member_chunk(chunk):
            steps[step_index].append((receiver.learner, rows, columns, ended))
    for _, parts in sorted(steps.items()):
        for member, rows, columns, ended in parts:
            member.writer.add(rows, columns.get("memory"), ended=ended)
        for member, rows, columns, ended in parts:
            if not ended:  # a runner returns the next recurrent state as `memory`
                next_memory = {"memory": columns["next_memory"]} if "next_memory" in columns else {}
                member.writer.write_actions(rows, columns | next_memory)
        for member, *_ in parts:
            member.team.assemble_rows()
    for name, receiver in receivers.items():
        # The buffer's horizon applies to the teams of all workers together.
        team = receiver.learner.team
        member_count = team.team_spec.roles[team.behaviors.index(name)].member_count
        team_count = chunks[name].agent_count // member_count * origin.live_worker_count
        receiver.buffer.storage.max_agent_count = max(receiver.buffer.storage.max_agent_count, team_count)
