"""Demonstrations of the probe environments, built in memory."""

import numpy as np

from unigym.core.recordings import Recording, build_episode_rows
from unigym.core.types import Actions, Sensor, Spec

CUE = Sensor("cue", "vector", (1,))
SPECS = {"continuous": Spec((CUE,), 1), "discrete": Spec((CUE,), 0, (2,)), "hybrid": Spec((CUE,), 1, (2,))}
SMALL = {"hidden": [32], "batch_size": 32, "warmup_steps": 32, "gym": {"copies": 8}}
EVALUATED = SMALL | {"target_reward": 1, "evaluation": {"episodes": 16, "confirm": 32, "interval": 200}}


def create_episode(spec, observations, discrete_actions, rewards, terminal=True):
    discrete_actions = np.append(discrete_actions, 0)[:, None]
    rows = build_episode_rows(
        [np.float32(observations)], rewards, terminal, np.ones((len(observations), sum(spec.branches)), bool)
    )
    actions = Actions(
        np.float32(discrete_actions - 0.5).repeat(spec.continuous, 1), discrete_actions.repeat(len(spec.branches), 1)
    )
    return Recording("mock", "agent", spec, rows, actions, np.arange(rows.size) == rows.size - 1)


def create_cue_recordings(kind, correct_fraction=1.0):
    """Return 40 episodes of `probes.Probe`, in `correct_fraction` of which the action equals the cue."""
    plan = [(index % 2, index < correct_fraction * 40) for index in range(40)]
    return [
        create_episode(SPECS[kind], [[cue]] * 2, [cue if is_correct else 1 - cue], [is_correct])
        for cue, is_correct in plan
    ]
