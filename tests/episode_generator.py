"""Random asynchronous episodes for the property tests of storages."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from unigym.core.types import Rows, Sensor, Spec

SPEC = Spec((Sensor("x", "vector", (1,)),), 1)


def with_random_seeds(test):
    """Run `test(seed)` on 30 fixed seeds."""
    return settings(max_examples=30, deadline=None, derandomize=True)(given(st.integers(0, 10**6))(test))


class EpisodeGenerator:
    """Four slots whose agents request decisions, end and disappear at random.

    Each row has a unique id, counted from 1, which is both its observation and its reward.

    Attributes:
        episodes: The row ids of each episode, as the reference for a storage's links.
        terminal: The ids of the rows that terminate an episode.
    """

    def __init__(self, seed, frames=1):
        self.rng, self.frame_count, self.row_count = np.random.default_rng(seed), frames, 0
        self.episodes, self.open_episodes, self.terminal = [], {}, set()

    def step(self, storage):
        ended_slots = [slot for slot in self.open_episodes if self.rng.random() < 0.1]
        self._add_rows(storage, ended_slots, ended=True)
        for slot in list(self.open_episodes):
            if slot in ended_slots or self.rng.random() < 0.03:
                del self.open_episodes[slot]
        self._add_rows(storage, [slot for slot in self.rng.permutation(4) if self.rng.random() < 0.6], ended=False)

    def get_successors(self, row_id):
        episode = next(episode for episode in self.episodes if row_id in episode)
        return episode[episode.index(row_id) + 1 :]

    def get_frame_stack(self, row_id):
        episode = next(episode for episode in self.episodes if row_id in episode)
        return ([0] * self.frame_count + episode[: episode.index(row_id) + 1])[-self.frame_count :]

    def _add_rows(self, storage, slots, ended):
        if not slots:
            return
        first = np.array([slot not in self.open_episodes for slot in slots])
        terminal = (self.rng.random(len(slots)) < 0.5) & ended
        for slot, is_first, is_terminal in zip(slots, first, terminal):
            self.row_count += 1
            if is_first:
                self.open_episodes[slot] = []
                self.episodes.append(self.open_episodes[slot])
            self.open_episodes[slot].append(self.row_count)
            if is_terminal:
                self.terminal.add(self.row_count)
        stacks = np.float32([self.get_frame_stack(self.open_episodes[slot][-1]) for slot in slots])
        rows = Rows(np.array(slots), (stacks,), stacks[:, -1], first, terminal, np.zeros((len(slots), 0), bool))
        storage.add(rows, None, ended=ended)
        if not ended:
            storage.write_actions({"continuous": -stacks[:, -1:]})
