"""A scene whose behaviors, sensors and actions are all options."""

import numpy as np

from mock_unity.agents import AgentBatch
from mock_unity.wire import Sensor


class Layout(AgentBatch):
    max_step = 8

    def __init__(self, player, count, name, sensors, continuous=0, branches=(), group_size=0):
        self.name, self.continuous, self.branches = name, continuous, tuple(branches)
        self.sensors = [Sensor(**sensor | {"shape": tuple(sensor["shape"])}) for sensor in sensors]
        super().__init__(player, count)
        self.cue = np.zeros(count)
        if group_size:
            self.group[:] = np.arange(count) // group_size + 1

    def collect_observations(self, indices):
        observations = [self.sample_values(sensor, len(indices)) for sensor in self.sensors]
        self.cue[indices] = observations[0].reshape(len(indices), -1)[:, 0]
        return observations

    def sample_values(self, sensor, count):
        if len(sensor.shape) == 3:
            return self.rng.integers(256, size=(count, *sensor.shape), dtype=np.uint8)
        return self.rng.uniform(-1, 1, (count, *sensor.shape))

    def apply_actions(self, indices):
        cue = self.cue[indices]
        if self.continuous:
            self.reward[indices] += 1 - abs(self.continuous_actions[indices, 0] - cue).clip(0, 1)
        if self.branches:
            self.reward[indices] += self.discrete_actions[indices, 0] == (cue > 0)


def create_layout(player, behaviors, agents=8):
    """`behaviors` maps names to the arguments of `Layout`. Observations are random, and the very first one is the cue.

    A decision earns up to 1 for a first continuous action near the cue, and 1 if the first branch selects its sign.
    """
    return [Layout(player, agents, name, **arguments) for name, arguments in behaviors.items()]
