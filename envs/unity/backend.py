"""Declares the Unity backend."""

from pathlib import Path

from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.envs.backend import Backend, BackendSettings, EnvironmentRequest
from unigym.envs.unity.builds import find_build


def open_unity(request: EnvironmentRequest) -> Environment:
    from unigym.envs.unity.environment import UnityEnv  # deferred, because it imports gRPC

    run = request.settings
    if run.record:
        raise UsageError("--record is not supported with Unity, which sends no image of the scene. Use Unity Recorder.")
    if run.frames > 1:
        raise UsageError(
            f"frames={run.frames} is not supported with Unity, which could not supply that input to the exported model."
            " Stack observations in Unity's sensors."
        )
    unity = run.unity if run.render_episode is None else run.unity.model_copy(update={"graphics": True})
    is_training = request.purpose != "play"
    return UnityEnv(unity, seed=request.seed, is_training=is_training, log_directory=request.log_directory)


def find_build_root(run: BackendSettings) -> Path | None:
    """Return the executable, or on macOS its bundle."""
    if not run.unity.build:
        return None
    executable = find_build(run.unity.build)
    return next((parent for parent in executable.parents[:3] if parent.suffix == ".app"), executable)


def get_build_name(run: BackendSettings) -> str:
    return build.stem if (build := find_build_root(run)) else "editor"


BACKEND = Backend(open_unity, has_window=True, exports_policy=True, get_name=get_build_name, find_build=find_build_root)
