"""The driver's side of the trials: creating them, pruning them and recording their results."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING

from unigym.core.errors import UsageError
from unigym.core.text import format_number
from unigym.experiments.jobs import Experiment
from unigym.experiments.seeds import MAX_RETRIES
from unigym.experiments.shipping import resolve_demo_layers, select_run_directories
from unigym.experiments.sweeps.state import RUNG_STAGES, SweepState, Trial
from unigym.experiments.sweeps.trial_runner import TrialMetrics, TrialReport, TrialRunner
from unigym.parallel.scheduler import Job, query_driver
from unigym.settings.config import parse_run_settings

if TYPE_CHECKING:
    from unigym.experiments.sweeps.study import SweepStudy

log = logging.getLogger("unigym")

_MAX_USAGE_ERRORS = 3  # if this many trials are rejected for their settings before any other ends, the sweep stops
_MAX_TIME_RATIO = 2  # to the fastest trial that has reached the target


class SweepController:
    """Creates a job for each remaining trial, and saves `state` to `directory` after every change."""

    def __init__(self, state: SweepState, directory: Path, experiment: Experiment) -> None:
        self.experiment = experiment  # for its environment factories
        self.state, self.directory, self.plan = state, directory, state.plan
        self._resumed_trials = [trial for trial in state.trials if trial.state == "unfinished"]
        self.job_count = len(self._resumed_trials) + max(self.plan.trial_count - len(state.trials), 0)
        self._usage_error_count = 0
        self.study: SweepStudy | None = None
        if self.plan.has_pruning or not self.plan.grid:
            from unigym.experiments.sweeps import study

            self.study = study.SweepStudy(state)

    def iterate_jobs(self) -> Iterator[Job]:
        """Yield the unfinished trials, then new ones. Each is sampled on demand, from the results so far."""
        yield from map(self._create_search_job, self._resumed_trials)
        while len(self.state.trials) < self.plan.trial_count:
            if self.study and not self.plan.grid:
                trial = self.study.sample_trial()
            else:
                trial = self.state.add_trial(self.plan.get_grid_point(len(self.state.trials)))
                if self.study:
                    self.study.register_trial(trial)
            self.state.save(self.directory)
            yield self._create_search_job(trial)

    def create_confirmation_jobs(self) -> list[Job]:
        jobs = []
        for trial in filter(None, (finalist.confirmation for finalist in self.state.select_finalists())):
            if trial.state == "unfinished":
                jobs.append(self._create_job(trial, self._record_outcome, has_pruning=False))
        self.state.save(self.directory)
        return jobs

    def _create_search_job(self, trial: Trial) -> Job:
        return self._create_job(trial, self._record_result, has_pruning=self.plan.has_pruning)

    def _create_job(self, trial: Trial, on_done: Callable[[Trial, Future], None], *, has_pruning: bool) -> Job:
        base_dir, run_layers = parse_run_settings(self.state.layers).base_dir, self.state.build_run_layers(trial)
        experiments = [replace(self.experiment, layers=resolve_demo_layers(each, base_dir)) for each in run_layers]
        runner = TrialRunner(experiments, query_driver if has_pruning else None)
        outputs = select_run_directories(base_dir, self.state.get_run_seeds(trial))
        on_query = partial(self._record_report, trial)
        return Job(trial.name, runner.run_trial, partial(on_done, trial), on_query, MAX_RETRIES, outputs)

    def _record_report(self, trial: Trial, report: TrialReport) -> bool:
        """Return whether the trial should stop."""
        if trial.state != "unfinished":  # it was pruned, and restarted because its process died
            return True
        assert self.study and report.metrics.score is not None
        _set_metrics(trial, report.metrics)
        rung_stage = max((stage for stage in RUNG_STAGES if stage <= report.stage), default=0)
        is_new_rung = rung_stage > max(trial.rung_scores, default=0)
        is_pruned = is_new_rung and self.study.report_rung(trial, rung_stage, report.metrics.score)
        if self.plan.aim == "time":
            best_seconds = min((other.seconds for other in self.state.trials if other.has_reached_target), default=inf)
            is_pruned = is_pruned or trial.seconds > _MAX_TIME_RATIO * best_seconds
        if is_pruned:
            trial.state = "stopped early"
        if is_pruned or is_new_rung:
            self.state.save(self.directory)
        return is_pruned

    def _record_outcome(self, trial: Trial, future: Future) -> None:
        if error := future.exception():
            trial.state, trial.score, trial.error = "failed", None, str(error)
        elif metrics := future.result():
            trial.state = "finished"
            _set_metrics(trial, metrics)
        self.state.save(self.directory)
        outcome = trial.error.strip() or f"Score {format_number(trial.score)} after {trial.steps:,.0f} steps."
        log.info("%s %s. %s", trial.name, trial.state, outcome)

    def _record_result(self, trial: Trial, future: Future) -> None:
        self._record_outcome(trial, future)
        if self.study:
            self.study.report_result(trial)
        self._usage_error_count += isinstance(future.exception(), UsageError)
        ended_count = sum(other.state != "unfinished" for other in self.state.trials)
        if self._usage_error_count == ended_count >= min(_MAX_USAGE_ERRORS, self.job_count):
            raise UsageError(trial.error)


def _set_metrics(trial: Trial, metrics: TrialMetrics) -> None:
    trial.score, trial.steps, trial.seconds, trial.has_reached_target = metrics
