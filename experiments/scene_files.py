"""Loads `env_config.py` and `env_loop.py` from a Unity build's directory."""

import logging
import runpy
from pathlib import Path

from unigym.core.errors import UsageError
from unigym.loops.phases import Loop
from unigym.settings.layers import Layer

log = logging.getLogger("unigym")


def load_scene_defaults(build: Path | None) -> list[Layer]:
    """Read `reset_config` and `max_step` from `env_config.py`."""
    if not (build and (path := build.with_name("env_config.py")).is_file()):
        return []
    log.info("Using the scene's defaults in %s", path)
    variables = runpy.run_path(str(path))
    keys = {"reset_config": "parameters", "max_step": "max_step"}
    if variables.keys().isdisjoint(keys):
        raise UsageError(f"{path} sets neither reset_config nor max_step.")
    return [Layer(str(path), {key: variables[name] for name, key in keys.items() if name in variables})]


def load_scene_loop(build: Path | None) -> type[Loop]:
    """Return the `Loop` of `env_loop.py`, with the default phases for any that it omits."""
    if not (build and (path := build.with_name("env_loop.py")).is_file()):
        return Loop
    loop_class = runpy.run_path(str(path)).get("Loop")
    if not isinstance(loop_class, type):
        raise UsageError(f"{path} must define a class named Loop.")
    log.info("Using the loop in %s", path)
    return loop_class if issubclass(loop_class, Loop) else type("Loop", (loop_class, Loop), {})
