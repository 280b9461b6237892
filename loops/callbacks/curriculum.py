"""Applying curricula and resampled parameters to the environment."""

import logging
from collections.abc import Callable
from functools import partial

from unigym.core.errors import suggest_name
from unigym.core.parameters import CompletionCriterion
from unigym.loops.callbacks.base import Callback, CallbackList
from unigym.loops.collectors.base import Collector
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.state import TrainerState

log = logging.getLogger("unigym")


class ResampleCallback(Callback):
    """Sends new samples of the environment parameters every `resample_episodes` episodes."""

    def __init__(self, curriculum: CurriculumManager, collector: Collector) -> None:
        self.curriculum, self.collector = curriculum, collector

    def on_step(self, state: TrainerState) -> None:
        if self.curriculum.resample(state.episode_count):
            self.collector.set_parameters(self.curriculum.get_parameters())


class CurriculumCallback(Callback):
    """Starts the next lesson when its criterion is met, and raises `on_lesson_change`."""

    def __init__(
        self,
        curriculum: CurriculumManager,
        collector: Collector,
        get_progress: Callable[[str | None], float],
        callbacks: CallbackList,
    ) -> None:
        self.curriculum, self.collector = curriculum, collector
        self.get_progress, self.callbacks = get_progress, callbacks
        self._reported_keys: set[str] = set()  # in earlier lessons

    def on_episode_end(self, state: TrainerState, episodes: CompletedEpisodes) -> None:
        if len((current := episodes.select_current()).returns):
            self.curriculum.add_episodes(current)

    def on_step(self, state: TrainerState) -> None:
        curriculum = self.curriculum
        if not curriculum.met_criteria:
            curriculum.check_measures(partial(self._get_measure, state))
        if curriculum.met_criteria:
            self._reported_keys |= state.summary["environment"].keys()
            state.summary["environment"].clear()  # they describe the previous lesson
            self.collector.set_parameters(curriculum.get_parameters())
            self.callbacks.on_lesson_change(state)
            if curriculum.start_lessons():
                self.collector.reset()
            else:
                self.collector.start_lesson()

    def on_training_end(self, state: TrainerState) -> None:
        statistics = self._reported_keys | state.summary["environment"].keys()
        for parameter, criterion in self.curriculum.get_criteria():
            if criterion.key and criterion.key not in statistics:
                hint = suggest_name(criterion.key, statistics) if statistics else ""
                log.warning(
                    "The lesson of %s ends on %r, which has not been logged. %s", parameter, criterion.key, hint
                )

    def _get_measure(self, state: TrainerState, criterion: CompletionCriterion) -> float | None:
        if criterion.measure == "progress":
            return self.get_progress(criterion.behavior)
        if criterion.measure == "elo":
            ratings = [rating for name, rating in state.ratings.items() if criterion.behavior in (None, name)]
            return max(ratings, default=None)
        return state.summary["environment"].get(criterion.key)

    def get_metrics(self, _behavior: str) -> dict[str, float]:
        return {f"lesson/{name}": index for name, index in self.curriculum.lesson_indices.items()}
