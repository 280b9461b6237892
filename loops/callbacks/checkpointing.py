"""When checkpoints are saved."""

import time
from collections.abc import Callable
from math import inf

from unigym.checkpoints.manager import CheckpointManager
from unigym.loops.callbacks.base import Callback
from unigym.loops.callbacks.snapshots import Snapshotter
from unigym.loops.state import TrainerState
from unigym.settings.run import CheckpointSettings

_MIN_TRAINING_RATIO = 33  # seconds of training per second of saving


def _get_next_multiple(count: int, interval: int | None) -> float:
    return (count // interval + 1) * interval if interval else inf


class CheckpointCallback(Callback):
    """`on_interval` is called with the step of each checkpoint that `settings.steps` schedules, except a final one."""

    def __init__(
        self,
        manager: CheckpointManager,
        snapshotter: Snapshotter,
        settings: CheckpointSettings,
        on_interval: Callable[[int], None],
    ) -> None:
        self.on_interval = on_interval
        self.manager, self.snapshotter, self.settings = manager, snapshotter, settings
        self.learners = snapshotter.learners
        self.has_final_checkpoint, self._due_step = False, inf

    def on_training_start(self, state: TrainerState) -> None:
        self._schedule_next_save(state, 0)

    def is_interval_due(self, state: TrainerState) -> bool:
        return state.step_count >= self._due_step

    def on_step(self, state: TrainerState) -> None:
        is_due = self.is_interval_due(state) or state.episode_count >= self._due_episode
        if (is_due or time.monotonic() >= self._due_time) and not state.stopped_by:
            start_time = time.monotonic()
            self._save_checkpoint(state, is_final=False)
            if self.is_interval_due(state):
                self.on_interval(state.step_count)
            self._schedule_next_save(state, time.monotonic() - start_time)

    def on_training_end(self, state: TrainerState) -> None:
        self._save_checkpoint(state, is_final=True)
        self.has_final_checkpoint = True

    def _save_checkpoint(self, state: TrainerState, *, is_final: bool) -> None:
        state.timer.start_phase("saving")
        self.manager.save(self.snapshotter.snapshot_training, self.learners.get_resolved_settings(), is_final=is_final)

    def _schedule_next_save(self, state: TrainerState, save_seconds: float) -> None:
        settings = self.settings
        self._due_step = _get_next_multiple(state.step_count, settings.steps)
        self._due_episode = _get_next_multiple(state.episode_count, settings.episodes)
        interval_seconds = inf if settings.episodes else max(settings.seconds, _MIN_TRAINING_RATIO * save_seconds)
        self._due_time = time.monotonic() + interval_seconds
