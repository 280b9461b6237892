"""The worker's side of a trial: one ordinary training run for each seed."""

import json
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from unigym.core.timer import PhaseTimer
from unigym.experiments.jobs import Experiment
from unigym.experiments.scene_files import load_scene_defaults
from unigym.experiments.shipping import UPLOAD_PHASE, UploadCallback
from unigym.experiments.sweeps.state import STAGE_COUNT, find_trial_run
from unigym.loops.backends import find_build_path
from unigym.loops.callbacks.base import Callback
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.state import TrainerState
from unigym.settings.config import Config, parse_run_settings
from unigym.settings.run import RunSettings

_SWEEP_PHASE = "sweep"  # waiting for the driver


class TrialMetrics(NamedTuple):
    """The fields of `Trial` that training determines."""

    score: float | None
    steps: float
    seconds: float
    has_reached_target: bool = False


class TrialReport(NamedTuple):
    stage: int
    metrics: TrialMetrics


@dataclass
class TrialRunner:
    """Trains or resumes each run of a trial in turn.

    Attributes:
        experiments: One for each run.
        should_prune: Called after each stage of the trial. None disables pruning.
    """

    experiments: list[Experiment]
    should_prune: Callable[[TrialReport], bool] | None = None
    _completed_runs: list[TrialMetrics] = field(default_factory=list)
    _stage: int = 0
    _is_pruned: bool = False

    def run_trial(self) -> TrialMetrics | None:
        """Return the mean metrics of the runs, or None if the trial was pruned."""
        for experiment in self.experiments:
            summary = self._train_run(experiment)
            if self._is_pruned:
                return None
            scores = [entry["mean_return"] for entry in summary["behaviors"].values()]
            scores = [score for score in scores if score is not None]
            score, seconds = fmean(scores) if scores else None, _sum_training_seconds(summary["time"])
            self._completed_runs.append(
                TrialMetrics(score, summary["steps"], seconds, summary["stopped_by"] == "target")
            )
        return _average_metrics(self._completed_runs)

    def _train_run(self, experiment: Experiment) -> dict[str, Any]:
        directory = find_trial_run(layers := list(experiment.layers))
        if directory and (path := directory / "summary.json").exists():
            summary = json.loads(path.read_bytes())
            if summary["stopped_by"] in ("target", "steps", "episodes", "seconds"):
                return summary
        callbacks: list[Callback] = [UploadCallback()]
        if self.should_prune:
            config = Config([*load_scene_defaults(find_build_path(parse_run_settings(layers))), *layers])
            callbacks.append(PruningCallback(config.run, self._report_progress))
        experiment.timer = PhaseTimer()
        return experiment.train(resume=bool(directory), callbacks=callbacks).summary

    def _report_progress(self, state: TrainerState, run_fraction: float, get_score: Callable[[], float | None]) -> None:
        stage = int(STAGE_COUNT * (len(self._completed_runs) + run_fraction) / len(self.experiments))
        if self.should_prune and self._stage < stage < STAGE_COUNT and (score := get_score()) is not None:
            self._stage = stage
            state.timer.start_phase(_SWEEP_PHASE)
            current_run = TrialMetrics(score, state.step_count, _sum_training_seconds(state.timer.phase_seconds))
            if self.should_prune(TrialReport(stage, _average_metrics([*self._completed_runs, current_run]))):
                self._is_pruned = True
                state.request_stop("interrupt")


class PruningCallback(Callback):
    """Reports a run's progress and score: its last evaluation or, before the first, its recent training episodes."""

    def __init__(self, run: RunSettings, report_progress: Callable[..., None]) -> None:
        assert run.total_steps
        self.total_steps, self.report_progress = run.total_steps, report_progress
        self.recent_returns: dict[str, deque[float]] = defaultdict(partial(deque, maxlen=run.evaluation.recent))
        self.evaluation_scores: dict[str, float] = {}

    def on_episode_end(self, state: TrainerState, episodes: CompletedEpisodes) -> None:
        self.recent_returns[episodes.behavior].extend(episodes.select_current().returns.tolist())

    def on_evaluation(self, state: TrainerState, scores: dict[str, float]) -> None:
        if not state.stopped_by:  # the score at an interrupt would be stale in the resume
            self.evaluation_scores |= scores

    def on_lesson_change(self, state: TrainerState) -> None:
        self.recent_returns.clear()
        self.evaluation_scores.clear()

    def on_step(self, state: TrainerState) -> None:
        if not state.stopped_by:
            self.report_progress(state, state.step_count / self.total_steps, self._compute_score)

    def state_dict(self) -> dict[str, Any]:
        return dict(self.evaluation_scores)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.evaluation_scores = dict(state)

    def _compute_score(self) -> float | None:
        scores = {name: fmean(returns) for name, returns in self.recent_returns.items() if returns}
        scores |= self.evaluation_scores
        return fmean(scores.values()) if scores else None


def _sum_training_seconds(phase_seconds: dict[str, float]) -> float:
    """Exclude start-up, which is slower for a worker's first trial."""
    excluded_phases = "start-up", _SWEEP_PHASE, UPLOAD_PHASE
    return sum(seconds for phase, seconds in phase_seconds.items() if phase not in excluded_phases)


def _average_metrics(runs: list[TrialMetrics]) -> TrialMetrics:
    scores, steps, seconds, target_flags = zip(*runs)
    return TrialMetrics(None if None in scores else fmean(scores), fmean(steps), fmean(seconds), all(target_flags))
