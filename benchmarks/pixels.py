"""`pixels:Pixels-v0`: Atari's shapes at negligible cost, so that only the trainer is timed."""

import gymnasium as gym
import numpy as np


class Pixels(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frames = self.np_random.integers(0, 256, (6, 4, 84, 84), np.uint8)
        return self.frames[0], {}

    def step(self, action):
        return self.frames[action], float(action == 0), False, False, {}


gym.register("Pixels-v0", Pixels, max_episode_steps=1000)
