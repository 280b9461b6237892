"""Opening and stepping a custom environment through the Gymnasium or PettingZoo backend."""

from contextlib import closing
from pathlib import Path

import numpy as np

from unigym.core.types import Actions
from unigym.envs.backend import EnvironmentRequest
from unigym.loops.backends import open_environment
from unigym.settings.run import RunSettings

SMALL_RUN = {"total_steps": 64, "rollout": 32, "batch_size": 16, "capture": False, "evaluation": {"episodes": 1}}


def open_env(factory, purpose="train", backend="gym", **gym):
    settings = RunSettings(backend=backend, gym={"id": "custom", **gym})
    return closing(open_environment(EnvironmentRequest(settings, purpose, 0, Path(), factory)))


def step_env(env, discrete=((0,),), behavior="agent"):
    env.send({behavior: Actions(np.zeros((len(discrete), 0), np.float32), np.array(discrete))})
    return env.receive()[behavior]
