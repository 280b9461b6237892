"""Gymnasium's MuJoCo bodies as the agents of one behavior, as in Unity's Crawler and Walker examples."""

import numpy as np

from mock_unity.agents import AgentBatch
from mock_unity.wire import Sensor


class Walkers(AgentBatch):
    name = "Walker"

    def __init__(self, player, count, env_id):
        import gymnasium

        self.envs = [gymnasium.make(env_id).unwrapped for _ in range(count)]
        (size,), action_space = self.envs[0].observation_space.shape, self.envs[0].action_space
        self.sensors, self.continuous = [Sensor(f"VectorSensor_size{size}", (size,))], action_space.shape[0]
        self.max_step, self.action_limits = gymnasium.spec(env_id).max_episode_steps, action_space.high
        self.observations = np.zeros((count, size), np.float32)
        super().__init__(player, count)

    def begin_episode(self, indices):
        for index in indices:
            self.observations[index], _ = self.envs[index].reset(seed=int(self.rng.integers(2**31)))

    def collect_observations(self, indices):
        return [self.observations[indices]]

    def fixed_update(self):
        is_terminated = np.zeros(len(self.envs), bool)
        for index, action in enumerate(self.continuous_actions.clip(-1, 1) * self.action_limits):
            self.observations[index], reward, is_terminated[index], *_ = self.envs[index].step(action)
            self.reward[index] += reward
        self.end_episode(np.flatnonzero(is_terminated))


def create_walkers(player, agents=10, env_id="Walker2d-v5"):
    """Return: that of the Gymnasium environment `env_id`."""
    return [Walkers(player, agents, env_id)]
