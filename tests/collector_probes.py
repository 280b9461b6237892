"""Helpers for tests that inspect or disturb a trainer while it runs."""

from unittest.mock import patch

from unigym import run
from unigym.cli.flags import build_layers
from unigym.experiments.jobs import Experiment
from unigym.loggers.curves import read_curves
from unigym.loggers.tables import LogReader
from unigym.loops.trainer import Trainer


def train_with_probe(arguments, probe):
    """Train with the command-line `arguments`, and call `probe(trainer)` after each step."""
    step = Trainer.step

    def step_and_probe(trainer):
        step(trainer)
        probe(trainer)

    with patch.object(Trainer, "step", step_and_probe):
        return Experiment(build_layers(run.parse_arguments(f"--seed 1 --set threads=1 {arguments}".split()))).train()


def find_callback(trainer, callback_class):
    return next(callback for callback in trainer.callbacks.callbacks if isinstance(callback, callback_class))


def read_metric(run_directory, name):
    return read_curves(LogReader(run_directory), 10**6)["agent", name].values
