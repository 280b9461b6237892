"""Writing rows through a `Logger`, and reading the files that it produces."""

import os
import re
from pathlib import Path

import numpy as np
import openpyxl
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SUMMARY = {
    "steps": 30,
    "episodes": 3,
    "seconds": 1.5,
    "stopped_by": "steps",
    "behaviors": {"agent": {"mean_return": 2.0, "best_return": None}},
    "time": {"learning": 1.0},
    "evaluations": [],
}


def log_returns(logger, returns, behavior="agent"):
    for value in returns:
        logger.log_episodes(behavior, 10 * value, np.array([value], np.float32), np.array([7]))
        logger.log_metrics(behavior, 10 * value, {"loss/critic": value / 2})


def read_sheet_rows(directory, name, file="log.xlsx"):
    return list(openpyxl.load_workbook(directory / file)[name].values)[1:]


def read_scalars(directory, tag):
    return [
        (event.step, event.value) for event in EventAccumulator(str(directory / "tensorboard")).Reload().Scalars(tag)
    ]


def make_path_method_fail(monkeypatch, method, pattern, code):
    """Make `Path.<method>` raise the errno `code` for file names that match `pattern`."""
    original = getattr(Path, method)

    def raise_for_matches(path, *arguments, **options):
        if re.fullmatch(pattern, path.name):
            raise OSError(code, os.strerror(code))
        return original(path, *arguments, **options)

    monkeypatch.setattr(Path, method, raise_for_matches)
