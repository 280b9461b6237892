"""Gymnasium wrappers that each break an environment in one way, for the tests and the benchmark of diagnosis."""

from collections import deque

import gymnasium
import numpy as np


class Fault(gymnasium.Wrapper):
    """Subclasses override the `change_*` methods, and read their options as attributes."""

    index = slice(None)

    def __init__(self, env, **options):
        super().__init__(env)
        vars(self).update(options)
        self.rng, self.age, self.step_count = np.random.default_rng(0), 0, 0

    def change_observation(self, observation):
        return observation

    def change_action(self, action):
        return action

    def change_outcome(self, reward, terminated, truncated):
        return reward, terminated, truncated

    def change_seed(self, seed):
        return seed

    def reset(self, *, seed=None, options=None):
        self.rng, self.age = np.random.default_rng([seed or 0, 1]), 0
        observation, info = self.env.reset(seed=self.change_seed(seed), options=options)
        return self.change_observation(np.array(observation))[()], info

    def step(self, action):
        observation, *outcome, info = self.env.step(self.change_action(action))
        self.age, self.step_count = self.age + 1, self.step_count + 1
        return self.change_observation(np.array(observation))[()], *self.change_outcome(*outcome), info


class ConstantObservation(Fault):
    def change_observation(self, observation):
        observation[... if self.index == slice(None) else self.index] = 0
        return observation


class DuplicateObservation(Fault):
    def change_observation(self, observation):
        observation[self.index] = observation[self.source]
        return observation


class StaleObservation(Fault):
    """Updates the observation every `period` steps, or else with `probability`."""

    period, probability = 10**9, 0

    def change_observation(self, observation):
        if self.age % self.period == 0 or self.rng.random() < self.probability:
            self.last = observation
        return self.last


class DelayedObservation(Fault):
    def change_observation(self, observation):
        if not self.age:
            self.queue = deque([observation] * self.delay)
        self.queue.append(observation)
        return self.queue.popleft()


class ScaledObservation(Fault):
    limit = np.inf

    def change_observation(self, observation):
        observation[self.index] = np.clip(observation[self.index] * self.factor, -self.limit, self.limit)
        return observation


class NoiseObservation(Fault):
    def change_observation(self, observation):
        return self.rng.normal(size=observation.shape).astype(observation.dtype)


class IgnoredAction(Fault):
    """Replaces a continuous action's `index` by 0, and a discrete action by a random one."""

    def change_action(self, action):
        if isinstance(self.action_space, gymnasium.spaces.Discrete):
            return int(self.rng.integers(self.action_space.n))
        action = np.array(action)
        action[self.index] = 0
        return action


class ReplacedReward(Fault):
    """Rewards `step_reward`, or at a termination `final_reward` if there is one."""

    final_reward = None

    def change_outcome(self, reward, terminated, truncated):
        is_final = terminated and self.final_reward is not None
        return self.final_reward if is_final else self.step_reward, terminated, truncated


class OutlierReward(Fault):
    def change_outcome(self, reward, terminated, truncated):
        return self.outlier if self.rng.random() < 0.002 else reward, terminated, truncated


class InvertedReward(Fault):
    """From `start_step` of each copy on, rewards are `offset` minus the original."""

    offset = 0

    def change_outcome(self, reward, terminated, truncated):
        return self.offset - reward if self.step_count > self.start_step else reward, terminated, truncated


class EndlessEpisode(Fault):
    def change_outcome(self, reward, terminated, truncated):
        return reward, False, False


class OneStepEpisode(Fault):
    def change_outcome(self, reward, terminated, truncated):
        return reward, True, False


class TerminatingTimeLimit(Fault):
    def change_outcome(self, reward, terminated, truncated):
        return reward, terminated or truncated or self.age >= self.length, False


class ReplacedSeed(Fault):
    """Uses `fixed_seed`, where None continues the environment's generator."""

    def change_seed(self, seed):
        return self.fixed_seed


class EmptyMask(Fault):
    def action_masks(self):
        return np.full(self.action_space.n, self.rng.random() >= self.probability)


class ShortCorridor(gymnasium.Env):
    """Example 13.1 of Sutton and Barto: the states look alike, and in the second the actions are reversed.

    The observation is noise. Only a stochastic policy reaches the goal.
    """

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.age = 0
        self.observation = self.np_random.choice([-1, 1], 1).astype(np.float32)
        return self.observation, {}

    def step(self, action):
        self.position = max(self.position + (1 if (action == 1) != (self.position == 1) else -1), 0)
        self.age += 1
        return self.observation, 1.0 if self.position == 3 else -1.0, self.position == 3, self.age >= 100, {}
