"""Decides how many episodes an evaluation plays, from the noise of their returns and a budget of steps.

The budget is counted in steps instead of seconds, so that a seed determines the scores and the best model too.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from unigym.core.environment import Interface
from unigym.core.scores import Score
from unigym.core.seeding import derive_seed
from unigym.core.settings import OnPolicySettings
from unigym.loops.collectors.base import Collector
from unigym.loops.collectors.evaluator import EvaluationRequest, EvaluationResult, Evaluator, has_evaluation_instance
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.learners.executor import wait_for_background_updates
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.self_play.league import League
from unigym.loops.state import TrainerState
from unigym.settings.config import Config

DEFAULT_MAX_STEP = 10_000
_ON_POLICY_BUDGET, _OFF_POLICY_BUDGET = 0.06, 0.25  # an off-policy step costs far more than an evaluation step
_PERIODIC_FRACTION, _FINAL_FRACTION = 0.6, 0.2  # of the budget: all periodic evaluations, and each final one
_MIN_FINAL_STEPS = 500
_MIN_BATCH_FRACTION = 1 / 16
_MAX_SCENE_FRACTION = 0.25  # of the steps so far: the most that one evaluation in the training environment may cost
_MAX_EPISODE_COUNT = 5000
_FINAL_RELATIVE_ERROR = 0.005
_MIN_FINAL_EPISODES = 20  # fewer can have equal returns by chance

log = logging.getLogger("unigym")

Scores = dict[str, Score]


@dataclass
class Scorer:
    """Plays the learners' models on new episodes at every call.

    Attributes:
        league: In self-play, provides the opponents.
        max_training_length: The longest training episode, in decisions.
        agent_counts: By behavior, the most decisions in one training step.
        max_step: The time limit of evaluation episodes, which is fixed at the first evaluation.
        spent_step_count: The steps of all evaluations so far.
        base_step_count: The steps of the latest evaluation's first `evaluation.episodes` episodes.
    """

    config: Config
    evaluator: Evaluator | None
    collector: Collector
    learners: LearnerGroup
    curriculum: CurriculumManager
    state: TrainerState
    league: League | None = None
    max_training_length: int = 0
    agent_counts: dict[str, int] = field(default_factory=dict)
    max_step: int | None = None
    spent_step_count: int = 0
    base_step_count: int = 0
    _has_warned: bool = False

    @property
    def budget(self) -> float:
        """Evaluation steps per training step."""
        is_on_policy = any(isinstance(learner.model.settings, OnPolicySettings) for learner in self.learners.values())
        return self.config.run.evaluation.budget or (_ON_POLICY_BUDGET if is_on_policy else _OFF_POLICY_BUDGET)

    @property
    def final_step_limit(self) -> float:
        return max(_FINAL_FRACTION * self.budget * self.state.step_count, _MIN_FINAL_STEPS)

    @property
    def min_step_count(self) -> int:
        """The estimated cost of the smallest evaluation."""
        match_count = 2 * len(self.league.get_evaluation_opponents()) if self.league else 1
        return self.base_step_count or match_count * sum(self.agent_counts.values()) * self.max_training_length

    def can_evaluate(self) -> bool:
        """In self-play's own training environment every agent plays whole episodes, which a short run cannot afford."""
        if not (self.evaluator and self.evaluator.can_evaluate()):
            return False
        if not self.league or has_evaluation_instance(self.config.run):
            return True
        return self.min_step_count <= max(_MAX_SCENE_FRACTION * self.state.step_count, _MIN_FINAL_STEPS)

    def play_until_decided(self, is_decided: Callable[[Scores], bool], **options: Any) -> EvaluationResult | None:
        """Add episodes until `is_decided`, or until the budget that has accumulated is spent. See `_play_rounds`."""
        step_limit = _PERIODIC_FRACTION * self.budget * self.state.step_count - self.spent_step_count
        return self._play_rounds(is_decided, step_limit, **options)

    def play_until_precise(self, **options: Any) -> EvaluationResult | None:
        """Add episodes for a final score. The stopping rule does not depend on any other score."""

        def is_precise(score: Score) -> bool:
            is_small = score.standard_error <= _FINAL_RELATIVE_ERROR * abs(score.mean)
            return is_small and score.episode_count >= _MIN_FINAL_EPISODES

        return self._play_rounds(lambda scores: all(map(is_precise, scores.values())), self.final_step_limit, **options)

    def _play_rounds(
        self,
        is_done: Callable[[Scores], bool],
        step_limit: float,
        *,
        purpose: str,
        episode_count: int | None = None,
        is_stochastic: bool | None = None,
        interfaces: Mapping[str, Interface] | None = None,
        evaluator: Evaluator | None = None,
    ) -> EvaluationResult | None:
        """Double the episode count in each round. `purpose` seeds the episodes; the others replace the run's values."""
        settings, evaluator = self.config.run.evaluation, evaluator or self.evaluator
        assert evaluator
        self.state.timer.start_phase("evaluation")
        wait_for_background_updates()
        models = {name: learner.model for name, learner in self.learners.items()}
        request = EvaluationRequest(
            episode_count or settings.episodes,
            self._choose_max_step(),
            self.max_training_length,
            self.curriculum.get_parameters() | settings.parameters,
            self.collector.get_interfaces() | dict(interfaces or {}),
            0,
            settings.stochastic if is_stochastic is None else is_stochastic,
            self.league.get_evaluation_opponents() if self.league else (),
        )
        total, round_size = EvaluationResult(), request.episode_count
        while round_size >= request.episode_count:
            seed = derive_seed(purpose, self.config.seed, self.state.step_count, total.episode_count)
            if not (result := evaluator.evaluate(models, request._replace(episode_count=round_size, seed=seed))):
                return None
            result.step_count = self._estimate_cost(result)
            if not (total.episode_count or episode_count):
                self.base_step_count = result.step_count
            total += result
            affordable_count = int((step_limit / max(total.step_count, 1) - 1) * total.episode_count)
            round_size = min(total.episode_count, affordable_count, _MAX_EPISODE_COUNT - total.episode_count)
            round_size -= round_size % request.episode_count  # the copies then have equal quotas
            if is_done(total.scores):
                break
        self.spent_step_count += total.step_count
        self._warn_of_truncation(total)
        return total

    def _estimate_cost(self, result: EvaluationResult) -> int:
        """In training steps. Stepping a few environments takes a good part of the time that stepping thousands does."""
        longest = max((max(lengths, default=0) for lengths in result.lengths.values()), default=0)
        return max(result.step_count, int(longest * self.config.env_count * _MIN_BATCH_FRACTION))

    def _choose_max_step(self) -> int:
        run = self.config.run
        default = run.max_step or self.max_step or max(DEFAULT_MAX_STEP, 2 * self.max_training_length)
        self.max_step = run.evaluation.max_step or default
        if run.max_step and not has_evaluation_instance(run):  # the training environment keeps its own limit
            self.max_step = min(self.max_step, run.max_step)
        return self.max_step

    def _warn_of_truncation(self, result: EvaluationResult) -> None:
        is_truncated = any(self.max_step in lengths for lengths in result.lengths.values())
        if is_truncated and self.max_step != self.config.run.max_step and not self._has_warned:
            self._has_warned = True
            log.warning(
                "An evaluation episode did not end, and was truncated at evaluation.max_step=%d.", self.max_step
            )
