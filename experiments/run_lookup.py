"""Finding the stored run that a command refers to, and reading its settings."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from unigym.algorithms import algorithms
from unigym.checkpoints import run_directory
from unigym.checkpoints.migrations.format_1_settings import migrate_settings
from unigym.checkpoints.run_info import RunInfo, sort_latest_first
from unigym.core import yaml_files
from unigym.core.errors import UnigymError, UsageError
from unigym.core.paths import CONFIG_FILE
from unigym.loops.backends import find_build_path, get_environment_name
from unigym.settings.config import parse_run_settings
from unigym.settings.layers import Layer, merge_values
from unigym.settings.run import RunSettings

# They belong to one invocation, so a stored run never supplies them.
_INVOCATION_KEYS = ("name", "base_dir", "record", "record_demo", "render_episode")


def read_run_settings(run: Path) -> Layer:
    path = run / CONFIG_FILE
    values = yaml_files.read_stored_config(path)
    if not values.keys() >= {"algorithm", "backend"}:
        raise UsageError(
            f"{path} is empty or incomplete. Restore it, or name the environment and give a checkpoint file to --load."
        )
    if isinstance(values.get("gym"), dict):
        values["gym"].setdefault("native_vector", False)  # as in format 1
    if "normalize_rewards" not in values:  # written with format 1
        for section in (*(values.get("behaviors") or {}).values(), values):
            if (algorithm := str((section or {}).get("algorithm"))) in algorithms.components:
                section |= migrate_settings(section, algorithms[algorithm].Settings.model_fields)
    return Layer(str(path), {key: value for key, value in values.items() if key not in _INVOCATION_KEYS})


def find_environment_file(settings: RunSettings, make_env: Callable[..., Any] | None) -> Path | None:
    """Return the build or the Python file that defines the environment, without importing anything."""
    if not settings.uses_gym_settings:
        return find_build_path(settings)
    if make_env:
        with suppress(TypeError):
            return Path(inspect.getfile(make_env))
        return None
    name, search_path, spec = settings.gym.id or "", sys.path, None
    module = name.partition(":")[0] if ":" in name or settings.backend == "pettingzoo" else ""
    for part in module.split(".") if module else ():
        if not (spec := PathFinder.find_spec(part, search_path)):
            return None
        search_path = list(spec.submodule_search_locations or ())
    # An installed package is the same one in every virtual environment.
    return Path(spec.origin) if spec and spec.origin and "site-packages" not in spec.origin else None


def is_same_environment(run: Path, settings: RunSettings, make_env: Callable[..., Any] | None) -> bool:
    """Whether `run` was trained on the environment of `settings`. A file that no longer exists may have been moved."""
    stored = parse_run_settings([read_run_settings(run)])
    if stored.backend != settings.backend:
        return False
    current, recorded = find_environment_file(settings, make_env), None
    if relative := RunInfo.read(run).environment_file:
        recorded = run / relative
    else:
        with suppress(UnigymError):
            recorded = find_build_path(stored)
    if current and recorded and current.exists() and recorded.exists():
        return current.samefile(recorded)
    modules = {module for each in (stored, settings) if (module := (each.gym.id or "").rpartition(":")[0])}
    return len(modules) < 2


def find_named_run(settings: RunSettings, name: str) -> Path:
    """Return the run or checkpoint `name`, preferring a run of the same environment."""
    return run_directory.find_run_by_name(Path(settings.base_dir), get_environment_name(settings), None, name)


def find_run(layers: Sequence[Layer], make_env: Callable[..., Any] | None, name: str | None) -> Path:
    """Return the run or checkpoint `name`, or else the latest run of the environment and algorithm, if named."""
    values, settings = merge_values(*(layer.values for layer in layers)), parse_run_settings(layers)
    base, algorithm = Path(settings.base_dir), values.get("algorithm")
    environment = get_environment_name(settings) if "backend" in values else None
    if name:
        return run_directory.find_run_by_name(base, environment, algorithm, name)
    # A run that began in the editor may continue on a build.
    directories = [environment, "editor"] if environment and find_build_path(settings) else [environment]
    for directory in directories:
        for run in sort_latest_first(run_directory.list_runs(base, directory, algorithm)):
            if not environment or is_same_environment(run, settings, make_env):
                return run
    if others := sort_latest_first(run_directory.list_runs(base, environment, algorithm)):
        raise UsageError(
            f"There is no run of this environment. {others[0]} was trained on another build or module of the same "
            f"name. To use it regardless, add --name {others[0].name}."
        )
    if others := sort_latest_first(run_directory.list_runs(base, environment)):
        raise UsageError(f"There is no run of {algorithm}. {others[0]} was trained with {others[0].parent.name}.")
    raise run_directory.create_missing_run_error(base, environment, algorithm)
