"""Callbacks: the training loop's hooks for stopping, curricula, evaluation, logging and checkpoints."""

from typing import Any

from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.state import TrainerState


class Callback:
    """Override any of these methods, and pass an instance as `unigym.train(..., callbacks=[...])`.

    Attributes:
        next_step: `on_step` is skipped until `state.step_count` reaches this. Advance it to be called periodically.
    """

    next_step: float = 0

    def on_training_start(self, state: TrainerState) -> None:
        """Called before the first step, also in a resume."""

    def on_episode_end(self, state: TrainerState, episodes: CompletedEpisodes) -> None:
        """Called with the episodes of one behavior that ended in a step, before `on_step`."""

    def on_step(self, state: TrainerState) -> None:
        """Called after a step of the environment, which may hold the decisions of many agents."""

    def on_lesson_change(self, state: TrainerState) -> None:
        """Called when a curriculum starts a new lesson."""

    def on_evaluation(self, state: TrainerState, scores: dict[str, float]) -> None:
        """Called with the new mean returns, by behavior."""

    def on_training_end(self, state: TrainerState) -> None:
        """Called however the run stops. See `state.stopped_by`."""

    def state_dict(self) -> dict[str, Any]:
        """Return plain values, arrays and tensors. Checkpoints store them under the class's name."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Called in a resume, before `on_training_start`."""


class CallbackList:
    """Forwards events to callbacks, in the order in which they were added.

    Args:
        saved_states: A result of `state_dict`, which `add` loads into each callback.
    """

    def __init__(self, saved_states: dict[str, Any] | None = None) -> None:
        self._saved_states = saved_states or {}
        self._callbacks: dict[str, Callback] = {}

    @property
    def callbacks(self) -> list[Callback]:
        return list(self._callbacks.values())

    def add(self, *callbacks: Callback) -> None:
        for callback in callbacks:
            key = type(callback).__name__
            while key in self._callbacks:  # a second instance of a class
                key += "+"
            self._callbacks[key] = callback
            if saved := self._saved_states.get(key):
                callback.load_state_dict(saved)

    def on_training_start(self, state: TrainerState) -> None:
        for callback in self._callbacks.values():
            callback.on_training_start(state)

    def on_episode_end(self, state: TrainerState, episodes: CompletedEpisodes) -> None:
        for callback in self._callbacks.values():
            callback.on_episode_end(state, episodes)

    def on_step(self, state: TrainerState) -> None:
        for callback in self._callbacks.values():
            if state.step_count >= callback.next_step:
                callback.on_step(state)

    def on_lesson_change(self, state: TrainerState) -> None:
        for callback in self._callbacks.values():
            callback.on_lesson_change(state)

    def on_evaluation(self, state: TrainerState, scores: dict[str, float]) -> None:
        for callback in self._callbacks.values():
            callback.on_evaluation(state, scores)

    def state_dict(self) -> dict[str, Any]:
        return {key: state for key, callback in self._callbacks.items() if (state := callback.state_dict())}
