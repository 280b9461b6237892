"""The values that mlagents-learn's summaries hold, and that unigym does not log otherwise."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from math import inf, log
from typing import Any

import numpy as np
import torch

from unigym.loggers.mlagents_logs import (
    SUMMARY_ENTROPY,
    SUMMARY_GROUP_RETURN,
    SUMMARY_LENGTH,
    SUMMARY_RETURN,
    SUMMARY_STEPS,
)
from unigym.loops.callbacks.base import Callback
from unigym.loops.callbacks.metrics import MetricSource
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.state import TrainerState
from unigym.nets.optimizer import apply_schedule

_ACTION_SCALE = 3  # mlagents-learn's entropy is that of a continuous action before it is divided by this


class SummaryCallback(Callback):
    """A metric source with each behavior's own step count, its schedules, and the means of its latest episodes.

    Args:
        first_step: The run's step count before which nothing is reported.
        sources: Other sources, which are included in the last summary.
    """

    next_step = inf

    def __init__(self, learners: LearnerGroup, first_step: int, sources: Sequence[MetricSource]) -> None:
        self.learners, self.first_step, self.sources = learners, first_step, list(sources)
        # The episode count, and the sums of returns, group returns and lengths.
        self._sums: dict[str, np.ndarray] = defaultdict(partial(np.zeros, 4))
        self._has_group_rewards: dict[str, bool] = {}
        self._reported_steps: dict[str, int] = {}

    def on_episode_end(self, state: TrainerState, episodes: CompletedEpisodes) -> None:
        group_sum = episodes.group_returns.sum()
        self._sums[episodes.behavior] += (
            len(episodes.returns),
            episodes.returns.sum(),
            group_sum,
            episodes.lengths.sum(),
        )
        if group_sum:
            self._has_group_rewards[episodes.behavior] = True

    def get_metrics(self, behavior: str) -> dict[str, float]:
        return self._pop_summary(behavior) if self.learners.state.step_count >= self.first_step else {}

    def on_training_end(self, state: TrainerState) -> None:
        for behavior in self.learners:
            metrics = self._pop_summary(behavior)
            for source in self.sources if metrics else ():
                metrics |= source(behavior)
            for name, value in metrics.items():
                state.log_metric(name, value, behavior)

    def state_dict(self) -> dict[str, Any]:
        sums = {behavior: array.tolist() for behavior, array in self._sums.items()}
        return {"sums": sums, "has_group_rewards": self._has_group_rewards, "reported_steps": self._reported_steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums |= {behavior: np.array(values) for behavior, values in state["sums"].items()}
        self._has_group_rewards, self._reported_steps = state["has_group_rewards"], state["reported_steps"]

    def _pop_summary(self, behavior: str) -> dict[str, float]:
        """Return nothing if the behavior's step count has not changed since the last call."""
        step_count = self.learners[behavior].progress.step_count
        if step_count == self._reported_steps.get(behavior):
            return {}
        self._reported_steps[behavior] = step_count
        metrics = {SUMMARY_STEPS: step_count, **self._read_schedules(behavior), **self._convert_entropy(behavior)}
        if (sums := self._sums.pop(behavior, None)) is not None:
            mean_return, group_return, length = (sums[1:] / sums[0]).tolist()
            metrics |= {SUMMARY_RETURN: mean_return - group_return, SUMMARY_LENGTH: length}
            if behavior in self._has_group_rewards:
                metrics[SUMMARY_GROUP_RETURN] = group_return
        return metrics

    def _convert_entropy(self, behavior: str) -> dict[str, float]:
        """The learner's metrics of this step precede those of the sources."""
        model, metrics = self.learners[behavior].model, self.learners.state.pending_metrics
        is_scaled = model.spec.continuous and getattr(model.settings, "per_action_loss", False)
        values = [metric.value for metric in metrics if (metric.behavior, metric.name) == (behavior, "policy/entropy")]
        return {SUMMARY_ENTROPY: values[-1] + (log(_ACTION_SCALE) if is_scaled else 0)} if values else {}

    def _read_schedules(self, behavior: str) -> dict[str, float]:
        learner = self.learners[behavior]
        settings: Any = learner.model.settings
        schedules = {"learning_rate": (settings.learning_rate, settings.learning_rate_schedule, 0)}
        if hasattr(settings, "clip_schedule"):
            schedules["clip"] = settings.clip, settings.clip_schedule, settings.final_clip
            schedules["entropy_weight"] = settings.entropy_weight, settings.entropy_schedule, 0
        fraction = torch.tensor(learner.progress.get_fraction())
        return {
            f"summary/{name}": float(apply_schedule(value, schedule, fraction, final_value))
            for name, (value, schedule, final_value) in schedules.items()
        }
