"""Environments and wrappers of hard_tasks.py."""

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    """Flip one bit per step until all equal the goal's (Andrychowicz et al. 2017). Each other step has reward -1."""

    def __init__(self, bit_count=12):
        self.bit_count, self.action_space = bit_count, spaces.Discrete(bit_count)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bit_count) for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.bit_count), dtype=np.int8)
        self.step_count = 0
        return self._get_observation(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.step_count += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self._get_observation(), reward, reward == 0, self.step_count >= self.bit_count, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(achieved_goal != desired_goal).any(-1).astype(np.float32)

    def _get_observation(self):
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal.copy()}


class OtherUnits(gymnasium.Wrapper):
    """Scales the rewards, scales and shifts each observation, and optionally replaces one reward by an outlier."""

    has_sent_outlier = False  # by any instance in this process

    def __init__(self, env, reward_factor=1, has_outlier=False):
        super().__init__(env)
        self.reward_factor, self.has_outlier, self.step_count = reward_factor, has_outlier, 0
        self.factors = 10 ** np.random.default_rng(0).uniform(-3, 3, env.observation_space.shape)
        self.observation_space = spaces.Box(-np.inf, np.inf, self.factors.shape)

    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return self._convert(observation), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.step_count += 1
        if self.has_outlier and self.step_count == 300 and not OtherUnits.has_sent_outlier:
            OtherUnits.has_sent_outlier, reward = True, 1e6
        return self._convert(observation), reward * self.reward_factor, *rest

    def _convert(self, observation):
        return ((observation + 20) * self.factors).astype(np.float32)
