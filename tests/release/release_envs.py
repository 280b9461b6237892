"""The environments that the stored runs were trained on. Changing their dynamics invalidates the expected values."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Point(gymnasium.Env):
    """Move a point to the origin. The environment parameter `scale` multiplies the initial position."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,))
    action_space = spaces.Box(-2, 2, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2) * (options or {}).get("scale", 1)
        self.step_count, self.length = 0, int(self.np_random.integers(7, 14))
        return self.get_observation(), {}

    def step(self, action):
        self.position = self.position + 0.1 * self.get_velocity(action)
        self.step_count += 1
        done, is_odd = self.step_count == self.length, self.length % 2 == 1
        return self.get_observation(), -float(np.abs(self.position).sum()), done and is_odd, done and not is_odd, {}

    def get_observation(self):
        return np.float32([*self.position, self.step_count / 10])

    def get_velocity(self, action):
        return action


class DiscretePoint(Point):
    action_space = spaces.Discrete(4)

    def get_velocity(self, action):
        return np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[action]


class ImagePoint(DiscretePoint):
    observation_space = spaces.Box(0, 255, (6, 6, 1), np.uint8)

    def get_observation(self):
        image = np.zeros((6, 6, 1), np.uint8)
        image[*np.clip(3 + 3 * self.position, 0, 5).astype(int)] = 255
        return image


class PointTeam:
    """A parallel PettingZoo environment with one point per agent."""

    possible_agents = ("agent_0", "agent_1")

    def __init__(self, discrete=True):
        self.points = {agent: DiscretePoint() if discrete else Point() for agent in self.possible_agents}

    def observation_space(self, agent):
        return self.points[agent].observation_space

    def action_space(self, agent):
        return self.points[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        seeds = np.random.default_rng(seed).integers(2**31, size=2).tolist()
        return {agent: self.points[agent].reset(seed)[0] for agent, seed in zip(self.agents, seeds)}, {}

    def step(self, actions):
        results = {agent: self.points[agent].step(action) for agent, action in actions.items()}
        self.agents = [agent for agent, result in results.items() if not any(result[2:4])]
        return tuple({agent: result[index] for agent, result in results.items()} for index in range(5))
