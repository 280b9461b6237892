"""The functions that open a Unity scene for other libraries."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unigym.bridge.env import UnityGymEnv
from unigym.bridge.scene import parse_settings
from unigym.bridge.vector_env import UnityVectorEnv
from unigym.core.errors import UsageError

if TYPE_CHECKING:
    from unigym.bridge.parallel_env import UnityParallelEnv


def make_env(
    build: str | Path | None = None,
    *,
    seed: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    side_channels: Sequence[Any] = (),
    log_directory: str | Path | None = None,
    **settings: Any,
) -> UnityGymEnv:
    """Open a scene with one agent as a `gymnasium.Env`. Blocks until the scene has made a decision step.

    Args:
        build: A Unity build. With None, wait for Play in the editor.
        seed: The seed of the first `reset`, if that is given none. By default random.
        parameters: Environment parameters by name, each a number or a sampler.
        side_channels: `SideChannel` instances, or classes without arguments, also as `module:Class`.
        log_directory: For the player's log files. By default a temporary directory.
        **settings: Any setting of the `unity` group, such as `graphics`, `time_scale` or `port`.

    Raises:
        UsageError: An argument is invalid, or the scene requires `make_vector_env` or `make_parallel_env`.
    """
    return UnityGymEnv(parse_settings(build, side_channels, settings), seed, parameters, log_directory)


def make_vector_env(
    build: str | Path | None = None,
    *,
    seed: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    side_channels: Sequence[Any] = (),
    log_directory: str | Path | None = None,
    **settings: Any,
) -> UnityVectorEnv:
    """Open a scene as a `gymnasium.vector.VectorEnv` with one sub-environment per agent, and same-step autoreset.

    The agents must share one behavior and request their decisions together. The arguments are those of `make_env`, and
    `players=N` launches N instances of the build.
    """
    return UnityVectorEnv(parse_settings(build, side_channels, settings), seed, parameters, log_directory)


def make_parallel_env(
    build: str | Path | None = None,
    *,
    seed: int | None = None,
    parameters: Mapping[str, Any] | None = None,
    side_channels: Sequence[Any] = (),
    log_directory: str | Path | None = None,
    max_agents: int = 0,
    max_idle_steps: int = 1000,
    **settings: Any,
) -> "UnityParallelEnv":
    """Open any scene as a `pettingzoo.ParallelEnv`. The other arguments are those of `make_env`.

    Args:
        max_agents: The number of agents per behavior that can take part in an episode, if more than at the start.
        max_idle_steps: An agent that is absent from this many consecutive Unity steps is truncated.
    """
    if not find_spec("pettingzoo"):
        raise UsageError("make_parallel_env requires the pettingzoo package: pip install pettingzoo")
    from unigym.bridge.parallel_env import UnityParallelEnv

    unity = parse_settings(build, side_channels, settings)
    return UnityParallelEnv(unity, seed, parameters, log_directory, max_agents, max_idle_steps)
