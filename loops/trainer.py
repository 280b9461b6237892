"""The one loop, which serves training and inference."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unigym.core.environment import EnvironmentClosedError
from unigym.core.errors import UnigymError
from unigym.loops.callbacks.base import Callback, CallbackList
from unigym.loops.collectors.base import Collector
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.state import TrainerState

log = logging.getLogger("unigym")


@dataclass
class Trainer:
    """Steps a collector, updates the learners while the environment simulates, and notifies the callbacks."""

    collector: Collector
    learners: LearnerGroup
    callbacks: CallbackList
    state: TrainerState
    run_directory: Path

    def step(self) -> None:
        """Take one step of the environment, and do whatever is due."""
        state = self.state
        self.collector.step_async()
        state.timer.start_phase("learning")
        self.learners.run_updates(should_pause=self.collector.is_ready)
        completed = self.collector.step_wait()
        state.timer.start_phase("logging")
        for episodes in completed:
            state.episode_count += len(episodes.returns)
            self.callbacks.on_episode_end(state, episodes)
        self.callbacks.on_step(state)

    def run(self, run_phases: Callable[[], None]) -> None:
        """Call `run_phases`, which calls `step` until the run stops, and then complete `state.summary`.

        Every callback's `on_training_end` is called, even if the loop or another callback raises.
        """
        with ExitStack() as stack:
            stack.callback(self._complete_summary)
            for callback in reversed(self.callbacks.callbacks):
                stack.callback(self._end_callback, callback)
            with self._record_stop_reason():
                self.callbacks.on_training_start(self.state)
                run_phases()
                self.state.stopped_by = self.state.stopped_by or "interrupt"  # a user's loop returned early

    def _end_callback(self, callback: Callback) -> None:
        with self._record_stop_reason():
            callback.on_training_end(self.state)

    @contextmanager
    def _record_stop_reason(self) -> Iterator[None]:
        state = self.state
        try:
            yield
        except EnvironmentClosedError as error:
            state.stopped_by, state.error = "interrupt", error
            log.info("%s", error)
        except BaseException as error:
            state.stopped_by, state.error = "interrupt" if isinstance(error, KeyboardInterrupt) else "error", error
            if state.stopped_by == "error":
                log.error("%s", error, exc_info=not isinstance(error, UnigymError), extra={"file_only": True})
            raise

    def _complete_summary(self) -> None:
        state = self.state
        state.summary = {
            "steps": state.step_count,
            "episodes": state.episode_count,
            "seconds": round(state.timer.get_total_seconds(), 3),
            "stopped_by": state.stopped_by,
            **state.summary,
            "time": {phase: round(seconds, 3) for phase, seconds in state.timer.phase_seconds.items()},
        }
