"""Balancing a ball on a platform, modeled on Unity's 3DBall."""

import numpy as np

from mock_unity.agents import AgentBatch
from mock_unity.wire import Sensor

TICK_SECONDS = 0.02
GRAVITY = 9.81
TILT_RATE = np.radians(2)  # per tick, at an action of 1
MAX_TILT = 0.505  # where the quaternion's component reaches 0.25
REST_HEIGHT = 1.0  # of the ball's center above a level platform
IMAGE_SIZE = 84


class Ball(AgentBatch):
    name = "3DBall"
    continuous = 2
    decision_period = 5
    max_step = 5000

    def __init__(self, player, count, camera):
        self.has_camera = camera
        self.sensors = [Sensor("VectorSensor_size8", (8,))]
        if camera:
            self.sensors.append(Sensor("CameraSensor", (IMAGE_SIZE, IMAGE_SIZE, 3), is_png=True, is_camera=True))
        super().__init__(player, count)
        self.tilt, self.position, self.velocity = np.zeros((3, count, 2))
        self.height, self.vertical_velocity = np.zeros((2, count))

    def begin_episode(self, indices):
        self.tilt[indices] = np.radians(self.rng.uniform(-10, 10, (len(indices), 2)))
        self.position[indices] = self.rng.uniform(-1.5, 1.5, (len(indices), 2))
        self.height[indices] = 4
        self.velocity[indices] = self.vertical_velocity[indices] = 0

    def collect_observations(self, indices):
        state = np.empty((len(self.ids), 8), np.float32)
        state[:, :2] = np.sin(self.tilt / 2)
        state[:, 2:5:2], state[:, 3] = self.position, self.height
        state[:, 5::2], state[:, 6] = self.velocity, self.vertical_velocity
        return [state[indices], self.render_images(indices)] if self.has_camera else [state[indices]]

    def apply_actions(self, indices):
        self.continuous_actions.clip(-1, 1, out=self.continuous_actions)

    def fixed_update(self):
        self.tilt = np.minimum(np.maximum(self.tilt + TILT_RATE * self.continuous_actions, -MAX_TILT), MAX_TILT)
        slope = np.sin(self.tilt)
        surface = REST_HEIGHT - np.vecdot(slope, self.position)
        # The ball falls until it lands; from then on it rolls, and follows the surface.
        free_fall_height = self.height + TICK_SECONDS * (self.vertical_velocity - GRAVITY * TICK_SECONDS)
        is_rolling = (free_fall_height <= surface) | (self.episode_ticks > 60)
        height = np.where(is_rolling, surface, free_fall_height)
        self.vertical_velocity, self.height = (height - self.height) / TICK_SECONDS, height
        self.velocity += 5 / 7 * GRAVITY * TICK_SECONDS * slope * is_rolling[:, None]
        self.position += TICK_SECONDS * self.velocity

        self.reward.fill(0.1)
        distance = np.abs(self.position)
        if distance.max() > 3:
            dropped = np.flatnonzero(distance.max(axis=1) > 3)
            self.reward[dropped] = -1
            self.end_episode(dropped)

    def render_images(self, indices):
        """Render a top view of the ball and the platform, shaded by its tilt."""
        axis = np.linspace(-3.5, 3.5, IMAGE_SIZE)
        images = np.empty((len(indices), IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        images[..., 0] = (128 + 60 * self.tilt[indices, :1] * axis)[:, :, None]
        images[..., 1] = (128 + 60 * self.tilt[indices, 1:] * axis)[:, None, :]
        images[..., 2] = 40
        for image, (row, column) in zip(images, ((self.position[indices] + 3.5) * IMAGE_SIZE / 7).astype(int).tolist()):
            image[max(row - 4, 0) : row + 4, max(column - 4, 0) : column + 4] = 255
        return images


def create_ball(player, agents=12, camera=False):
    """Return: random 1.6, optimal 100. `camera` adds an 84x84 PNG observation."""
    return [Ball(player, agents * max(player.area_count, 1), camera)]
