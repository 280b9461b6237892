"""Small games for tests that combine features. `Contest` has the rules of the mock Unity player's `contest`."""

import gymnasium
import numpy as np
from gymnasium import spaces

_LENGTH = 3


class Contest(gymnasium.Env):
    """The third action earns 1 if it equals the one-hot observation, or else -1. A mask disables the next action."""

    observation_space, action_space = spaces.Box(0, 1, (3,)), spaces.Discrete(3)

    def __init__(self, has_masks=False):
        self.has_masks = has_masks

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count, self.label = 0, int(self.np_random.integers(3))
        return np.eye(3, dtype=np.float32)[self.label], self.get_info()

    def step(self, action):
        assert self.get_info()["action_mask"][action]
        self.step_count += 1
        is_done = self.step_count == _LENGTH
        reward = is_done * (2.0 * (action == self.label) - 1)
        return np.eye(3, dtype=np.float32)[self.label], reward, is_done, False, self.get_info()

    def get_info(self):
        return {"action_mask": (np.arange(3) != (self.label + 1) % 3) | (not self.has_masks)}


class ParallelContest:
    """Each of `names` plays its own `Contest`."""

    def __init__(self, names=("player_0",), has_masks=False):
        self.possible_agents, self.games = list(names), {name: Contest(has_masks) for name in names}

    def observation_space(self, agent):
        return Contest.observation_space

    def action_space(self, agent):
        return Contest.action_space

    def reset(self, seed=None, options=None):
        self.agents, seeds = list(self.possible_agents), np.random.default_rng(seed).integers(2**31, size=99).tolist()
        return self._transpose({name: self.games[name].reset(seed=seeds.pop()) for name in self.agents})

    def step(self, actions):
        results = self._transpose({name: self.games[name].step(action) for name, action in actions.items()})
        self.agents = [name for name in self.agents if not results[2][name]]
        return results

    def _transpose(self, results):
        return tuple(dict(zip(results, column)) for column in zip(*results.values()))


class RandomSkirmish(ParallelContest):
    """Two teams of two, with random observations and rewards. Agents terminate at different, random steps."""

    def __init__(self, names=("red_0", "red_1", "blue_0", "blue_1"), is_seeded=True):
        self.possible_agents, self.is_seeded = list(names), is_seeded

    def reset(self, seed=None, options=None):
        self.agents, self.rng = list(self.possible_agents), np.random.default_rng(seed if self.is_seeded else None)
        return {name: self.rng.random(3, np.float32) for name in self.agents}, {}

    def step(self, actions):
        results = {
            name: (self.rng.random(3, np.float32), action - 2 * self.rng.random(), self.rng.random() < 0.25, False, {})
            for name, action in actions.items()
        }
        self.agents = [name for name in self.agents if not results[name][2]]
        return self._transpose(results)

    def state(self):
        return np.float32([len(self.agents)])


class Counter(ParallelContest):
    """Two agents observe the step count of an episode that never ends."""

    def __init__(self):
        self.possible_agents = ["agent_0", "agent_1"]

    def reset(self, seed=None, options=None):
        self.agents, self.step_count = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, np.zeros(3, np.float32)), {}

    def step(self, actions):
        self.step_count += 1
        return self._transpose(dict.fromkeys(actions, (np.full(3, self.step_count, np.float32), 0, False, False, {})))


class Duel(ParallelContest):
    """Two players each classify a one-hot observation. One wins if it alone is correct; otherwise it is a draw."""

    def __init__(self, names=("player_0", "player_1")):
        super().__init__(names)

    def step(self, actions):
        first, second = (float(actions[name] == game.label) for name, game in self.games.items())
        rewards, self.agents = (first - second, second - first), []
        observation = np.zeros(3, np.float32)
        return self._transpose({name: (observation, each, True, False, {}) for name, each in zip(self.games, rewards)})
