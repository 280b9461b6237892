"""Accumulates one behavior's evidence, and applies the rules to it."""

from dataclasses import asdict, replace
from math import inf
from typing import Any

from unigym.diagnostics import effects
from unigym.diagnostics.context import BehaviorContext, Verdicts
from unigym.diagnostics.distributions import Distributions
from unigym.diagnostics.episodes import EpisodeStatistics
from unigym.diagnostics.incentives import diagnose_incentives
from unigym.diagnostics.observations import diagnose_observations
from unigym.diagnostics.recorder import SAMPLE_DECISION_COUNT, Recording
from unigym.diagnostics.rewards import RewardStatistics
from unigym.diagnostics.scores import Progress, ScoreHistory
from unigym.diagnostics.training import MetricHistory
from unigym.diagnostics.transitions import Segment, Transitions

_MIN_SAMPLE_SIZE = 500  # for the rules that compare observations exactly
_SAVED_PARTS = ("rewards", "episodes", "distributions", "scores", "metrics")


class Monitor:
    """The initial sample is diagnosed once and then discarded. The other evidence has a bounded size, and is saved."""

    def __init__(self) -> None:
        self.rewards, self.episodes, self.distributions = RewardStatistics(), EpisodeStatistics(), Distributions()
        self.scores, self.metrics = ScoreHistory(), MetricHistory()
        self.is_sample_diagnosed = False
        self._segments: list[Segment] = []
        self._has_groups = False

    @property
    def is_sample_ready(self) -> bool:
        return sum(segment.decision_count for segment in self._segments) >= SAMPLE_DECISION_COUNT

    def add_recordings(self, context: BehaviorContext, step: int, recordings: list[Recording]) -> dict[str, float]:
        """Return the metrics of `recordings`."""
        for recording in recordings:
            self.rewards.add_rewards(recording.rewards)
            self.episodes.add_recording(recording)
            self.scores.add_returns(step, recording.returns)
            self._has_groups |= recording.has_groups
            if not (self.is_sample_diagnosed or self.is_sample_ready):
                self._segments += recording.segments
        metrics = {}
        if reward_count := sum(len(recording.rewards) for recording in recordings):
            metrics["reward/per_step"] = sum(recording.logged_reward_sum for recording in recordings) / reward_count
        if snapshots := [snapshot for recording in recordings for snapshot in recording.snapshots]:
            metrics |= self.distributions.add_snapshots(context.spec, snapshots)
        self.metrics.add_metrics(metrics)
        return metrics

    def diagnose_environment(self, context: BehaviorContext, *, is_final: bool) -> Verdicts:
        """`is_final` means that no more evidence will come, so a smaller amount suffices."""
        verdicts: Verdicts = {}
        if self._segments and (is_final or self.is_sample_ready):
            sample = Transitions.from_segments(self._segments)
            if len(sample) >= _MIN_SAMPLE_SIZE:
                verdicts |= self._diagnose_sample(context, sample)
            self.is_sample_diagnosed, self._segments = len(sample) >= effects.MIN_DECISION_COUNT, []
        verdicts |= self.distributions.diagnose(context, is_sample_complete=self.is_sample_diagnosed)
        verdicts |= self.rewards.diagnose(context, self.episodes, is_final=is_final)
        return verdicts | self.episodes.diagnose(context, is_final=is_final)

    def diagnose_training(self, context: BehaviorContext, progress: Progress, max_reward: float) -> Verdicts:
        """`max_reward` is the largest magnitude of a reward in the learner's batches, before scaling."""
        metrics, episodes = self.metrics, self.episodes
        verdicts = metrics.diagnose_policy(context, self.scores.is_improved())
        verdicts["uninformative_critic"] = metrics.find_uninformative_critic(self.rewards, episodes, progress)
        max_length = max(episodes.max_length, episodes.max_open_length) or inf
        if message := metrics.find_divergence(context, max_reward, max_length):
            verdicts["critic_divergence"] = message
        max_kl = metrics.max_kl if "policy/kl" in metrics.recent else None
        return verdicts | self.scores.diagnose(context, progress, max_kl)

    def state_dict(self) -> dict[str, Any]:
        parts = {name: asdict(getattr(self, name)) for name in _SAVED_PARTS}
        return parts | {"is_sample_diagnosed": self.is_sample_diagnosed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _SAVED_PARTS:
            setattr(self, name, replace(getattr(self, name), **state[name]))
        self.is_sample_diagnosed = state["is_sample_diagnosed"]

    def _diagnose_sample(self, context: BehaviorContext, sample: Transitions) -> Verdicts:
        context = replace(context, is_multi_agent=context.is_multi_agent or self._has_groups)
        self.episodes.is_time_observed = effects.is_time_observed(sample)
        verdicts = diagnose_observations(context, sample)
        if not context.is_pretrained:
            verdicts |= diagnose_incentives(context, sample)
            # An observation that is not updated also hides the actions' effects.
            if len(sample) >= effects.MIN_DECISION_COUNT and not verdicts["stale_observation"]:
                verdicts |= effects.diagnose_effects(context, sample)
        return {code: message for code, message in verdicts.items() if message}
