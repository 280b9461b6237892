"""Times any trainer from inside its environment. Loaded into the trainer's process."""

import os
import time

import gymnasium as gym


class StepTimer(gym.Wrapper):
    """The first copy to step writes `steps time` to timestamps.txt, every STEP_TIMER_INTERVAL steps."""

    def __init__(self, env):
        super().__init__(env)
        self.interval = int(os.environ["STEP_TIMER_INTERVAL"])
        self.step_count = 0
        self.file = None

    def step(self, action):
        self.step_count += 1
        if self.step_count == 1:
            self.file = create_exclusively("timestamps.txt")
        # Midway through a rollout, so that a step more or less cannot move an update across the timestamp.
        if self.file and self.step_count % self.interval == self.interval // 2:
            self.file.write(f"{self.step_count} {time.time()}\n")
        return self.env.step(action)


def create_exclusively(path):
    try:
        return open(path, "x", buffering=1)
    except FileExistsError:
        return None
