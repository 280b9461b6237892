"""Training several seeds in parallel, in subprocesses or on Ray, and comparing their results."""

import json
import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from unigym.checkpoints import run_directory
from unigym.checkpoints.run_info import sort_latest_first
from unigym.core import machine
from unigym.core.errors import UnigymError, UsageError, report_error
from unigym.core.imports import preload_torch
from unigym.core.paths import sanitize_name
from unigym.core.timer import PhaseTimer
from unigym.experiments.jobs import Experiment, Result
from unigym.experiments.profiler import get_process_start_time, profile_run
from unigym.experiments.shipping import UploadCallback, plan_shipment, resolve_demo_layers, select_run_directories
from unigym.loggers.comparison import compare_runs
from unigym.loggers.terminal import is_quiet, print_messages
from unigym.loops.backends import get_environment_name, get_runs_directory
from unigym.loops.callbacks.base import Callback
from unigym.parallel.pool import WorkerPool
from unigym.parallel.scheduler import Job, JobScheduler
from unigym.settings.config import Config, parse_run_settings
from unigym.settings.layers import Layer, parse_assignment
from unigym.settings.run import RunSettings

log = logging.getLogger("unigym")

MAX_RETRIES = 3  # of a run whose worker is lost


def parse_seeds(text: str) -> list[int]:
    """Return the seeds of a comma-separated list, omitting `none` and `-1`, which select a random one."""
    items = [item for item in map(str.strip, text.split(",")) if item not in ("", "-1")]
    seeds = [parse_run_settings([Layer("--seed", parse_assignment(f"seed={item}").values)]).seed for item in items]
    if len(set(seeds)) < len(seeds):
        raise UsageError(f"--seed {text} has a duplicate. List each seed once.")
    return [seed for seed in seeds if seed is not None]


def has_exclusive_port(run: RunSettings) -> bool:
    """Return whether the run uses the Unity editor or a fixed port, which serve one run at a time."""
    return run.backend == "unity" and bool(run.unity.port or not run.unity.build)


def get_gpu_variables(configs: Sequence[Config]) -> dict[str, str]:
    """Return the environment variables that hide every GPU from runs that reserve none, unless `device` names one."""
    is_requested = any(config.run.device.startswith("cuda") for config in configs)
    return {} if is_requested else {"CUDA_VISIBLE_DEVICES": "-1"}  # Windows would delete an empty variable


def train_seeds(
    experiment: Experiment,
    seeds: Sequence[int],
    *,
    resume: bool = False,
    profile: bool = False,
    callbacks: Sequence[Callback] = (),
) -> list[Result]:
    """Train the run `<name>-seed<seed>` for each seed, and write the comparison `<name>.html` beside them.

    If one run fails, the others save a checkpoint and stop.

    Args:
        experiment: The settings and environment that all runs share.
        resume: Resume the runs that exist, and start the others.
        profile: Print a profile of each run.
    """
    if not seeds:
        raise UsageError("The seed must be a number, or a list such as 1,2,3.")
    layers = experiment.layers
    config, run = Config(layers), parse_run_settings(layers)
    if resume and not run.name:
        raise UsageError("To resume several seeds, pass --name with the part of their names before `-seed`.")
    base_name = run.name or time.strftime("%Y-%m-%d_%H-%M-%S")
    names = [f"{base_name}-seed{seed}" for seed in seeds]
    has_backend = "backend" in run.model_fields_set
    resumed_runs = {name: directory for name in names if resume and (directory := _find_latest_run(run, name))}
    is_same_algorithm = all(path.parent.name == sanitize_name(run.algorithm) for path in resumed_runs.values())
    for name in [name for name in names if name not in resumed_runs]:
        if resume and not (is_same_algorithm and (has_backend or config.is_offline)):
            raise UsageError(f"There is no run {name} to resume. To start it, add --resume to the original command.")
        run_directory.check_name_available(get_runs_directory(run), name)

    # Ray reserves ranks one at a time, so two runs could each hold resources that the other waits for.
    has_ray_ranks = run.ray and run.learners > 1
    is_sequential = has_ray_ranks or (has_exclusive_port(run) and (has_backend or not config.is_offline))
    ray_address = None if run.workers or run.learners > 1 else run.ray  # such a run puts its own workers on Ray
    cores_per_rank = max(machine.get_core_count() // run.learners, 1)
    worker_count = 1 if is_sequential else len(seeds) if ray_address else min(len(seeds), cores_per_rank)
    # A settings file's thread count is meant for a run that has the whole machine, so only --set overrides this.
    if (worker_count > 1 or ray_address) and not any(
        source in ("--set", "the keyword arguments") and "threads" in values for source, values in layers
    ):
        thread_count = 1 if ray_address else min(cores_per_rank // worker_count, machine.get_thread_limit())
        layers = [*layers, Layer("--seed", {"threads": thread_count})]
    objects = [experiment.make_env, experiment.make_evaluation_env, callbacks]
    shipment = plan_shipment([config], objects, is_training=True) if ray_address else None
    variables = get_gpu_variables([config]) if ray_address else {}
    if ray_address:
        layers = [*resolve_demo_layers(layers, run.base_dir), Layer("--seed", {"ray": None})]
    jobs = []
    for seed, name in zip(seeds, names):
        run_layers = [*layers, Layer("--seed", {"seed": seed, "name": name})]
        own = replace(experiment, layers=run_layers)
        train = partial(_train_seed, own, callbacks, name in resumed_runs, profile, is_quiet())
        retry_count, outputs = MAX_RETRIES if ray_address else 0, select_run_directories(run.base_dir, [name])
        jobs.append(Job(f"seed {seed}", train, partial(_check_exit_status, name), None, retry_count, outputs))
    with WorkerPool(ray_address, machine.get_core_count(), shipment, initializer=preload_torch) as pool:
        JobScheduler(pool, [variables] * worker_count, reuses_workers=False).run_jobs(iter(jobs), len(jobs))

    directories = [directory for name in names if (directory := _find_latest_run(run, name))]
    report_path = directories[0].with_name(f"{base_name}.html")
    log.info("%s\nReport: %s", compare_runs(directories, report_path), report_path)
    return [Result(path, json.loads((path / "summary.json").read_bytes())) for path in directories]


def _find_latest_run(run: RunSettings, name: str) -> Path | None:
    """An environment or algorithm that is not set matches any, since it may come from a dataset or another run."""
    environment = get_environment_name(run) if "backend" in run.model_fields_set else None
    algorithm = sanitize_name(run.algorithm) if "algorithm" in run.model_fields_set else None
    runs = run_directory.list_runs(Path(run.base_dir), environment, algorithm)
    return next(iter(sort_latest_first([path for path in runs if run_directory.has_name(path, name)])), None)


def _train_seed(experiment: Experiment, callbacks: Sequence[Callback], resume: bool, profile: bool, quiet: bool) -> int:
    """Runs in a worker, and returns an exit status."""
    experiment.timer = PhaseTimer(get_process_start_time())
    try:
        with print_messages(quiet=quiet), profile_run(experiment.timer) if profile else nullcontext():
            run = parse_run_settings(experiment.layers)
            resume = resume or (get_runs_directory(run) / str(run.name)).exists()  # in a retry
            experiment.train(resume=resume, callbacks=[*callbacks, UploadCallback()])
    except (Exception, KeyboardInterrupt) as error:
        return report_error(error)
    return 0


def _check_exit_status(name: str, future: Future) -> None:
    message = f"{name} failed, so the other seeds were stopped."
    if error := future.exception():
        raise UnigymError(f"{message} {error}")
    if status := future.result():
        raise (UsageError if status == UsageError.exit_status else UnigymError)(message)
