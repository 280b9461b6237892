"""Periodic metrics, and the environment's own statistics."""

import logging
from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from unigym.core.text import escape_unprintable, format_number
from unigym.loops.callbacks.base import Callback
from unigym.loops.collectors.base import Collector
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.state import TrainerState

log = logging.getLogger("unigym")

MetricSource = Callable[[str], dict[str, float]]  # takes a behavior name


def _log_statistics(state: TrainerState, collector: Collector) -> None:
    for name, value in collector.collect_statistics().items():
        state.summary["environment"][name] = value
        state.log_metric(f"environment/{name}", value)


class StatisticsCallback(Callback):
    """Reports the environment's latest statistics when the run ends."""

    next_step = inf

    def __init__(self, collector: Collector) -> None:
        self.collector = collector

    def on_training_end(self, state: TrainerState) -> None:
        _log_statistics(state, self.collector)
        if statistics := state.summary["environment"]:
            parts = (f"{escape_unprintable(name)} {format_number(value)}" for name, value in statistics.items())
            log.info("In training, the environment last reported %s.", ", ".join(parts))


class MetricsCallback(Callback):
    """Logs the metrics of the learners, the collector and `sources` every `interval` steps.

    Args:
        interval: By default 1,000 steps, and more as the run grows long.
        on_metrics: Receives a behavior's name and its learner's metrics.
        reports_losses: Whether to print the first and last losses, which is all that an offline run can show.
    """

    next_step = 1

    def __init__(
        self,
        learners: LearnerGroup,
        collector: Collector,
        sources: Sequence[MetricSource],
        interval: int | None,
        on_metrics: Callable[[str, dict[str, float]], None],
        *,
        reports_losses: bool,
    ) -> None:
        self.learners, self.collector, self.interval, self.on_metrics = learners, collector, interval, on_metrics
        self.sources, self.reports_losses = [collector.collect_metrics, *sources], reports_losses
        self._losses: dict[tuple[str, str], list[str]] = {}  # by behavior and name: the first value and the latest

    def on_step(self, state: TrainerState) -> None:
        _log_statistics(state, self.collector)
        for behavior in self.learners:
            self._log_learner_metrics(state, behavior)
            for source in self.sources:
                for name, value in source(behavior).items():
                    state.log_metric(name, value, behavior)
        self.next_step = state.step_count + (self.interval or max(1000, state.step_count // 200))

    def on_training_end(self, state: TrainerState) -> None:
        for behavior in self.learners if self.reports_losses and not state.error else ():
            self._log_learner_metrics(state, behavior)
        for (behavior, name), values in self._losses.items():
            log.info("%s: %s was %s.", escape_unprintable(behavior), name, ", and ".join(values))

    def state_dict(self) -> dict[str, Any]:
        return {"next_step": self.next_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.next_step = state["next_step"]

    def _log_learner_metrics(self, state: TrainerState, behavior: str) -> None:
        metrics = self.learners[behavior].collect_metrics()
        self.on_metrics(behavior, metrics)
        for name, value in metrics.items():
            state.log_metric(name, value, behavior)
            if self.reports_losses and name.startswith("loss/"):
                first = self._losses.get((behavior, name), [])[:1]
                self._losses[behavior, name] = [*first, f"{format_number(value)} at step {state.step_count:,}"]
