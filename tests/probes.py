"""Gymnasium environments with known optimal policies. Each asserts that its actions are valid."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

ACTIONS = {
    "continuous": spaces.Box(-1, 1, (1,)),
    "discrete": spaces.Discrete(2),
    "hybrid": spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.Discrete(2)]),
}


class Probe(gymnasium.Env):
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    length = 1

    def __init__(self, kind="discrete"):
        self.action_space = ACTIONS[kind]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.options, self.cue = 0, options or {}, int(self.np_random.integers(2))
        return self.get_observation(), self.get_info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.compute_reward(action)
        self.time += 1
        return self.get_observation(), reward, self.time >= self.length, False, self.get_info()

    def get_observation(self):
        return np.array([self.cue], np.float32)

    def get_info(self):
        return {}

    def compute_reward(self, action):
        """Return the reward: 1 if every component of `action` matches the cue."""
        return float(
            all((np.ravel(part)[0] > 0) == self.cue for part in (action if type(action) is tuple else [action]))
        )


class Constant(Probe):
    """One state, and a reward of 1."""

    def __init__(self, kind="discrete", length=10**9):
        super().__init__(kind)
        self.length = length

    def get_observation(self):
        return np.ones(1, np.float32)

    def compute_reward(self, action):
        return 1.0


class Bounds(Probe):
    """The best return is 0, at [3.5, -2, 4, 7]."""

    def __init__(self):
        low, high = np.array([2, -10, -np.inf, 7], np.float32), np.array([4, 0, np.inf, 7], np.float32)
        self.action_space = spaces.Box(low, high)

    def compute_reward(self, action):
        return -float(np.square((action - [3.5, -2, 4, 7]) / [1, 5, 10, 1]).sum())


class Masked(Probe):
    """Branches of sizes 3 and 2. The reward increases with the action, and the best legal return is 1."""

    observation_space = spaces.Box(0, 1, (1,))
    length = 2

    def __init__(self):
        self.action_space = spaces.MultiDiscrete([3, 2])

    def get_info(self):
        return {"action_mask": np.array([1, 1, self.cue, 1, 1 - self.cue], np.int8)}

    def compute_reward(self, action):
        assert self.get_info()["action_mask"][[action[0], 3 + action[1]]].all(), "a masked action"
        return float(action.sum()) / 4


class Recall(Probe):
    """The cue is observed at time 0, and determines the reward at time 2."""

    observation_space = spaces.Box(-1, 2, (2,))
    length = 3

    def get_observation(self):
        return np.array([(2 * self.cue - 1) * (self.time == 0), min(self.time, 2)], np.float32)

    def compute_reward(self, action):
        return super().compute_reward(action) if self.time == 2 else 0.0


class ImageCue(Probe):
    """The cue is a bright patch, on the left or the right."""

    observation_space = spaces.Box(0, 255, (20, 24, 3), np.uint8)

    def get_observation(self):
        image = self.np_random.integers(30, size=(20, 24, 3), dtype=np.uint8)
        image[6:14, 2 + 12 * self.cue : 10 + 12 * self.cue, 1] = 255
        return image


class LargeMean(Probe):
    """The cue is whether the observation, which has a mean of 1000, exceeds 1000."""

    def get_observation(self):
        return np.array([1000 + (2 * self.cue - 1) * self.np_random.uniform(10, 50)], np.float32)


class Counting(Probe):
    """Observes (length, time) in a reused array. The episode length is 5 for an odd seed, and otherwise 3."""

    observation_space = spaces.Box(0, 5, (2,))

    def __init__(self):
        super().__init__()
        self.array, self.length = np.zeros(2, np.float32), None

    def reset(self, seed=None, options=None):
        self.length = self.length or 3 + 2 * (seed % 2)
        return super().reset(seed=seed)

    def get_observation(self):
        self.array[:] = self.length, self.time
        return self.array

    def compute_reward(self, action):
        return 1.0


class Echo(Probe):
    """Accepts any spaces. The reward is the negative maximum distance of the flattened action from a target."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0), action_space.seed(0)
        self.target = spaces.flatten(action_space, action_space.sample()).astype(float)

    def get_observation(self):
        return self.observation_space.sample()

    def compute_reward(self, action):
        return -float(np.abs(spaces.flatten(self.action_space, action) - self.target).max())


class Spy(Probe):
    """Logs its calls to `events.txt`, and injects `fault` at step 500."""

    length = 5

    def __init__(self, fault=None, close_fails=False, delay=0):
        self.action_space = spaces.Box(-1, 3, (1,))
        self.fault, self.close_fails, self.delay, self.step_count = fault, close_fails, delay, 0
        self.log_event("open", os.getpid())

    def log_event(self, *values):
        with Path("events.txt").open("a") as file:
            print(*values, file=file)

    def reset(self, seed=None, options=None):
        if self.fault == "reset":
            raise RuntimeError("cannot reset")
        self.log_event("reset", seed, *(options or {}).values())
        return super().reset(seed=seed, options=options)

    def step(self, action):
        self.step_count += 1
        self.log_event("action", action[0])
        time.sleep(self.delay)
        observation, reward, *rest = super().step(action)
        match self.fault if self.step_count == 500 else None:
            case "raise":
                raise RuntimeError("the simulator crashed")
            case "nan":
                observation[0] = np.nan
            case "infinity":
                reward = np.inf
            case "exit":
                os._exit(3)
            case str(name):
                signal.raise_signal(getattr(signal, name))
        return observation, reward, *rest

    def close(self):
        self.log_event("close")
        if self.close_fails:
            raise RuntimeError("cannot close")


class TextObservation(Probe):
    observation_space = spaces.Text(5)


def read_events(kind):
    """Return the values of each event of `kind` that `Spy` has logged."""
    lines = Path("events.txt").read_text().splitlines() if Path("events.txt").exists() else []
    return [line.split()[1:] for line in lines if line.split()[0] == kind]
