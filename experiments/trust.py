"""The settings of an untrusted run must not select a module to import, a program to launch or a server."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from unigym.core.errors import UsageError
from unigym.core.text import escape_unprintable
from unigym.settings.config import parse_run_settings
from unigym.settings.layers import Layer, merge_values
from unigym.settings.run import RunSettings

_FLAGS = {"gym.python": "--env-python", "unity.build": "--env", "ray": "--ray"}
_LIBRARY_MODULE = re.compile(r"(mpe2|pettingzoo\.\w+)\.\w+_v\d+|pogema|nmmo|unigym\.wrappers\.\w+:\w+")
_trusted_runs: set[Path] = set()


def register_trusted_run(run: Path) -> None:
    """Trust a run that this process trained, even outside the base directory."""
    _trusted_runs.add(run.resolve())


def find_unsafe_settings(settings: RunSettings) -> Iterator[tuple[str, Any]]:
    """Yield the key and value of each setting that makes the backend import or launch something."""
    gym, unity = settings.gym, settings.unity
    if settings.uses_gym_settings:
        for key, name in (("gym.id", gym.id), ("evaluation.env", settings.evaluation.env)):
            is_module = name and (":" in name or (settings.backend == "pettingzoo" and not re.search("[/-]", name)))
            if name and is_module and not _LIBRARY_MODULE.fullmatch(name):
                yield key, name
        wrappers = [name for entry in gym.wrappers for name in ([entry] if isinstance(entry, str) else entry)]
        if any(":" in name and not _LIBRARY_MODULE.fullmatch(name) for name in wrappers):
            yield "gym.wrappers", gym.wrappers
        if gym.python:
            yield "gym.python", gym.python
    elif settings.backend == "unity":
        values = unity.model_dump(include={"build", "arguments", "side_channels"})
        yield from ((f"unity.{key}", value) for key, value in values.items() if value)
        if settings.evaluation.env:
            yield "evaluation.env", settings.evaluation.env


def check_trusted(run: Path, stored: Layer, layers: Sequence[Layer], *, is_training: bool) -> None:
    """Raise unless `run` is trusted, or the caller's `layers` repeat each of its unsafe settings."""
    base_directory = Path(parse_run_settings(layers).base_dir).resolve()
    if run.resolve() in _trusted_runs or base_directory in run.resolve().parents[2:3]:
        return
    settings, caller_values = parse_run_settings([stored, *layers]), merge_values(*(layer.values for layer in layers))
    unsafe = dict(find_unsafe_settings(settings))
    if is_training:
        unsafe |= settings.model_dump(include={"ray", "ray_files", "wandb"}, exclude_defaults=True)
    arguments: list[str] = []
    for key, value in unsafe.items():
        group, _, field = key.rpartition(".")
        if field not in ((caller_values.get(group) or {}) if group else caller_values):
            flag = {"gym": "--gym-env"}.get(settings.backend, "--pettingzoo") if key == "gym.id" else _FLAGS.get(key)
            arguments += [flag, value] if flag else ["--set", f"{key}={json.dumps(value)}"]
    if arguments:
        raise UsageError(
            f"{run} is outside the base directory, and its settings name code to run or a service to contact. "
            f"If you trust them, name them yourself (in Python, as arguments): "
            f"{escape_unprintable(shlex.join(arguments))}"
        )
