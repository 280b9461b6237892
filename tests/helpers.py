"""Running unigym from a test, and reading its output files."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

import unigym
from unigym import run
from unigym.algorithms import algorithms
from unigym.algorithms.team_base import CentralizedAlgorithm
from unigym.checkpoints import files
from unigym.cli.commands import execute_command
from unigym.loggers import workbook
from unigym.loggers.tables import LogReader
from unigym.settings.config import load_default_layers
from unigym.settings.layers import merge_values

TESTS = Path(__file__).parent


def list_single_agent_algorithms():
    """Return the single-agent algorithms that use only the environment's rewards."""
    settings = {name: merge_values(*(layer.values for layer in load_default_layers(name))) for name in algorithms}
    with_auxiliary = {name for name, values in settings.items() if values.keys() & {"rewards", "demo_share"}}
    return [
        name
        for name in algorithms
        if name not in with_auxiliary and not issubclass(algorithms[name], CentralizedAlgorithm)
    ]


def train(env, algorithm="ppo", **settings):
    return unigym.train(env, algorithm=algorithm, **{"seed": 1, "threads": 1} | settings)


def run_cli(*arguments):
    """Run the command line in this process, which avoids importing PyTorch again, and return the exit status."""
    return execute_command(run.parse_arguments(list(map(str, arguments))))


def start_cli(*arguments, **variables):
    """Start the command line in a subprocess. `variables` are added to its environment."""
    env = os.environ | {"PYTHONPATH": str(TESTS)} | variables
    command = [sys.executable, str(TESTS.parent / "run.py"), *map(str, arguments)]
    return subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )


def wait_for_exit(process):
    output, _ = process.communicate(timeout=240)
    return process.returncode, output


def list_runs():
    return sorted(path for path in Path("runs").glob("*/*/*") if path.is_dir())


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_text())


def read_sheet(run_directory, name="episodes"):
    """Return the rows that a sheet of `log.xlsx` gets. The tests in `loggers` and `release` read the file itself."""
    reader = LogReader(run_directory)
    rows = workbook._iterate_rows(reader, name, 0, reader.row_counts[name])
    return [dict(zip(workbook._COLUMNS[name], row)) for row in rows]


def read_episodes(run_directory):
    return [(row["episode"], row["steps"], row["return"], row["length"]) for row in read_sheet(run_directory)]


def read_latest_checkpoint(run_directory, behavior="agent"):
    return vars(files.read_latest_checkpoints(run_directory)[behavior])


def have_same_weights(first, second):
    first, second = read_latest_checkpoint(first)["weights"], read_latest_checkpoint(second)["weights"]
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def read_files(run_directory):
    return {path: path.read_bytes() for path in run_directory.rglob("*") if path.is_file() and path.name != ".lock"}
