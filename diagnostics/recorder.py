"""Records what diagnosis needs of one behavior. It runs at every step, so it mostly keeps references to arrays."""

from typing import NamedTuple

import numpy as np

from unigym.core.types import Actions, Rows, Spec, Step
from unigym.diagnostics.transitions import Segment, is_elementwise

SAMPLE_DECISION_COUNT = 4096  # the initial sample, in which the policy is still nearly random
_MAX_SAMPLED_AGENT_COUNT = 64
_MAX_PENDING_BYTES = 2**22
_SNAPSHOT_INTERVAL = 13  # in steps; a prime, so that periodic episodes are sampled at every phase
_MAX_SNAPSHOT_ROW_COUNT = 128
_MAX_SNAPSHOT_IMAGE_COUNT = 2


class Snapshot(NamedTuple):
    """Some decisions of one step. `values` is (rows, size) per sensor, or only the extremes of a large one."""

    actions: Actions
    mask: np.ndarray
    values: tuple[np.ndarray, ...]


class Recording(NamedTuple):
    """What has happened since the last recording.

    Attributes:
        rewards: The reward that followed each decision, as the learner receives it.
        logged_reward_sum: Their sum before reward wrappers.
        returns, lengths, terminal: One entry per completed episode.
        max_open_length: The decisions so far in the longest open episode.
        segments: Further rows of the initial sample.
    """

    rewards: np.ndarray
    logged_reward_sum: float
    returns: np.ndarray
    lengths: np.ndarray
    terminal: np.ndarray
    max_open_length: int
    has_groups: bool
    segments: list[Segment]
    snapshots: list[Snapshot]

    def interleave_slots(self, index: int, count: int) -> "Recording":
        """Return a copy whose slots differ from those of the others among `count` environments."""
        return self._replace(segments=[each._replace(slot=each.slot * count + index) for each in self.segments])


class Recorder:
    """Sees every reward and episode, the first decisions of some agents, and a snapshot of every 13th step."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.remaining_sample_count = SAMPLE_DECISION_COUNT
        self._max_slot: float | None = None  # of the sampled agents
        self._has_groups = False
        self._step_count = self._pending_bytes = 0
        self._rewards: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = []
        self._episodes: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._pending_rows: list[tuple[Rows, Actions | None]] = []
        self._segments: list[Segment] = []
        self._snapshots: list[Snapshot] = []

    def add_step(self, step: Step) -> None:
        for rows in step:
            if len(rows.slot):
                self._rewards.append((rows.reward, rows.first, rows.raw_reward))
        if self.remaining_sample_count > 0 and step.ended.size:
            self._add_sample_rows(step.ended, None)

    def add_episodes(self, returns: np.ndarray, lengths: np.ndarray, terminal: np.ndarray) -> None:
        self._episodes.append((returns, lengths, terminal))

    @property
    def needs_actions(self) -> bool:
        """Whether the next `add_actions` would record anything. If not, `skip_actions` may replace it."""
        return self.remaining_sample_count > 0 or (self._step_count + 1) % _SNAPSHOT_INTERVAL == 2

    def skip_actions(self) -> None:
        self._step_count += 1

    def add_actions(self, rows: Rows, actions: Actions) -> None:
        if self.remaining_sample_count > 0:
            self._add_sample_rows(rows, actions)
        self._step_count += 1
        # With many agents a run has few steps, so the snapshots start early.
        if self._step_count % _SNAPSHOT_INTERVAL == 2:
            self._add_snapshot(rows, actions)

    def pop_recording(self, max_open_length: int) -> Recording:
        self._reduce_pending_rows()
        rewards, logged_sum = np.empty(0, np.float32), 0.0
        if self._rewards:
            parts, first_flags, raw_parts = zip(*self._rewards)
            is_outcome = ~np.concatenate(first_flags)
            logged = rewards = np.concatenate(parts)[is_outcome]
            if raw_parts[0] is not None:
                logged = np.concatenate([own if raw is None else raw for own, raw in zip(parts, raw_parts)])[is_outcome]
            logged_sum = float(logged.sum(dtype=np.float64))
        no_episodes = np.empty(0), np.empty(0, np.int64), np.empty(0, bool)
        returns, lengths, terminal = map(np.concatenate, zip(no_episodes, *self._episodes))
        segments, snapshots = self._segments, self._snapshots
        self._rewards, self._episodes, self._segments, self._snapshots = [], [], [], []
        return Recording(
            rewards, logged_sum, returns, lengths, terminal, max_open_length, self._has_groups, segments, snapshots
        )

    def _add_sample_rows(self, rows: Rows, actions: Actions | None) -> None:
        if rows.size > _MAX_SAMPLED_AGENT_COUNT and self._max_slot is None:
            self._max_slot = np.sort(rows.slot)[_MAX_SAMPLED_AGENT_COUNT - 1]
        if self._max_slot is not None:
            if not len(indices := np.flatnonzero(rows.slot <= self._max_slot)):
                return
            rows, actions = rows.take(indices), actions and Actions(*(part[indices] for part in actions))
        self._has_groups = self._has_groups or bool(rows.team and rows.team.group.any())
        self._pending_rows.append((rows, actions))
        self.remaining_sample_count -= rows.size if actions else 0
        self._pending_bytes += sum([obs.nbytes for obs in rows.obs])
        if self._pending_bytes > _MAX_PENDING_BYTES:
            self._reduce_pending_rows()

    def _reduce_pending_rows(self) -> None:
        if self._pending_rows:
            self._segments.append(Segment.from_rows(self.spec, self._pending_rows))
        self._pending_rows, self._pending_bytes = [], 0

    def _add_snapshot(self, rows: Rows, actions: Actions) -> None:
        mask, observations = rows.mask, rows.obs
        if rows.size > _MAX_SNAPSHOT_ROW_COUNT:
            stride = -(-rows.size // _MAX_SNAPSHOT_ROW_COUNT)
            indices = np.arange(self._step_count % stride, rows.size, stride)
            actions, mask = Actions(*(part[indices] for part in actions)), mask[indices]
            observations = tuple(
                obs[indices] if is_elementwise(sensor) else obs for sensor, obs in zip(self.spec.sensors, observations)
            )
        values = tuple(
            obs if is_elementwise(sensor) else _get_extremes(obs[:_MAX_SNAPSHOT_IMAGE_COUNT])
            for sensor, obs in zip(self.spec.sensors, observations)
        )
        self._snapshots.append(Snapshot(actions, mask, values))


def _get_extremes(obs: np.ndarray) -> np.ndarray:
    return np.array([[obs.min()], [obs.max()]] if obs.size else [[0]], np.float32)
