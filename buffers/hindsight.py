"""Hindsight experience replay (Andrychowicz et al. 2017, arXiv:1707.01495), with the `future` strategy."""

from dataclasses import dataclass

import numpy as np

from unigym.buffers.batches import Arrays, follow_links, gather_observations
from unigym.buffers.storage import LinkedStorage
from unigym.core.goals import GoalFunction, GoalSensors
from unigym.core.settings import OffPolicySettings

_MAX_GOAL_DISTANCE = 64  # in decisions


@dataclass
class GoalRelabeler:
    """Replaces the desired goal of sampled transitions by a goal that was achieved later in the same episode."""

    sensors: GoalSensors
    evaluate_goals: GoalFunction
    settings: OffPolicySettings

    def relabel(self, arrays: Arrays, storage: LinkedStorage, starts: np.ndarray, rng: np.random.Generator) -> None:
        """Change a fraction `hindsight` of the rows of `arrays` in place. They become 1-step transitions."""
        rows = np.flatnonzero(rng.random(len(starts)) < self.settings.hindsight)
        if not len(rows):
            return
        next_indices = storage.next_indices[starts[rows]]
        future = follow_links(storage, next_indices, _MAX_GOAL_DISTANCE)
        goal_indices = future[np.arange(len(rows)), rng.integers((future >= 0).sum(1))]
        achieved_goals = storage.obs[self.sensors.achieved]
        goals = achieved_goals[goal_indices]

        for name, array in gather_observations(storage, next_indices, "next_").items():
            arrays[name][rows] = array
        arrays["next_mask"][rows] = storage.mask[next_indices]
        arrays[f"obs{self.sensors.desired}"][rows] = arrays[f"next_obs{self.sensors.desired}"][rows] = goals
        rewards, is_terminal = self.evaluate_goals(achieved_goals[next_indices], goals)
        arrays["reward"][rows] = self.settings.scale_rewards(rewards)
        is_terminal = storage.terminal[next_indices] if is_terminal is None else is_terminal
        arrays["discount"][rows] = self.settings.gamma * ~is_terminal
