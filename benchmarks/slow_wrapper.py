"""Makes an environment as slow as a simulator on another machine."""

import time

import gymnasium


class SlowWrapper(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)
