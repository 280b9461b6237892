"""The outputs of a sweep: a ranked table, `report.html`, and the best trial's settings."""

import json
import logging
from pathlib import Path

from unigym.checkpoints import run_directory
from unigym.core import yaml_files
from unigym.core.errors import UnigymError
from unigym.core.paths import CONFIG_FILE
from unigym.core.text import format_duration, format_number
from unigym.experiments.sweeps.state import SweepState, Trial
from unigym.loggers.comparison import write_ranking
from unigym.settings.config import parse_run_settings

log = logging.getLogger("unigym")

_MAX_PLOTTED_TRIALS = 8
_OBJECTIVE_NAMES = {"score": "the final score", "time": "the time to the target"}


def write_sweep_report(state: SweepState, directory: Path) -> None:
    """Log the ranked table, and write `report.html` and the best `config.yaml` to `directory`."""
    trials = state.rank_trials()
    best_trial, keys = trials[0], list(trials[0].values)
    rows = [["rank", "trial", *keys, "score", "steps", "time", "outcome"]]
    rows += [[str(rank), *_format_row(trial, keys)] for rank, trial in enumerate(trials, 1)]
    if best_trial.confirmation:
        cells = ["on fresh seeds", *(_format_confirmation(trial.confirmation, state.plan.aim) for trial in trials)]
        rows = [[*row, cell] for row, cell in zip(rows, cells)]
    plotted_runs = [run for trial in trials[:_MAX_PLOTTED_TRIALS] for run in state.find_ended_runs(trial)]
    caption = f"Ranked by {_OBJECTIVE_NAMES[state.plan.aim]}. The curves show the top {_MAX_PLOTTED_TRIALS} trials."
    if len(state.seeds) > 1:
        caption += f" Values are means over {len(state.seeds)} seeds."
    path = directory / "report.html"
    log.info("\n%s\nReport: %s", write_ranking(path, f"Sweep {state.name}", caption, rows, plotted_runs), path)

    if state.plan.is_seed_list:  # a seed is not a hyperparameter, so there are no best settings
        if failed_names := [trial.name for trial in trials if trial.state == "failed"]:
            raise UnigymError(f"{', '.join(failed_names)} failed, as reported above.")
        return
    if state.plan.aim == "time" and not best_trial.has_reached_target:
        log.warning("No trial reached the target, so the best is the one with the highest score.")
    best_settings = yaml_files.read_stored_config(state.find_ended_runs(best_trial)[0] / CONFIG_FILE)
    if "threads" not in keys:  # a trial was limited to its own CPUs
        best_settings["threads"] = parse_run_settings(state.layers).threads
    run_directory.write_config(directory, yaml_files.dump_text(best_settings))
    log.info("The best trial is %s. To train with its settings: -c %s", best_trial.name, directory / CONFIG_FILE)


def _format_confirmation(trial: Trial | None, aim: str) -> str:
    if not trial or trial.state != "finished":
        return trial.state if trial else ""
    return format_duration(trial.seconds) if aim == "time" and trial.has_reached_target else format_number(trial.score)


def _format_row(trial: Trial, keys: list[str]) -> list[str]:
    values = [trial.values[key] for key in keys]
    cells = [
        format_number(value) if type(value) is float else json.dumps(value, ensure_ascii=False) for value in values
    ]
    metrics = [format_number(trial.score), f"{trial.steps:,.0f}", format_duration(trial.seconds)]
    return [trial.name, *cells, *metrics, "reached the target" if trial.has_reached_target else trial.state]
