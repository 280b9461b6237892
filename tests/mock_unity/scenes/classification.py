"""Scenes that each require one sensor type, or memory. The last action of an episode earns 1 if it equals the label."""

import numpy as np

from mock_unity.agents import AgentBatch
from mock_unity.wire import Sensor


class Classification(AgentBatch):
    class_count = 4
    recall_delay = 0  # decisions before the rewarded one

    def __init__(self, player, count, **attributes):
        vars(self).update(attributes)
        self.branches = (self.class_count,)
        super().__init__(player, count)
        self.label, self.decision_count = np.zeros((2, count), int)

    def begin_episode(self, indices):
        self.label[indices] = self.rng.integers(self.class_count, size=len(indices))
        self.decision_count[indices] = 0

    def apply_actions(self, indices):
        self.decision_count[indices] += 1
        indices = indices[self.decision_count[indices] > self.recall_delay]
        self.reward[indices] = self.discrete_actions[indices, 0] == self.label[indices]
        self.end_episode(indices)


class Cameras(Classification):
    name = "Cameras"

    def collect_observations(self, indices):
        bits = divmod(self.label[indices], 2)
        return [self.render_images(sensor.shape, sides) for sensor, sides in zip(self.sensors, bits)]

    def render_images(self, shape, sides):
        images = np.full((len(sides), *shape), 30, np.uint8)
        for image, side, top in zip(images, sides, self.rng.integers(shape[0] - 8, size=len(sides))):
            left = 2 + side * shape[1] // 2
            image[top : top + 8, left : left + 8] = 230
        return images


def create_cameras(player, agents=8, png=True):
    """An RGB and a grayscale camera each show a square, left or right. Return: random 0.25, one camera 0.5, both 1."""
    shapes = {"CameraSensor_front": (20, 24, 3), "CameraSensor_rear": (20, 20, 1)}
    return [Cameras(player, agents, sensors=[Sensor(*item, is_png=png, is_camera=True) for item in shapes.items()])]


class Grid(Classification):
    name = "Grid"

    def collect_observations(self, indices):
        cells = np.zeros((len(indices), *self.sensors[0].shape), np.uint8)
        cells[np.arange(len(indices)), *self.rng.integers(2, 5, size=(2, len(indices))), 1 + self.label[indices]] = 255
        return [cells]


def create_grid(player, agents=16, png=True):
    """Classify the only object in a 7x7x5 one-hot grid, which needs two PNGs. Return: random 0.25, optimal 1."""
    return [Grid(player, agents, sensors=[Sensor("GridSensor-OneHot", (7, 7, 5), is_png=png)])]


class Rays(Classification):
    name = "Rays"
    class_count = 5
    sensors = (Sensor("RayPerceptionSensor", (20,)), Sensor("VectorSensor_size0", (0,)))

    def collect_observations(self, indices):
        food, wall, miss = range(3)
        hits = self.rng.choice([wall, miss], (len(indices), self.class_count))
        hits[np.arange(len(indices)), self.label[indices]] = food
        readings = np.eye(4)[hits]
        readings[..., 3] = np.where(hits == miss, 1, self.rng.random(hits.shape))
        return [readings.reshape(len(indices), -1), np.empty((len(indices), 0))]


def create_rays(player, agents=16):
    """Select which of five rays hits food. Includes an empty vector sensor. Return: random 0.2, optimal 1."""
    return [Rays(player, agents)]


class Cue(Classification):
    class_count = 2

    def collect_observations(self, indices):
        observation = np.zeros((len(indices), 3))
        observation[:, :2] = np.eye(2)[self.label[indices]] * (self.decision_count[indices, None] == 0)
        observation[:, 2] = self.decision_count[indices] == self.recall_delay
        return [observation]


def create_stacked(player, agents=16):
    """Recall a cue after two decisions, with three stacked observations. Return: random 0.5, optimal 1."""
    return [
        Cue(player, agents, name="Stacked", recall_delay=2, sensors=[Sensor("VectorSensor_size3", (3,), stack_size=3)])
    ]


def create_memory(player, agents=16, recall_delay=3):
    """Recall a cue after `recall_delay` decisions. Return: 0.5 without memory, optimal 1."""
    return [Cue(player, agents, name="Memory", recall_delay=recall_delay, sensors=[Sensor("VectorSensor_size3", (3,))])]


class Buffer(Classification):
    name = "Buffer"
    class_count = 3
    sensors = (Sensor("BufferSensor", (6, 4), has_variable_size=True), Sensor("VectorSensor_size1", (1,)))

    def collect_observations(self, indices):
        entities = np.zeros((len(indices), 6, 4))
        for observation, label, count in zip(entities, self.label[indices], self.rng.choice([3, 6], len(indices))):
            colors = self.rng.permutation(count) % 3
            observation[np.arange(count), colors] = 1
            observation[self.rng.choice(np.flatnonzero(colors == label)), 3] = 1
        return [entities, np.ones((len(indices), 1))]


def create_buffer(player, agents=16):
    """Classify the color of the marked entity among three or six shuffled ones. Return: random 0.33, optimal 1."""
    return [Buffer(player, agents)]


class Goal(Classification):
    name = "Goal"
    class_count = 2
    sensors = (Sensor("GoalSensor", (2,), is_goal=True), Sensor("VectorSensor_size2", (2,)))

    def collect_observations(self, indices):
        goal_bits = self.rng.integers(2, size=len(indices))
        return [np.eye(2)[goal_bits], np.eye(2)[self.label[indices] ^ goal_bits]]


def create_goal(player, agents=16):
    """Output the XOR of an observed bit and the goal sensor's bit. Return: random 0.5, optimal 1."""
    return [Goal(player, agents)]
