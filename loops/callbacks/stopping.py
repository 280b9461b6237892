"""Stopping at the budgets of steps, episodes and seconds."""

import logging
from collections.abc import Iterator
from math import inf
from time import monotonic

from unigym.loops.callbacks.base import Callback
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.state import TrainerState
from unigym.settings.run import RunSettings

log = logging.getLogger("unigym")


class StopCallback(Callback):
    def __init__(self, run: RunSettings, learners: LearnerGroup) -> None:
        """Create it before a resume restores the timer, so that `max_seconds` counts from this start."""
        self.deadline = monotonic() + (run.max_seconds or inf) - learners.state.timer.get_total_seconds()
        self.total_steps, self.max_episode, self.learners = run.total_steps or inf, run.max_episode or inf, learners

    def on_training_start(self, state: TrainerState) -> None:
        self.on_step(state)
        if options := [option for _, option in self._iterate_reached_limits(state)]:
            log.warning("The run has used its budget. To continue, raise %s.", " and ".join(options))

    def on_step(self, state: TrainerState) -> None:
        for reason, _ in self._iterate_reached_limits(state):
            state.request_stop(reason)
            return

    def _iterate_reached_limits(self, state: TrainerState) -> Iterator[tuple[str, str]]:
        """Yield the stop reason of each, and the option that raises it."""
        if state.step_count >= self.total_steps:
            yield "steps", "--total-steps"
        if self.learners.is_finished:
            yield "steps", "max_steps, in the settings file or with --set"
        if state.episode_count >= self.max_episode:
            yield "episodes", "--max-episode"
        if monotonic() >= self.deadline:
            yield "seconds", "--max-seconds"
