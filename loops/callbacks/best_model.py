"""Chooses each behavior's best model, and at the end scores it on episodes that played no part in the choice."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from unigym.algorithms.model import copy_policy_weights
from unigym.checkpoints.manager import CheckpointManager
from unigym.core.scores import Score
from unigym.core.text import escape_unprintable
from unigym.loops.callbacks.base import Callback
from unigym.loops.callbacks.snapshots import Snapshotter
from unigym.loops.collectors.evaluator import Evaluator
from unigym.loops.learners.executor import wait_for_background_updates
from unigym.loops.scoring import Scorer, Scores
from unigym.loops.state import TrainerState

log = logging.getLogger("unigym")


@dataclass(eq=False)
class BestModelCallback(Callback):
    """Compares lower confidence bounds, so that a few lucky episodes do not outrank many good ones.

    Attributes:
        training_evaluator: Plays in the training environment once training is over, if there is no other.
    """

    manager: CheckpointManager
    snapshotter: Snapshotter
    scorer: Scorer
    training_evaluator: Evaluator | None

    def __post_init__(self) -> None:
        self.next_step, self.learners = inf, self.snapshotter.learners
        self._evaluated_step = self.scorer.state.step_count
        self._has_declined = False  # whether the last evaluation ranked below a best model

    def on_training_start(self, state: TrainerState) -> None:
        models = self.manager.best_models.items()
        state.best_scores = {
            name: Score(model.score, model.score_error, 0) for name, model in models if model.score is not None
        }

    def on_lesson_change(self, state: TrainerState) -> None:
        self._drop_best_models(state)

    def on_evaluation(self, state: TrainerState, scores: dict[str, float]) -> None:
        self._evaluated_step, self._has_declined = state.step_count, False
        for behavior, score in self._average_over_teams({name: state.scores[name] for name in scores}).items():
            best = state.best_scores.get(behavior)
            # At the target, an earlier and higher score was not confirmed.
            if not best or score.lower_bound >= best.lower_bound or state.stopped_by == "target":
                self._set_best(state, behavior, score, is_current=True)
            else:
                self._has_declined = True
        league = self.scorer.league if self.scorer.evaluator and not state.stopped_by else None
        if league and league.renew_evaluation_opponents(state.step_count):
            is_stochastic = self.scorer.config.run.evaluation.stochastic
            for behavior, score in self._average_over_teams(self._play_best_models(is_stochastic)).items():
                self._set_best(state, behavior, score, is_current=False)

    def on_training_end(self, state: TrainerState) -> None:
        try:
            # Self-play's evaluations can lie far apart, so a later model is preferred unless the last one had declined.
            is_outdated = self.scorer.league and state.step_count > self._evaluated_step and not self._has_declined
            if is_outdated and state.stopped_by != "error":
                self._drop_best_models(state)
            if not state.error and state.best_scores and self._can_play():
                self._score_best_models(state)
        finally:
            for behavior, score in state.best_scores.items():
                state.summary["behaviors"][behavior]["best_return"] = score.mean

    def _drop_best_models(self, state: TrainerState) -> None:
        self.manager.invalidate_best()
        state.best_scores.clear()

    def _can_play(self) -> bool:
        """The training environment is used only after a run that is long beside one episode of every agent."""
        return bool(self.scorer.can_evaluate() or (self.training_evaluator and self._is_affordable()))

    def _is_affordable(self) -> bool:
        return self.scorer.min_step_count <= 2 * self.scorer.final_step_limit

    def _score_best_models(self, state: TrainerState) -> None:
        # Training episodes are sampled, so without an evaluator the scores so far are of the stochastic policy.
        is_stochastic = self.scorer.config.run.evaluation.stochastic or not self.scorer.evaluator
        best_models = self.manager.best_models
        if any(best_models[name].steps != state.step_count for name in state.best_scores):
            latest = self._average_over_teams(state.scores)
            for behavior, score in self._average_over_teams(self._play_best_models(is_stochastic)).items():
                is_current = behavior in latest and latest[behavior].mean > score.mean
                self._set_best(state, behavior, latest[behavior] if is_current else score, is_current=is_current)
        is_affordable = self._is_affordable()
        if not self.scorer.evaluator and any(best_models[name].steps == state.step_count for name in state.best_scores):
            # The latest model's score is a mean of training episodes, most of which earlier weights played.
            for behavior, score in self._average_over_teams(self._play_best_models(is_stochastic)).items():
                self._set_best(state, behavior, score, is_current=False)
        can_sample = any(learner.model.algorithm.actor.is_stochastic for learner in self.learners.values())
        if can_sample and is_affordable:
            for behavior, other in self._average_over_teams(self._play_best_models(not is_stochastic)).items():
                if best := state.best_scores.get(behavior):
                    _report_both_scores(state, behavior, *((other, best) if is_stochastic else (best, other)))

    def _play_best_models(self, is_stochastic: bool) -> Scores:
        interfaces = {name: model.interface for name, model in self.manager.best_models.items()}
        evaluator = self.scorer.evaluator or self.training_evaluator
        with self._load_best_weights():
            result = self.scorer.play_until_precise(
                purpose="best", is_stochastic=is_stochastic, interfaces=interfaces, evaluator=evaluator
            )
        return result.scores if result else {}

    @contextmanager
    def _load_best_weights(self) -> Iterator[None]:
        wait_for_background_updates()
        algorithms = {name: self.learners[name].model.algorithm for name in self.manager.best_models}
        latest = {name: copy_policy_weights(algorithm.state_dict()) for name, algorithm in algorithms.items()}
        try:
            for name, algorithm in algorithms.items():
                algorithm.load_state_dict(copy_policy_weights(self.manager.best_models[name].weights), strict=False)
            yield
        finally:
            for name, algorithm in algorithms.items():
                algorithm.load_state_dict(latest[name], strict=False)

    def _set_best(self, state: TrainerState, behavior: str, score: Score, *, is_current: bool) -> None:
        # Against opponents that improve, training returns are not comparable, so the latest model counts as the best.
        if self.learners[behavior].model.settings.self_play and not self.scorer.evaluator:
            return
        if model := self.snapshotter.snapshot_model(behavior) if is_current else self.manager.best_models.get(behavior):
            self.manager.set_best(model, score)
            state.best_scores[behavior] = score

    def _average_over_teams(self, scores: Scores) -> Scores:
        means = self.learners.average_over_teams({name: score.mean for name, score in scores.items()})
        errors = self.learners.average_over_teams({name: score.standard_error for name, score in scores.items()})
        return {name: Score(means[name], errors[name], score.episode_count) for name, score in scores.items()}


def _report_both_scores(state: TrainerState, behavior: str, greedy: Score, stochastic: Score) -> None:
    state.summary["behaviors"][behavior] |= {"greedy_return": greedy.mean, "stochastic_return": stochastic.mean}
    if greedy.differs_from(stochastic):
        log.info(
            "%s: the best model scores %s with greedy actions, and %s with sampled ones.",
            *map(escape_unprintable, (behavior, greedy, stochastic)),
        )
