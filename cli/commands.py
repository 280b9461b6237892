"""Dispatching the parsed command line to the experiment that it selects."""

import logging
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unigym.core import interrupts, yaml_files
from unigym.core.errors import UsageError, report_error
from unigym.core.imports import preload_torch
from unigym.core.plugins import import_plugin
from unigym.core.timer import PhaseTimer
from unigym.experiments.profiler import get_process_start_time, profile_run
from unigym.loggers.terminal import print_messages

if TYPE_CHECKING:
    from unigym.experiments.jobs import Experiment

log = logging.getLogger("unigym")


def execute_command(options: dict[str, Any]) -> int:
    """Run the command that the docopt `options` describe, print any error, and return the exit status."""
    try:
        with print_messages(quiet=options["--quiet"]), interrupts.defer_signals():
            _dispatch_command(options)
    except (Exception, KeyboardInterrupt) as error:
        return report_error(error)
    return 0


def _dispatch_command(options: dict[str, Any]) -> None:
    for path in options["--plugin"]:
        preload_torch()
        import_plugin(Path(path))
    if options["--output"] and not options["--export"]:
        raise UsageError("--output is for --export.")
    if options["--version"]:
        from importlib.metadata import version

        log.info("unigym %s", version("unigym"))
    elif options["--list"]:
        preload_torch()
        from unigym.cli.listing import format_registries

        log.info("%s", format_registries())
    elif options["--compare"]:
        from unigym.experiments.analysis import compare

        comparison = compare(options["RUN"])
        log.info("%s\nReport: %s", comparison, comparison.path)
    elif options["--sweep"] or "," in (options["--seed"] or ""):
        _train_multiple_runs(options)
    else:
        _run_experiment(options)


def _is_attended() -> bool:
    """Return whether a person is at the terminal, who could press Play in the editor again."""
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout))


def _create_experiment(options: dict[str, Any]) -> "Experiment":
    """Errors in the flags, the files and the run-level settings are raised before PyTorch is imported."""
    from unigym.algorithms import algorithms
    from unigym.cli.flags import build_layers
    from unigym.settings.config import parse_run_settings

    layers = build_layers(options)
    algorithms.check_name(parse_run_settings(layers).algorithm)
    preload_torch()
    from unigym.experiments.jobs import Experiment

    return Experiment(layers, timer=PhaseTimer(get_process_start_time()))


def _run_experiment(options: dict[str, Any]) -> None:
    from unigym.cli.flags import get_mode_flags

    experiment = _create_experiment(options)
    options = options | get_mode_flags(options)
    with profile_run(experiment.timer) if options["--profile"] else nullcontext():
        if options["--check"]:
            experiment.check()
        elif options["--export"]:
            experiment.export(Path(options["--output"]) if options["--output"] else None)
        elif options["--inference"]:
            experiment.play()
        elif _is_attended():
            from unigym.experiments.editor_loop import train_across_plays

            train_across_plays(experiment, resume=options["--resume"])
        else:
            experiment.train(resume=options["--resume"])


def _train_multiple_runs(options: dict[str, Any]) -> None:
    """Run a sweep, or train a list of seeds. On Ray, that list is a sweep over the seeds."""
    experiment = _create_experiment(options | {"--seed": None})
    from unigym.cli.flags import get_mode_flags
    from unigym.experiments.seeds import parse_seeds, train_seeds
    from unigym.experiments.sweeps.driver import run_sweep
    from unigym.settings.config import parse_run_settings
    from unigym.settings.layers import Layer

    seeds = parse_seeds(options["--seed"] or "")
    if not (path := options["--sweep"]):
        options = options | get_mode_flags(options)
    for flag in ("--check", "--inference", "--export", "--record"):
        if options[flag]:
            raise UsageError(f"{flag} cannot be used with --sweep or a list of seeds.")
    if path:
        run_sweep(Layer(path, yaml_files.read_file(Path(path))), experiment, seeds, resume=options["--resume"])
    elif seeds and parse_run_settings(experiment.layers).ray:
        run_sweep(Layer("--seed", {"grid": {"seed": seeds}}), experiment, [], resume=options["--resume"])
    else:
        train_seeds(experiment, seeds, resume=options["--resume"], profile=options["--profile"])
