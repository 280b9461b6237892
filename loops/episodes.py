"""Per-agent episode returns and lengths."""

from typing import Any, NamedTuple, Self

import numpy as np

from unigym.core.types import Rows, Step, grow_for_slots

_COLUMNS = ("slots", "returns", "lengths", "group_returns", "is_current", "is_terminated")


class CompletedEpisodes(NamedTuple):
    """Episodes of one behavior that ended in the same step. Each array has the shape (episodes,).

    Attributes:
        slots: The agent of each episode.
        returns: Undiscounted sums of the environment's rewards, group rewards included.
        lengths: In decisions.
        agent_count: The largest number of agents that have decided in one step.
        is_representative: Whether most decisions lie in completed episodes. Before that, only short ones have ended.
        group_returns: The part of `returns` that is group reward.
        is_current: With a curriculum, whether the episode began in the current lesson.
        is_terminated: False for a truncated episode.
    """

    behavior: str
    slots: np.ndarray
    returns: np.ndarray
    lengths: np.ndarray
    agent_count: int
    is_representative: bool
    group_returns: np.ndarray
    is_current: Any = None
    is_terminated: Any = None

    def select_current(self) -> Self:
        """Return the episodes that began in the current lesson."""
        return self if self.is_current is None else self.take(self.is_current)

    def take(self, index: Any) -> Self:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return self._replace(**{name: column[index] for name, column in columns.items() if column is not None})


def concatenate_episodes(parts: list[CompletedEpisodes]) -> CompletedEpisodes:
    columns = {name: [getattr(part, name) for part in parts] for name in _COLUMNS}
    joined: dict[str, Any] = {name: np.concatenate(own) for name, own in columns.items() if own[0] is not None}
    return parts[-1]._replace(**joined)


class EpisodeTracker:
    """Sums one behavior's episodes. A reward that comes with an episode's first observation is not counted."""

    def __init__(self, behavior: str) -> None:
        self.behavior = behavior
        # Return and length as one complex number per slot, so that a step costs one update of one table.
        self.sums = np.zeros(1, complex)
        self.group_sums = np.zeros(0)  # empty until a row has a group
        self.is_shortened = np.zeros(0, bool)  # by slot; empty unless episodes were staggered
        self.agent_count = self.decision_count = self.completed_decision_count = 0

    def mark_shortened(self) -> None:
        """Do not report the open episodes."""
        self.is_shortened = np.ones(len(self.sums), bool)

    def update(self, step: Step) -> CompletedEpisodes | None:
        """Add the rewards of `step`, and return the episodes that it ends."""
        ended, deciding = step
        episodes = None
        if ended.size:
            sums = self.sums[ended.slot]
            returns, lengths = sums.real + ended.logged_reward, sums.imag.astype(np.int64)
            self.completed_decision_count += int(lengths.sum())
            representative = 2 * self.completed_decision_count >= self.decision_count
            group_returns = self._sum_group_rewards(ended)
            episodes = CompletedEpisodes(
                self.behavior, ended.slot, returns, lengths, self.agent_count, representative, group_returns
            )._replace(is_terminated=ended.terminal)
            if len(self.is_shortened):
                is_scored, self.is_shortened[ended.slot] = ~self.is_shortened[ended.slot], False
                episodes = episodes.take(is_scored) if is_scored.any() else None
        if count := deciding.size:
            self.agent_count, self.decision_count = max(self.agent_count, count), self.decision_count + count
            self.sums = grow_for_slots(self.sums, deciding.slot)
            sums = self.sums[deciding.slot] + deciding.logged_reward
            sums[deciding.first] = 0
            self.sums[deciding.slot] = sums + 1j
            if deciding.team or len(self.group_sums):
                group_sums = self._sum_group_rewards(deciding)
                self.group_sums[deciding.slot] = np.where(deciding.first, 0, group_sums)
        return episodes

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self.sums, "group_sums": self.group_sums, "is_shortened": self.is_shortened}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums = np.asarray(state["sums"]).copy()
        self.group_sums = np.asarray(state.get("group_sums", ())).copy()
        self.is_shortened = np.asarray(state.get("is_shortened", ())).astype(bool)
        self.decision_count = int(self.sums.imag.sum())

    def _sum_group_rewards(self, rows: Rows) -> np.ndarray:
        """Return each row's group return so far."""
        if not (rows.team or len(self.group_sums)):
            return np.zeros(rows.size)
        self.group_sums = grow_for_slots(self.group_sums, rows.slot)
        return self.group_sums[rows.slot] + (rows.team.reward if rows.team else 0)


class LessonEpisodeTracker(EpisodeTracker):
    """Also tracks whether each episode began in the current lesson."""

    def __init__(self, behavior: str) -> None:
        super().__init__(behavior)
        self.is_current = np.ones(1, bool)
        # Unity restarts an agent at once, but its first row may come some steps later.
        self.restarting_count = self.outdated_restart_count = 0

    def start_lesson(self) -> None:
        """Mark the open episodes, which began with the parameters of the previous lesson."""
        self.is_current[:] = False
        self.outdated_restart_count = self.restarting_count

    def update(self, step: Step) -> CompletedEpisodes | None:
        ended, deciding = step
        if episodes := super().update(step):
            episodes = episodes._replace(is_current=self.is_current[episodes.slots])
        started = deciding.slot[deciding.first]
        self.restarting_count = min(max(self.restarting_count + ended.size - len(started), 0), self.agent_count)
        if deciding.size:
            self.is_current = grow_for_slots(self.is_current, deciding.slot)
            self.is_current[started] = np.arange(len(started)) >= self.outdated_restart_count
            self.outdated_restart_count = max(self.outdated_restart_count - len(started), 0)
        return episodes

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"is_current": self.is_current}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """`state` may come from a run that had no curriculum."""
        super().load_state_dict(state)
        self.is_current = np.asarray(state.get("is_current", np.ones(len(self.sums), bool))).copy()
