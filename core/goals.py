"""Goal-conditioned environments, whose observations have the parts `achieved_goal` and `desired_goal`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unigym.core.types import Spec

# Maps achieved and desired goals, each (rows, goal size), to rewards and terminal flags, each (rows,). The flags are
# None if the environment does not say whether reaching a goal terminates the episode.
GoalFunction = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class GoalSensors(NamedTuple):
    """Indices in `Spec.sensors`."""

    achieved: int
    desired: int


def find_goal_sensors(spec: Spec) -> GoalSensors | None:
    """Return None unless both goals are unstacked vectors of one size."""
    indices = {each.name: index for index, each in enumerate(spec.sensors) if (each.kind, each.frames) == ("vector", 1)}
    achieved, desired = indices.get("achieved_goal"), indices.get("desired_goal")
    if achieved is None or desired is None or spec.sensors[achieved].shape != spec.sensors[desired].shape:
        return None
    return GoalSensors(achieved, desired)
