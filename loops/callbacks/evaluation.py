"""Scoring each behavior: on separate episodes if there is an evaluator, and otherwise on recent training episodes."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from statistics import fmean, pvariance
from typing import Any

from unigym.core.scores import NO_SCORE, Score
from unigym.loops.callbacks.base import Callback, CallbackList
from unigym.loops.collectors.evaluator import EvaluationResult
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.scoring import Scorer, Scores
from unigym.loops.state import TrainerState

_MIN_INTERVAL_STEPS = 2000
_TARGET_TRAINING_RATIO = 3  # training steps per evaluation step, while a target may end the run
_BASE_BUDGET_FRACTION = 0.45  # for each evaluation's first episodes. The rest is saved for close comparisons
_PRIOR_EPISODE_COUNT = 5
_NOISY_EPISODE_COUNT, _MAX_RELATIVE_ERROR = 80, 0.05
_STATE_KEYS = ("next_step", "last_step", "history", "variances", "success_rate")
_SCORER_KEYS = ("max_step", "max_training_length", "spent_step_count")


@dataclass(eq=False)
class EvaluationCallback(Callback):
    """Sets `state.scores`, raises `on_evaluation`, stops the run at its target, and writes the scores to the summary.

    Attributes:
        history: For each evaluation: steps, seconds, seconds spent evaluating, and the mean score.
        scores: By behavior, the latest evaluation, with its sample standard error.
        variances: By behavior, of the returns in the previous evaluation.
    """

    scorer: Scorer
    callbacks: CallbackList
    last_step: int = -1
    history: list[list[float]] = field(default_factory=list)
    scores: Scores = field(default_factory=dict)
    variances: dict[str, float] = field(default_factory=dict)
    success_rate: float | None = None

    def __post_init__(self) -> None:
        self.run, self.state, self.learners = self.scorer.config.run, self.scorer.state, self.scorer.learners
        self.settings = settings = self.run.evaluation
        self.next_step = self.fixed_interval or _MIN_INTERVAL_STEPS
        self.recent_returns: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=settings.recent))
        self._is_representative: dict[str, bool] = {}

    @property
    def fixed_interval(self) -> int | None:
        return self.settings.interval or (None if self.run.target_reward is None else self.settings.target_interval)

    def get_latest_scores(self) -> Scores:
        """Return each behavior's last evaluation, or else the score of its recent training episodes."""
        recent = {name: Score.from_returns(returns) for name, returns in self.recent_returns.items() if returns}
        return recent | (self.scores if self.scorer.evaluator else {})

    def on_episode_end(self, state: TrainerState, episodes: CompletedEpisodes) -> None:
        if not len((episodes := episodes.select_current()).returns):
            return
        name = episodes.behavior
        # Agents that start together are truncated together, so the window must hold more than one episode of each.
        if 2 * episodes.agent_count > (self.recent_returns[name].maxlen or 0):
            self.recent_returns[name] = deque(self.recent_returns[name], 2 * episodes.agent_count)
        self.recent_returns[name].extend(episodes.returns.tolist())
        self._is_representative[name] = episodes.is_representative
        self.scorer.agent_counts[name] = episodes.agent_count
        self.scorer.max_training_length = max(self.scorer.max_training_length, *episodes.lengths.tolist())

    def on_step(self, state: TrainerState) -> None:
        if not state.stopped_by:  # otherwise the final evaluation follows
            self._run_evaluation(is_final=False)

    def on_lesson_change(self, state: TrainerState) -> None:
        self.clear_scores()

    def clear_scores(self) -> None:
        """Drop the scores so far, because the task has changed."""
        self.recent_returns.clear()
        self.scores, self.state.scores, self.last_step, self.success_rate = {}, {}, -1, None

    def on_training_end(self, state: TrainerState) -> None:
        try:
            # After an interrupt, only a score that costs nothing is taken.
            is_allowed = not state.error or (state.stopped_by == "interrupt" and not self.scorer.evaluator)
            if is_allowed and state.step_count != self.last_step:
                self._run_evaluation(is_final=True)
        finally:
            scores = self.get_latest_scores()
            for name in self.learners:
                entry = state.summary["behaviors"].setdefault(name, {})
                entry |= scores[name].to_summary() if name in scores else NO_SCORE
                entry["best_return"] = entry["mean_return"]
                if self.success_rate is not None:
                    entry["success_rate"] = self.success_rate
            state.summary |= {"evaluations": self.history, "evaluation_max_step": self.scorer.max_step}

    def state_dict(self) -> dict[str, Any]:
        state = {key: getattr(self, key) for key in _STATE_KEYS}
        state |= {key: getattr(self.scorer, key) for key in _SCORER_KEYS}
        recent_returns = {name: list(returns) for name, returns in self.recent_returns.items()}
        return state | {"scores": self.scores, "recent_returns": recent_returns}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({key: state[key] for key in _STATE_KEYS})
        vars(self.scorer).update({key: state[key] for key in _SCORER_KEYS})
        self.scores = self.state.scores = {name: Score(*values) for name, values in state["scores"].items()}
        for name, returns in state["recent_returns"].items():
            self.recent_returns[name].extend(returns)

    def _run_evaluation(self, *, is_final: bool) -> None:
        state = self.state
        if not self.scorer.max_training_length:  # no episode has shown yet how long they last
            return
        if not self.scorer.evaluator:
            scores = self._score_recent_episodes()
        elif self.scorer.can_evaluate() and (result := self._play_episodes(is_final)):
            scores = result.scores if is_final else self._shrink_errors(result.scores)
            self._record_result(result)
        else:
            return
        state.scores, self.last_step = state.scores | scores, state.step_count
        self._schedule_next_evaluation()
        if self._reaches_target(scores) and self.scorer.curriculum.is_finished and not state.error:
            state.request_stop("target")
        for name, score in scores.items():
            state.log_metric("evaluation/return", score.mean, name)
        self.callbacks.on_evaluation(state, {name: score.mean for name, score in scores.items()})

    def _schedule_next_evaluation(self) -> None:
        step, scorer = self.state.step_count, self.scorer
        if interval := self.fixed_interval:
            self.next_step = (step // interval + 1) * interval
        else:
            has_target = self.run.target_reward is not None
            ratio = _TARGET_TRAINING_RATIO if has_target else 1 / (_BASE_BUDGET_FRACTION * scorer.budget)
            self.next_step = step + max(_MIN_INTERVAL_STEPS, step // 50, int(ratio * scorer.base_step_count))

    def _score_recent_episodes(self) -> Scores:
        full = {name: returns for name, returns in self.recent_returns.items() if len(returns) == returns.maxlen}
        return {
            name: Score.from_returns(returns) for name, returns in full.items() if self._is_representative.get(name)
        }

    def _play_episodes(self, is_final: bool) -> EvaluationResult | None:
        if is_final:
            result = self.scorer.play_until_precise(purpose="final")
        else:
            result = self.scorer.play_until_decided(self._is_precise_enough, purpose="evaluation")
        if result and self.settings.confirm and self._reaches_target(result.scores):
            confirm_count = self.settings.confirm
            if result.episode_count < confirm_count or not is_final:
                return self.scorer.play_until_decided(self._is_confirmed, purpose="target", episode_count=confirm_count)
        return result

    def _record_result(self, result: EvaluationResult) -> None:
        state, scores = self.state, result.scores
        seconds = round(state.timer.get_total_seconds(), 3), round(state.timer.phase_seconds["evaluation"], 3)
        self.history.append([state.step_count, *seconds, fmean(score.mean for score in scores.values())])
        self.variances |= {name: score.standard_error**2 * score.episode_count for name, score in scores.items()}
        self.scores, self.success_rate = self.scores | scores, result.success_rate
        if self.success_rate is not None:
            state.log_metric("evaluation/success_rate", self.success_rate)

    def _shrink_errors(self, scores: Scores) -> Scores:
        """Blend in the previous variance. A few episodes can all be wins by chance, and would then look certain."""
        shrunk = {}
        for name, (mean, error, count) in scores.items():
            prior = self.variances[name] if name in self.variances else pvariance(self.recent_returns[name] or [0.0])
            variance = (count * count * error**2 + _PRIOR_EPISODE_COUNT * prior) / (count + _PRIOR_EPISODE_COUNT)
            shrunk[name] = Score(mean, (variance / count) ** 0.5, count)
        return shrunk

    def _is_precise_enough(self, scores: Scores) -> bool:
        """Return whether more episodes would neither change which model is the best nor smooth a noisy curve."""
        for name, score in self._shrink_errors(scores).items():
            if score.episode_count < _NOISY_EPISODE_COUNT and score.standard_error > _MAX_RELATIVE_ERROR * abs(
                score.mean
            ):
                return False
            if (best := self.state.best_scores.get(name)) and score.standard_error:
                margin = (score.mean - best.lower_bound) / score.standard_error
                if -1 < margin < 3:
                    return False
        return True

    def _is_confirmed(self, scores: Scores) -> bool:
        """Return whether the target is missed, or exceeded by more than the noise."""
        lowered = {name: score._replace(mean=score.mean - 2 * score.standard_error) for name, score in scores.items()}
        return not self._reaches_target(scores) or self._reaches_target(lowered)

    def _reaches_target(self, scores: Scores) -> bool:
        target = self.run.target_reward
        return target is not None and all(name in scores and scores[name].mean >= target for name in self.learners)
