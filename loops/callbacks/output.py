"""Passing episodes, metrics and rendered frames to the logger and the viewer."""

from collections.abc import Collection
from typing import Any

from unigym.core.environment import Environment
from unigym.loggers.display import RunDetails
from unigym.loggers.logger import BaseLogger
from unigym.loggers.viewer import Viewer
from unigym.loops.callbacks.base import Callback
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.scoring import Scorer
from unigym.loops.state import TrainerState


class LoggingCallback(Callback):
    """Writes to `logger`, which the builder creates from the saved `state_dict`. `behaviors` is a live view."""

    def __init__(
        self, logger: BaseLogger, state: TrainerState, behaviors: Collection[str], scorer: Scorer | None = None
    ) -> None:
        self.logger, self.state, self.behaviors, self.scorer = logger, state, behaviors, scorer

    def on_episode_end(self, state: TrainerState, episodes: CompletedEpisodes) -> None:
        self.logger.log_episodes(episodes.behavior, state.step_count, episodes.returns, episodes.lengths)

    def on_step(self, state: TrainerState) -> None:
        if state.pending_metrics:
            self._flush_metrics()
        self.logger.update_progress(state.step_count, self._get_details)

    def state_dict(self) -> dict[str, Any]:
        self._flush_metrics()
        return self.logger.state_dict()

    def close(self) -> None:
        self._flush_metrics()
        self.logger.close(self.state.summary)

    def _get_details(self) -> RunDetails:
        state, details = self.state, RunDetails(ratings=self.state.ratings)
        if self.scorer and self.scorer.evaluator:
            details.evaluation_returns = {name: score.mean for name, score in state.scores.items()}
        budgets = [learner.progress for learner in self.scorer.learners.values()] if self.scorer else []
        # The run ends when the behavior that is furthest from its own `max_steps` gets there.
        if all(each.max_steps for each in budgets) and (
            fraction := min((each.get_fraction() for each in budgets), default=0)
        ):
            details.total_steps = round(state.step_count / fraction)
        return details

    def _flush_metrics(self) -> None:
        metrics, self.state.pending_metrics = self.state.pending_metrics, []
        for behavior, step, name, value in metrics:
            for each in self.behaviors if behavior is None else [behavior]:
                self.logger.log_metrics(each, step, {name: value})


class ViewerCallback(Callback):
    def __init__(self, viewer: Viewer, env: Environment) -> None:
        viewer.check_rendering(env)
        self.viewer, self.env = viewer, env

    def on_step(self, state: TrainerState) -> None:
        self.viewer.render_frame(self.env, state.episode_count)
