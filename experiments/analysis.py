"""Reading and comparing stored runs. This does not import PyTorch."""

from collections.abc import Iterable
from glob import glob
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from unigym.checkpoints.run_directory import find_run_by_name
from unigym.loggers.comparison import Comparison, compare_runs
from unigym.loggers.run_groups import label_directories
from unigym.loggers.runs import read_run_curves

_COLUMN_DTYPES = {
    "run": object,
    "behavior": object,
    "name": object,
    "steps": np.int64,
    "seconds": float,
    "value": float,
}


def compare(*runs: Any, output: str | Path = "comparison.html", base_dir: str | Path = "runs") -> Comparison:
    """Write the page of `--compare`. The runs may be unigym's or mlagents-learn's, and may still be training.

    Args:
        runs: Directories, glob patterns, run names or results of `train`, or lists of them.
        output: The page to write.
        base_dir: Where run names are looked up.

    Returns:
        The page's path and each group's score. It prints as a table.
    """
    return compare_runs(find_runs(runs, Path(base_dir)), Path(output))


def read_logs(*runs: Any, base_dir: str | Path = "runs") -> dict[str, np.ndarray]:
    """Return every logged value as columns of equal length, which `pandas.DataFrame` accepts.

    Args:
        runs, base_dir: As in `compare`.

    Returns:
        The columns `run`, `behavior`, `name`, `steps`, `seconds` and `value`. An episode is one row named
        `episode/return` and one named `episode/length`. The rows of one name are in the order of their steps.
    """
    parts: dict[str, list[np.ndarray]] = {column: [np.empty(0, dtype)] for column, dtype in _COLUMN_DTYPES.items()}
    for label, directory in label_directories(find_runs(runs, Path(base_dir))).items():
        for key, curve in read_run_curves(directory).items():
            labels = [np.array([text], object).repeat(len(curve.values)) for text in (label, *key)]
            for arrays, array in zip(parts.values(), [*labels, curve.steps, curve.seconds, curve.values]):
                arrays.append(array)
    return {column: np.concatenate(arrays) for column, arrays in parts.items()}


def find_runs(runs: Iterable[Any], base_directory: Path) -> list[Path]:
    """Resolve paths, glob patterns (which Windows shells do not expand) and names. Files are omitted."""
    paths = []
    for run in runs:
        if not isinstance(run := getattr(run, "folder", run), str | PathLike):
            paths += find_runs(run, base_directory)
        elif matches := [run] if Path(run).exists() else sorted(glob(str(run))):
            paths += [Path(match) for match in matches if not Path(match).is_file()]
        else:
            paths.append(find_run_by_name(base_directory, None, None, str(run)))
    return paths
