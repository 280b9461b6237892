"""Records the command and the library versions that produced a run."""

import platform
import shlex
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from math import inf

from unigym.loops.callbacks.base import Callback
from unigym.loops.state import TrainerState

# Libraries that results depend on. Those that the run has imported are recorded.
_MODULES = ("torch", "numpy", "onnxruntime", "gymnasium", "pettingzoo", "mujoco", "ale_py", "minigrid", "ray")


def get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "platform": f"{platform.system()} {platform.machine()}"}
    with suppress(PackageNotFoundError):  # a checkout that is not installed
        versions["unigym"] = version("unigym")
    modules = {name: sys.modules.get(name) for name in _MODULES}
    return versions | {name: str(vars(module).get("__version__")) for name, module in modules.items() if module}


class ProvenanceCallback(Callback):
    next_step = inf

    def on_training_end(self, state: TrainerState) -> None:
        state.summary |= {"versions": get_versions(), "command": shlex.join(sys.argv)}
