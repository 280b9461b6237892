"""The loggers to which the trainer reports episodes, metrics and progress."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from unigym.core.scores import Score
from unigym.core.text import escape_unprintable, format_duration, format_number
from unigym.loggers.display import ProgressDisplay, RunDetails, Status
from unigym.loggers.terminal import log, log_to_file
from unigym.loggers.writer import LogWriter, warn_on_failure

_RECENT_EPISODE_COUNT = 50  # the window of the progress line and of the logs' mean_return column
_REFRESH_INTERVAL_SECONDS = 0.5
_SPEED_SAMPLE_COUNT = 60


@dataclass
class _RecentReturns:
    episode_count: int = 0
    values: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT_EPISODE_COUNT))

    def compute_mean(self) -> float | None:
        return sum(self.values) / len(self.values) if self.values else None


class BaseLogger(ABC):
    """Tracks each behavior's recent returns, and displays the progress toward `total_steps`."""

    return_label = "training return"

    def __init__(self, total_steps: int | None, elapsed_seconds: float = 0.0) -> None:
        self._total_steps, self._start_time = total_steps, perf_counter() - elapsed_seconds
        self._returns: defaultdict[str, _RecentReturns] = defaultdict(_RecentReturns)
        self._display = ProgressDisplay(elapsed_seconds)
        self._speed_samples: deque[tuple[float, int]] = deque(maxlen=_SPEED_SAMPLE_COUNT)  # seconds, step count
        self._next_refresh_time = -math.inf

    def log_episodes(self, behavior: str, step: int, returns: np.ndarray, lengths: np.ndarray) -> None:
        """Record the episodes that ended at `step`. Both arrays have shape (episodes,); `lengths` counts decisions."""
        values, recent = returns.tolist(), self._returns[behavior]
        self._record_episodes(behavior, recent.episode_count, step, values, lengths)
        recent.episode_count += len(values)
        recent.values.extend(values)

    @abstractmethod
    def log_metrics(self, behavior: str, step: int, values: dict[str, float]) -> None:
        """Record `values` by tag, such as `loss/critic`."""

    def update_progress(self, step_count: int, get_details: Callable[[], RunDetails] = RunDetails) -> None:
        """Refresh the outputs, at most twice per second."""
        if perf_counter() < self._next_refresh_time:
            return
        seconds = perf_counter() - self._start_time
        # The first call only takes a sample, so that the speed excludes the steps before a resume.
        if self._speed_samples:
            self._refresh_outputs(step_count, seconds, get_details())
        self._speed_samples.append((seconds, step_count))
        self._next_refresh_time = perf_counter() + _REFRESH_INTERVAL_SECONDS

    def state_dict(self) -> dict[str, Any]:
        behaviors = {
            name: {"episodes": recent.episode_count, "recent": list(recent.values)}
            for name, recent in self._returns.items()
        }
        return {"seconds": perf_counter() - self._start_time, "behaviors": behaviors}

    def close(self, summary: dict[str, Any]) -> None:
        """Complete the outputs. `summary` is the content of summary.json."""
        with warn_on_failure("to the terminal"):
            self._display.close()

    @abstractmethod
    def _record_episodes(
        self, behavior: str, previous_count: int, step: int, returns: list[float], lengths: np.ndarray
    ) -> None: ...

    def _refresh_outputs(self, step_count: int, seconds: float, details: RunDetails) -> None:
        old_seconds, old_step_count = self._speed_samples[0]
        speed = (step_count - old_step_count) / (seconds - old_seconds)
        behaviors = {name: (recent.compute_mean(), recent.episode_count) for name, recent in self._returns.items()}
        details.total_steps = min(filter(None, [self._total_steps, details.total_steps]), default=None)
        self._display.show_status(Status(step_count, seconds, speed, behaviors, self.return_label, details))


class Logger(BaseLogger):
    """Writes a training run's logs to `run_directory`.

    Args:
        settings: The run's resolved settings, for the workbook, the report and W&B.
        state: The result of `state_dict`, to resume from. Rows that were logged after it are deleted.
    """

    def __init__(
        self,
        run_directory: Path,
        settings: dict[str, Any],
        *,
        total_steps: int | None,
        state: dict[str, Any] | None = None,
        wandb_project: str | None = None,
    ) -> None:
        state = state or {"seconds": 0.0, "rows": None, "behaviors": {}}
        with ExitStack() as stack:
            stack.enter_context(log_to_file(run_directory / "log.txt"))
            self._writer = LogWriter(run_directory, settings, wandb_project, state["seconds"], state["rows"])
            self._log_file = stack.pop_all()
        super().__init__(total_steps, state["seconds"])
        for name, saved in state["behaviors"].items():
            self._returns[name] = _RecentReturns(saved["episodes"], deque(saved["recent"], _RECENT_EPISODE_COUNT))

    def log_metrics(self, behavior: str, step: int, values: dict[str, float]) -> None:
        seconds = perf_counter() - self._start_time
        for name, value in values.items():
            self._writer.row_writer.add_metric(behavior, name, step, seconds, value)

    def state_dict(self) -> dict[str, Any]:
        """Also sync the rows to disk, since the result refers to them."""
        return super().state_dict() | {"rows": self._writer.row_writer.commit()}

    def close(self, summary: dict[str, Any]) -> None:
        with self._log_file:
            self._writer.write_summary(summary)
            super().close(summary)
            log.info(_format_summary(summary))
            self._writer.close(summary)

    def _record_episodes(
        self, behavior: str, previous_count: int, step: int, returns: list[float], lengths: np.ndarray
    ) -> None:
        seconds = perf_counter() - self._start_time
        self._writer.row_writer.add_episodes(behavior, previous_count, step, seconds, returns, lengths.tolist())

    def _refresh_outputs(self, step_count: int, seconds: float, details: RunDetails) -> None:
        super()._refresh_outputs(step_count, seconds, details)
        self._writer.update_outputs(seconds)


class InferenceLogger(BaseLogger):
    """Writes no files, and prints the mean and standard deviation of all returns when it closes."""

    return_label = "return"

    def __init__(self, total_steps: int | None) -> None:
        super().__init__(total_steps)
        self._moments: dict[str, tuple[float, float]] = {}  # mean, sum of squared deviations

    def log_metrics(self, behavior: str, step: int, values: dict[str, float]) -> None:
        """Inference reports returns only."""

    def get_score(self, behavior: str) -> Score | None:
        """Return the score of all episodes so far, or None before the first."""
        if behavior not in self._moments:
            return None
        (mean, squared_deviations), count = self._moments[behavior], self._returns[behavior].episode_count
        return Score(mean, math.sqrt(squared_deviations / count / max(count - 1, 1)), count)

    def close(self, summary: dict[str, Any]) -> None:
        super().close(summary)
        for name, (mean, squared_deviations) in self._moments.items():
            count = self._returns[name].episode_count
            log.info(
                f"{escape_unprintable(name)}: mean return {format_number(mean)}, "
                f"standard deviation {format_number(math.sqrt(squared_deviations / count))}, {count:,} episodes"
            )
        if not self._moments:
            log.info("No episode finished.")

    def _record_episodes(
        self, behavior: str, previous_count: int, step: int, returns: list[float], lengths: np.ndarray
    ) -> None:
        for count, value in enumerate(returns, previous_count + 1):  # Welford's algorithm
            old_mean, squared_deviations = self._moments.get(behavior, (0.0, 0.0))
            mean = old_mean + (value - old_mean) / count
            self._moments[behavior] = mean, squared_deviations + (value - old_mean) * (value - mean)


def _format_summary(summary: dict[str, Any]) -> str:
    parts = [
        f"Stopped by {summary['stopped_by']} after {summary['steps']:,} steps, "
        f"{summary['episodes']:,} episodes and {format_duration(summary['seconds'])}"
    ]
    for name, results in summary["behaviors"].items():
        scores = []
        if (mean := results.get("mean_return")) is not None:
            score = Score(mean, results.get("standard_error") or 0, results.get("episode_count", 0))
            scores.append(f"{'evaluation' if summary.get('evaluations') else 'training'} return {score}")
        keys = [key for key in ("best_return", "success_rate", "elo") if results.get(key) is not None]
        scores += [f"{key.replace('_', ' ')} {format_number(results[key])}" for key in keys]
        no_score = "no score" if summary["episodes"] else "no score, since no episode has ended"
        parts.append(f"{escape_unprintable(name)}: {', '.join(scores) or no_score}")
    return " | ".join(parts)
