"""Validating, starting and resuming a sweep."""

import logging
import os
import shutil
import time
from collections.abc import Sequence
from functools import partial
from glob import escape
from pathlib import Path

import torch

from unigym.checkpoints import run_directory
from unigym.checkpoints.run_info import RunInfo
from unigym.core import machine
from unigym.core.errors import UnigymError, UsageError
from unigym.core.imports import preload_torch
from unigym.experiments.jobs import Experiment
from unigym.experiments.scene_files import load_scene_defaults
from unigym.experiments.seeds import get_gpu_variables, has_exclusive_port
from unigym.experiments.shipping import plan_shipment
from unigym.experiments.sweeps.controller import SweepController
from unigym.experiments.sweeps.plan import SweepPlan
from unigym.experiments.sweeps.report import write_sweep_report
from unigym.experiments.sweeps.state import STATE_FILE, SweepState, build_layer
from unigym.loops.backends import find_build_path
from unigym.parallel.pool import WorkerPool
from unigym.parallel.ray_cluster import require_package
from unigym.parallel.scheduler import JobScheduler
from unigym.settings.config import Config, parse_run_settings
from unigym.settings.layers import Layer, validate_layers
from unigym.settings.run import RunSettings

log = logging.getLogger("unigym")


def run_sweep(plan_layer: Layer, experiment: Experiment, seeds: Sequence[int], *, resume: bool = False) -> SweepState:
    """Run the trials, and write the report and the best settings to `<base_dir>/sweeps/<name>`.

    Args:
        plan_layer: The contents of a sweep file. See `SweepPlan`.
        experiment: What all trials share. Trials run in subprocesses, or on Ray if `ray` is set.
        seeds: The seeds that each trial trains. If empty, that of `experiment` or of the resumed sweep.
        resume: Continue the named or the latest sweep.
    """
    plan = validate_layers(SweepPlan, [plan_layer])
    if plan.has_pruning or not plan.grid:
        require_package("optuna", "A sweep with ranges, choices or stop_early")
    directory, state = (_load_sweep if resume else _create_sweep)(plan, list(experiment.layers), list(seeds))
    configs = _check_settings(state, plan_layer.source)

    run = parse_run_settings(state.layers)
    cpus, worker_variables = plan.cpus * run.learners + run.workers, _allocate_workers(plan, run, configs)
    shipment = plan_shipment(configs, [experiment.make_env, experiment.make_evaluation_env], is_training=True)
    with WorkerPool(run.ray, max(cpus, machine.get_core_count()), shipment, initializer=preload_torch) as pool:
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot write to {directory}: {error.strerror}. Choose another --base-dir.") from None
        with run_directory.lock_run(directory):
            state.save(directory)
            log.info("Sweep directory: %s. Each of its %d trials reserves %d CPUs.", directory, plan.trial_count, cpus)
            controller = SweepController(state, directory, experiment)
            create_scheduler = partial(JobScheduler, pool, worker_variables, cpus, plan.gpus)
            try:
                create_scheduler().run_jobs(controller.iterate_jobs(), controller.job_count)
                if jobs := controller.create_confirmation_jobs():
                    log.info("Confirming the best trials on %d fresh seeds.", plan.confirm)
                    create_scheduler().run_jobs(iter(jobs), len(jobs))
            except UsageError:
                if not resume:
                    shutil.rmtree(directory, ignore_errors=True)
                raise
    if all(trial.state == "failed" for trial in state.trials):
        raise UnigymError(f"Every trial failed. The first error: {state.trials[0].error}")
    write_sweep_report(state, directory)
    return state


def _allocate_workers(plan: SweepPlan, run: RunSettings, configs: list[Config]) -> list[dict[str, str]]:
    """Return the environment variables of each concurrent worker. Ray allocates CPUs and GPUs itself."""
    count = 1 if has_exclusive_port(run) else plan.at_once or plan.trial_count
    if not run.ray:
        count = min(count, max(machine.get_core_count() // (plan.cpus * run.learners + run.workers), 1))
    if not plan.gpus:
        variables = get_gpu_variables(configs)
        if not variables and "gpus" in plan.model_fields_set:
            raise UsageError("The sweep sets gpus=0, but device is cuda. Raise gpus, or use --device cpu.")
        return [variables] * count
    if run.ray:
        return [{}] * count
    device_count = torch.cuda.device_count()
    if plan.gpus > device_count:
        raise UsageError(f"The sweep sets gpus={plan.gpus:g}, but PyTorch finds {device_count} CUDA devices.")
    device_ids = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(device_count)))).split(",")
    group_size, trials_per_group = max(int(plan.gpus), 1), max(int(1 / plan.gpus), 1)
    starts = range(0, device_count - group_size + 1, group_size)
    groups = [{"CUDA_VISIBLE_DEVICES": ",".join(device_ids[start : start + group_size])} for start in starts]
    return (groups * min(trials_per_group, count))[:count]


def _create_sweep(plan: SweepPlan, layers: list[Layer], seeds: list[int]) -> tuple[Path, SweepState]:
    run = parse_run_settings(layers)
    parent, name = Path(run.base_dir) / "sweeps", run.name or time.strftime("%Y-%m-%d_%H-%M-%S")
    run_directory.check_name_available(parent, name)
    for path in Path(run.base_dir).glob("*/*/*"):
        if path.name.startswith((f"{name}-trial", f"{name}-seed", f"{name}-confirm-")):  # a trial would resume it
            raise UsageError(f"The run {path} exists. Choose another --name.")
    return parent / name, SweepState(name=name, plan=plan, layers=layers, seeds=seeds or [Config(layers).seed])


def _load_sweep(plan: SweepPlan, layers: list[Layer], seeds: list[int]) -> tuple[Path, SweepState]:
    run = parse_run_settings(layers)
    parent = Path(run.base_dir) / "sweeps"
    directories = [path.parent for path in parent.glob(f"*/{STATE_FILE}")]
    if not (directories := [path for path in directories if run_directory.has_name(path, run.name)]):
        raise UsageError(f"There is no sweep to resume in {parent / (run.name or '')}.")
    directory = max(directories, key=_get_start_time)
    state, space_keys = SweepState.load(directory), {"grid", "ranges", "choices"}
    is_same_space = plan.model_dump(include=space_keys) == state.plan.model_dump(include=space_keys)
    if not is_same_space or seeds not in ([], state.seeds):
        raise UsageError(f"{directory} has a different search space or seeds. Restore them, or start a new sweep.")
    if "confirm" not in plan.model_fields_set:
        plan.confirm = state.plan.confirm
    state.plan, state.layers = plan, [*(layer for layer in state.layers if layer not in layers), *layers]
    return directory, state


def _get_start_time(directory: Path) -> float:
    """Return the latest recorded start of any of a sweep's trials."""
    runs = directory.parents[1].glob(f"*/*/{escape(directory.name)}-*/")
    return max((RunInfo.read(run).start_time for run in runs), default=(directory / STATE_FILE).stat().st_mtime)


def _check_settings(state: SweepState, source: str) -> list[Config]:
    """Validate every listed value before any trial starts, and return a config with each."""
    plan, configs = state.plan, []
    shared_layers = [*load_scene_defaults(find_build_path(parse_run_settings(state.layers))), *state.layers]
    first_values = dict(reversed(list(plan.iterate_listed_values())))
    for key, value in plan.iterate_listed_values():
        config = Config([*shared_layers, build_layer(source, first_values | {key: value})])
        if plan.aim == "time" and config.run.target_reward is None:
            raise UsageError(f"{source}: aim=time requires --target-reward.")
        if config.is_offline and not any("backend" in layer.values for layer in shared_layers):
            raise UsageError(f"{source}: trials are ranked by score, so specify an environment to evaluate on.")
        if key == "seed" and len(state.seeds) > 1:
            raise UsageError(f"{source}: seeds are listed both here and in --seed. Remove one of the lists.")
        if plan.has_pruning and not config.run.total_steps:
            raise UsageError(f"{source}: stop_early requires --total-steps, since it prunes at fractions of it.")
        configs.append(config)
    return configs
