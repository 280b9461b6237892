"""The backend registry, and opening the environment that the settings name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.core.paths import sanitize_name
from unigym.core.registry import Registry
from unigym.envs.backend import Backend, EnvironmentRequest, Purpose
from unigym.loops.process_count import measure_process_count
from unigym.settings.config import Config
from unigym.settings.run import NO_BACKEND, RunSettings
from unigym.wrappers.frame_stack import FrameStack
from unigym.wrappers.grid_memory import GridMemory
from unigym.wrappers.mask_tracker import MaskTracker
from unigym.wrappers.time_limit import TimeLimit

backends: Registry[Backend | Callable[[EnvironmentRequest], Environment]] = Registry(
    "backend", {name: f"unigym.envs.{name}.backend:BACKEND" for name in ("gym", "pettingzoo", "unity")}
)


def _reject_offline(_request: EnvironmentRequest) -> Environment:
    raise UsageError("That run had no environment. Name one, as with -g, -e or --pettingzoo.")


def get_backend(name: str) -> Backend:
    """A backend that is registered as a plain function or class has the default capabilities."""
    if name == NO_BACKEND:
        return Backend(_reject_offline, exports_policy=True)
    entry = backends[name]
    return entry if isinstance(entry, Backend) else Backend(entry)


def find_build_path(run: RunSettings) -> Path | None:
    """Return the program that the backend launches, if any."""
    find_build = get_backend(run.backend).find_build
    return find_build(run) if find_build else None


def get_environment_name(run: RunSettings) -> str:
    """Return the name of the directory for this environment's runs."""
    get_name = get_backend(run.backend).get_name
    return sanitize_name(get_name(run) if get_name else run.backend)


def get_runs_directory(run: RunSettings) -> Path:
    return Path(run.base_dir) / get_environment_name(run) / sanitize_name(run.algorithm)


def open_environment(request: EnvironmentRequest) -> Environment:
    """Open the backend, and apply the wrappers that the settings enable."""
    run = request.settings
    backend = get_backend(run.backend)
    if run.gym.processes == "auto":  # replaced in place, so that evaluation and a resume use the same count
        run.gym.processes = measure_process_count(backend.open, request)
    env: Environment = MaskTracker(backend.open(request), should_log=request.purpose != "evaluate")
    if run.max_step and not backend.has_copies:
        env = TimeLimit(env, run.max_step)
    if run.gym.grid_memory:
        env = GridMemory(env, **run.gym.grid_memory.model_dump())
    return FrameStack(env, run.frames) if run.frames > 1 else env


def _select_held_out(run: RunSettings) -> RunSettings:
    name = run.evaluation.env
    gym = run.gym.model_copy(update={"id": name or run.gym.id, "kwargs": run.gym.kwargs | run.evaluation.kwargs})
    unity = run.unity.model_copy(update={"build": name, "port": None, "players": 1}) if name else run.unity
    return run.model_copy(update={"gym": gym, "unity": unity})


@dataclass
class EnvironmentFactory:
    """Opens the environments of one run."""

    config: Config
    log_directory: Path
    make_env: Callable[..., Any] | None
    make_evaluation_env: Callable[..., Any] | None = None
    opened_env: Environment | None = None  # for training, if the caller had to open it first

    def open(self, purpose: Purpose, max_step: int | None = None) -> Environment:
        """`max_step` replaces the run's time limit."""
        if purpose == "train" and self.opened_env:
            return self.opened_env
        return open_environment(self.create_request(purpose, max_step))

    def create_request(self, purpose: Purpose, max_step: int | None = None) -> EnvironmentRequest:
        config = self.config
        run = config.run.model_copy(update={"max_step": max_step or config.run.max_step})
        needs_state = purpose == "train" and config.has_teams
        seed, opponents = config.environment_seed, config.has_opponents
        make_env = self.make_env
        if purpose == "evaluate":
            run, make_env = (
                _select_held_out(run),
                self.make_evaluation_env or (None if run.evaluation.env else make_env),
            )
        return EnvironmentRequest(run, purpose, seed, self.log_directory, make_env, opponents, needs_state)
