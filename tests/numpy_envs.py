"""Small environments that depend only on NumPy, for workers under any Python."""

import faulthandler
import os
import random
import sys

import numpy as np


class Box:
    def __init__(self, *shape):
        self.shape, self.dtype = shape, np.dtype(np.float32)
        self.low, self.high = np.full(shape, -99.0), np.full(shape, 99.0)


class Discrete:
    shape = ()

    def __init__(self, n):
        self.n = n


class LegacyApi:
    """Episodes of 3 steps are alternately truncated and terminated. The observation is (episode, time, 0)."""

    observation_space, action_space = Box(3), Discrete(2)

    def __init__(self, fault=None, fault_step=0):
        self.fault, self.fault_step, self.step_count, self.episode = fault, fault_step, 0, -1

    def reset(self):
        self.episode, self.time = self.episode + 1, 0
        return self.get_observation()

    def get_observation(self):
        return np.array([self.episode, self.time, 0])

    def step(self, action):
        print("output that must not corrupt the RPC stream")
        self.step_count, self.time = self.step_count + 1, self.time + 1
        if self.step_count == self.fault_step:
            {"raise": lambda: 1 / 0, "crash": faulthandler._sigsegv, "exit": lambda: os._exit(3)}[self.fault]()
        info = {"TimeLimit.truncated": self.episode % 2 == 0, "time": self.time, "name": "x", "list": [1, 2]}
        info["has"] = {"torch": any(os.path.isdir(os.path.join(directory, "torch")) for directory in sys.path)}
        return self.get_observation(), 1, self.time == 3, info

    def render(self, mode):
        return np.zeros((4, 5, 3), np.uint8)


class ParallelBase:
    def observation_space(self, agent):
        return Box(3)

    def action_space(self, agent):
        return Discrete(3)

    def state(self):
        return np.array([[self.time, self.seed]])


class Lifespans(ParallelBase):
    """Each agent is active in its [start, end), and observes (seed, index, time) in a reused array.

    The reward equals the action. With `omit_done`, a done agent gets neither an observation nor a termination.
    """

    def __init__(self, lifespans=None, omit_done=False):
        self.lifespans = lifespans or {"ant_0": (0, 4), "ant_1": (0, 2), "bee_0": (1, 3), "ant_2": (2, 4)}
        self.possible_agents, self.omit_done = list(self.lifespans), omit_done
        self.arrays = {agent: np.zeros(3) for agent in self.lifespans}

    def reset(self, seed=None, options=None):
        self.time, self.seed = 0, (options or {}).get("level", seed % 1000)
        return self.get_observation(), {}

    def get_observation(self):
        self.agents = [agent for agent, (start, end) in self.lifespans.items() if start <= self.time < end]
        for index, array in enumerate(self.arrays.values()):
            array[:] = self.seed, index, self.time
        return {agent: self.arrays[agent] for agent in self.agents} if self.omit_done else self.arrays

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.time += 1
        observations = self.get_observation()
        terminations = {} if self.omit_done else {agent: agent not in self.agents for agent in actions}
        infos = {agent: {"action_mask": [0, 1, self.time % 2], "age": self.time} for agent in self.lifespans}
        return observations, actions, terminations, {}, infos


class MixedSpaces(Lifespans):
    def observation_space(self, agent):
        return Box(3) if agent != "ant_1" else Box(3, 1)


class SkippingAgents(Lifespans):
    """`ant_0` has an observation at times 0 and 3, `ant_1` at 1 and 3. Each step rewards both with 1, until time 5."""

    def __init__(self):
        super().__init__({"ant_0": (0, 5), "ant_1": (0, 5)}, omit_done=True)

    def get_observation(self):
        times = {"ant_0": (0, 3), "ant_1": (1, 3)}
        self.observed = {
            agent: array for agent, array in super().get_observation().items() if self.time in times[agent]
        }
        return self.observed

    def step(self, actions):
        assert sorted(actions) == sorted(self.observed)
        self.time += 1
        return (
            self.get_observation(),
            dict.fromkeys(self.lifespans, 1),
            dict.fromkeys(self.lifespans, self.time == 5),
            {},
            {},
        )


class GlobalRandom(LegacyApi):
    """Observes samples from the global generators: NumPy's in the constructor, then NumPy's and Python's at reset."""

    def __init__(self):
        super().__init__()
        self.initial_sample = np.random.rand()

    def get_observation(self):
        return np.array([self.initial_sample, np.random.rand(), random.random()])
