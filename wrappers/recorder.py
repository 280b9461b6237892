"""Recording of complete episodes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

import numpy as np

from unigym.core.environment import Environment
from unigym.core.recordings import Recording, unstack_spec
from unigym.core.types import Actions, Rows, Step
from unigym.wrappers.base import Wrapper


@dataclass
class _EpisodeBuffer:
    rows: list[Rows] = field(default_factory=list)
    actions: list[Actions] = field(default_factory=list)


class Recorder(Wrapper):
    """Records episodes, without frame stacking.

    Args:
        on_episode: Called with each recorded episode when it ends.
        max_episodes: Record the first episodes of each behavior to start. The first to end would be biased short.
    """

    def __init__(self, env: Environment, on_episode: Callable[[Recording], None], max_episodes: float = inf) -> None:
        super().__init__(env)
        self.on_episode, self.max_episodes = on_episode, max_episodes
        self._open_episodes: dict[tuple[str, int], _EpisodeBuffer] = {}  # by behavior and slot
        self._started_counts: Counter[str] = Counter()
        self._deciding_slots: dict[str, list[int]] = {}

    @property
    def is_finished(self) -> bool:
        """Whether `max_episodes` episodes of every behavior have been recorded."""
        return not self._open_episodes and min(self._started_counts.values(), default=0) >= self.max_episodes

    def send(self, actions: dict[str, Actions]) -> None:
        for behavior, behavior_actions in actions.items():
            for row, slot in enumerate(self._deciding_slots[behavior]):
                if episode := self._open_episodes.get((behavior, slot)):
                    episode.actions.append(Actions(*(array[row].copy() for array in behavior_actions)))
        super().send(actions)

    def transform_step(self, behavior: str, step: Step) -> Step:
        ended, deciding = step
        for row, slot in enumerate(ended.slot.tolist()):
            if episode := self._open_episodes.pop((behavior, slot), None):
                self._finish_episode(behavior, episode, ended.take([row]))
        self._deciding_slots[behavior] = deciding.slot.tolist()
        for row, slot in enumerate(self._deciding_slots[behavior]):
            if deciding.first[row]:
                if self._open_episodes.pop((behavior, slot), None):  # its agent was removed without a terminal step
                    self._started_counts[behavior] -= 1
                if self._started_counts[behavior] < self.max_episodes:
                    self._started_counts[behavior] += 1
                    self._open_episodes[behavior, slot] = _EpisodeBuffer()
            if episode := self._open_episodes.get((behavior, slot)):
                episode.rows.append(deciding.take([row]))
        return step

    def _finish_episode(self, behavior: str, episode: _EpisodeBuffer, final_row: Rows) -> None:
        rows, spec = Rows.concatenate(*episode.rows, final_row), unstack_spec(self.env.specs[behavior])
        frames = (array[..., array.shape[-1] - sensor.shape[-1] :] for array, sensor in zip(rows.obs, spec.sensors))
        rows = rows._replace(obs=tuple(frames), team=None)
        actions = Actions(*map(np.stack, zip(*episode.actions, episode.actions[-1])))
        is_final = np.arange(rows.size) == rows.size - 1
        self.on_episode(Recording("", behavior, spec, rows, actions, is_final, self.spaces.get(behavior)))
