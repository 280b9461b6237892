"""Reinforcement learning on Unity ML-Agents, Gymnasium and PettingZoo."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unigym.core.imports import pause_garbage_collection
from unigym.envs.unity import protobuf_import  # noqa: F401  makes mlagents_envs importable

if TYPE_CHECKING:
    from unigym.api import (
        Callback,
        Evaluation,
        Policy,
        Result,
        TrainerState,
        check,
        evaluate,
        export,
        load,
        play,
        sweep,
        train,
    )
    from unigym.bridge.factories import make_env, make_parallel_env, make_vector_env
    from unigym.experiments.analysis import compare, read_logs

__all__ = [
    "Callback",
    "Evaluation",
    "Policy",
    "Result",
    "TrainerState",
    "check",
    "compare",
    "evaluate",
    "export",
    "load",
    "make_env",
    "make_parallel_env",
    "make_vector_env",
    "play",
    "read_logs",
    "sweep",
    "train",
]
# The names that are not in `api`, because they do not require PyTorch.
_MODULES = dict.fromkeys(["make_env", "make_parallel_env", "make_vector_env"], ".bridge.factories")
_MODULES |= dict.fromkeys(["compare", "read_logs"], ".experiments.analysis")

# ONNX Runtime starts its telemetry on import, and no later call disables it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# By default an OpenMP thread spins for many milliseconds after each operator. If another program uses one core, it then
# blocks the thread that it waits for. PyTorch reads these on import: the first on Linux, the second elsewhere.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")


def __getattr__(name: str) -> Any:
    """Import `api` lazily, so that `--help` does not import PyTorch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with pause_garbage_collection():
        return getattr(import_module(_MODULES.get(name, ".api"), __name__), name)


def __dir__() -> list[str]:
    return __all__
