"""What a backend declares about itself, and what it is told when it opens an environment."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from unigym.core.environment import Environment
from unigym.core.goals import GoalFunction
from unigym.envs.settings.gym import GymSettings
from unigym.envs.settings.pettingzoo import PettingZooSettings
from unigym.envs.settings.unity import UnitySettings

Purpose = Literal["train", "evaluate", "play"]


class BackendSettings(Protocol):
    """The run settings that backends read."""

    backend: str
    backend_options: dict[Any, Any]
    gym: GymSettings
    pettingzoo: PettingZooSettings
    unity: UnitySettings
    parameters: dict[str, Any]
    max_step: int | None
    frames: int
    record: str | None
    render_episode: int | None

    @property
    def evaluation_env_count(self) -> int: ...


class EnvironmentRequest(NamedTuple):
    """The argument of `Backend.open`.

    Attributes:
        log_directory: Files written here are copied to the run's `logs` directory when the run ends.
        factory: The function that a script passed to make the environment.
        needs_team_ids: Opponents must have separate behaviors, named `<behavior>?team=<id>`.
        needs_state: A centralized critic can use the global state.
    """

    settings: BackendSettings
    purpose: Purpose
    seed: int
    log_directory: Path
    factory: Callable[..., Any] | None = None
    needs_team_ids: bool = False
    needs_state: bool = False


@dataclass(frozen=True)
class Backend:
    """A kind of environment, with its capabilities.

    Attributes:
        open: Creates the environment.
        has_copies: It can be opened a second time for evaluation, and it enforces `max_step` itself, with a reset.
        has_window: It shows its own window for `render_episode`.
        exports_policy: Training ends by writing `policy.onnx`.
        open_goal_function: For hindsight replay. It raises ValueError if the environment cannot evaluate goals.
        get_name: Returns the name of the directory for an environment's runs. By default the backend's name.
        find_build: Returns the program that it launches, beside which `env_config.py` and `env_loop.py` may lie.
    """

    open: Callable[[EnvironmentRequest], Environment]
    has_copies: bool = False
    has_window: bool = False
    exports_policy: bool = False
    open_goal_function: Callable[[EnvironmentRequest, ExitStack], GoalFunction] | None = None
    get_name: Callable[[BackendSettings], str] | None = None
    find_build: Callable[[BackendSettings], Path | None] | None = None
