"""Scenes that expose what the player and the trainer receive."""

import numpy as np

from mock_unity import channels
from mock_unity.agents import AgentBatch
from mock_unity.wire import Sensor


class Target(AgentBatch):
    name = "Target"
    sensors = (Sensor("VectorSensor_size1", (1,)),)
    continuous = 1

    def __init__(self, player, count):
        super().__init__(player, count)
        self.target = np.zeros((count, 1))

    def begin_episode(self, indices):
        self.target[indices, 0] = [self.player.channels.get_parameter("target", 0.5) for _ in indices]

    def collect_observations(self, indices):
        return [self.target[indices]]

    def apply_actions(self, indices):
        self.reward[indices] = 1 - abs(self.continuous_actions - self.target)[indices, 0]
        add_stat, message_index = self.player.channels.add_stat, self.player.message_count
        add_stat("Index/Mean", message_index, channels.MEAN)
        add_stat("Index/Latest", message_index, channels.LATEST)
        add_stat("Index/Histogram", message_index, channels.HISTOGRAM)
        add_stat("Episodes", len(indices), channels.SUM)
        self.end_episode(indices)


def create_parameters(player, agents=8):
    """Match the observed parameter `target` (default 0.5). Sends statistics. Return: random 0.38, optimal 1."""
    return [Target(player, agents)]


class Marker(AgentBatch):
    name = "Marker"
    branches = (2,)

    def __init__(self, player, count, sensor):
        self.sensors = [sensor]
        super().__init__(player, count)

    def collect_observations(self, indices):
        images = np.zeros((len(indices), *self.sensors[0].shape), np.uint8)
        images[:, 10, 70] = 100 + np.arange(images.shape[-1])
        return [images]


def create_marker(player, agents=2, channels=3, png=True, stack=1, name="CameraSensor", camera=False):
    """Black 64x84 images in which channel c of row 10, column 70 is 100 + c. No rewards or terminal steps."""
    return [Marker(player, agents, Sensor(name, (64, 84, channels), is_png=png, is_camera=camera, stack_size=stack))]


class Clock(AgentBatch):
    name = "Clock"
    sensors = (Sensor("VectorSensor_size1", (1,)),)

    def __init__(self, player, count, length, interrupted, continuous, branches):
        self.continuous, self.branches = continuous, tuple(branches)
        super().__init__(player, count)
        self.length, self.interrupted = length, interrupted

    def collect_observations(self, indices):
        return [np.ones((len(indices), 1))]

    def apply_actions(self, indices):
        self.reward[indices] = 1
        self.end_episode(indices[self.episode_ticks[indices] >= self.length], self.interrupted)


def create_clock(player, agents=4, length=5, interrupted=True, continuous=1, branches=()):
    """One state and a reward of 1 for `length` decisions, then truncation if `interrupted`, otherwise termination."""
    return [Clock(player, agents, length, interrupted, continuous, branches)]


class Shaped(AgentBatch):
    def __init__(self, player, count, name, shapes, continuous, branches, length):
        self.name, self.continuous, self.branches, self.max_step = name, continuous, tuple(branches), length
        self.sensors = [
            Sensor(f"Sensor{index}", tuple(shape), has_variable_size=len(shape) == 2)
            for index, shape in enumerate(shapes)
        ]
        super().__init__(player, count)

    def collect_observations(self, indices):
        return [self.rng.random((len(indices), *sensor.shape), np.float32) for sensor in self.sensors]

    def apply_actions(self, indices):
        self.reward[indices] = self.continuous_actions[indices].sum(1) + self.discrete_actions[indices].sum(1)


def create_shaped(player, agents=4, name="Shaped", shapes=((3,),), continuous=0, branches=(), length=5):
    """Random observations of any `shapes`. The reward is the sum of the actions."""
    return [Shaped(player, agents, name, shapes, continuous, branches, length)]
