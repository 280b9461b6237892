"""Groups runs by their settings, and aggregates their scores across seeds."""

from dataclasses import dataclass
from math import comb
from pathlib import Path

import numpy as np

from unigym.loggers.runs import UNFINISHED, BehaviorResult, Run, read_run

# With fewer, even the range of the scores contains their median in less than 95% of experiments.
MIN_INTERVAL_RUN_COUNT = 6
_RESAMPLE_COUNT = 10_000


@dataclass
class RunGroup:
    """Runs of one environment that differ only in seed and name, and are either all finished or all unfinished."""

    runs: list[Run]

    @property
    def label(self) -> str:
        label = self.runs[0].label + (f" and {len(self.runs) - 1} more" if len(self.runs) > 1 else "")
        return f"{label} ({UNFINISHED})" if self.runs[0].stopped_by == UNFINISHED else label

    @property
    def behaviors(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.results))

    def get_results(self, behavior: str) -> list[BehaviorResult]:
        return [run.results[behavior] for run in self.runs if behavior in run.results]

    def accepts_run(self, run: Run) -> bool:
        first = self.runs[0]
        return first.settings == run.settings and (first.stopped_by == UNFINISHED) == (run.stopped_by == UNFINISHED)


def label_directories(directories: list[Path]) -> dict[str, Path]:
    """Return the directories by unique labels. Repeated paths count once."""
    unique_directories = {directory.resolve(): directory for directory in directories}
    labels = ["/".join(path.parts[-3:]) for path in unique_directories]  # environment, algorithm, name
    if len(set(labels)) < len(labels):
        labels = [str(directory) for directory in unique_directories.values()]
    return dict(zip(labels, unique_directories.values()))


def read_groups(directories: list[Path]) -> list[RunGroup]:
    groups: list[RunGroup] = []
    for label, directory in label_directories(directories).items():
        run = read_run(directory, label)
        if group := next((group for group in groups if group.accepts_run(run)), None):
            group.runs.append(run)
        else:
            groups.append(RunGroup([run]))
    return groups


def compute_interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the IQM over the last axis, trimming whole runs as in Agarwal et al. 2021 (arXiv:2108.13264)."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def compute_confidence_interval(scores: np.ndarray) -> tuple[float, float] | None:
    """Return a 95% interval of the interquartile mean, or None for fewer than `MIN_INTERVAL_RUN_COUNT` scores.

    The percentile bootstrap is too narrow on few scores, so it is extended to the sign test's interval of the median.
    """
    if (count := len(scores)) < MIN_INTERVAL_RUN_COUNT:
        return None
    scores = np.sort(scores)
    resamples = np.random.default_rng(0).choice(scores, (_RESAMPLE_COUNT, count))
    low, high = np.percentile(compute_interquartile_mean(resamples), [2.5, 97.5])
    tail_probabilities = np.cumsum([comb(count, index) / 2**count for index in range(count)])
    rank = np.count_nonzero(tail_probabilities <= 0.025)
    return float(min(low, scores[rank - 1])), float(max(high, scores[-rank]))
