"""A task in which random actions almost never find the reward."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """The last cell has reward 1. In each cell one of three actions moves forward, and the others move back.

    The forward action differs between cells, so no constant policy reaches the end.
    """

    def __init__(self, length: int = 30) -> None:
        self.length = length
        self.observation_space, self.action_space = spaces.Box(0, 1, (length,)), spaces.Discrete(3)
        self.forward_actions = np.random.default_rng(0).integers(3, size=length)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.time = 0
        return self._get_observation(), {}

    def step(self, action):
        self.cell = self.cell + 1 if action == self.forward_actions[self.cell] else max(self.cell - 1, 0)
        self.time += 1
        terminated = self.cell == self.length - 1
        return self._get_observation(), float(terminated), terminated, self.time >= 3 * self.length, {}

    def _get_observation(self) -> np.ndarray:
        return (np.arange(self.length) == self.cell).astype(np.float32)
