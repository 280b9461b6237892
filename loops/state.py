"""The counters and flags that the trainer, its collector and its callbacks share."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unigym.core.scores import Score
from unigym.core.timer import PhaseTimer


class Metric(NamedTuple):
    behavior: str | None  # None stands for every behavior
    step: int
    name: str
    value: float


@dataclass
class TrainerState:
    """The progress of a run.

    Attributes:
        timer: Wall time in seconds, by phase.
        step_count: Decisions so far, summed over all agents and behaviors.
        episode_count: Completed episodes, summed likewise.
        stopped_by: Why the run stops, or None while it continues.
        error: The exception that stopped it, if any.
        summary: The contents of `summary.json`, to which callbacks add in `on_training_end`.
        scores: By behavior, the latest evaluation: `mean`, `standard_error` and `episode_count`.
        best_scores: Likewise, that of the best model.
        ratings: By behavior, the Elo rating in self-play.
        pending_metrics: Metrics that the logger has not written yet.
    """

    timer: PhaseTimer = field(default_factory=PhaseTimer)
    step_count: int = 0
    episode_count: int = 0
    stopped_by: str | None = None
    error: BaseException | None = None
    summary: dict[str, Any] = field(default_factory=lambda: {"behaviors": {}, "environment": {}})
    scores: dict[str, Score] = field(default_factory=dict)
    best_scores: dict[str, Score] = field(default_factory=dict)
    ratings: dict[str, float] = field(default_factory=dict)
    pending_metrics: list[Metric] = field(default_factory=list)

    def log_metric(self, name: str, value: float, behavior: str | None = None) -> None:
        """Log `value` at the current step, for one behavior or by default for all."""
        self.pending_metrics.append(Metric(behavior, self.step_count, name, float(value)))

    def request_stop(self, reason: str = "callback") -> None:
        """Stop after the current step. `reason` becomes `stopped_by` in the summary."""
        self.stopped_by = reason
