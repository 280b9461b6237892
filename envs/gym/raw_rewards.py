"""Reading an environment's rewards before its reward wrappers change them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from math import isnan, nan
from typing import Any

import numpy as np

from unigym.envs.gym.batches import to_numpy
from unigym.envs.gym.wrapper_chain import has_base_class, list_layers


def _list_reward_wrappers(env: Any) -> list[Any]:
    names = ("RewardWrapper", "VectorRewardWrapper", "NormalizeReward")
    return [layer for layer in list_layers(env)[:-1] if any(has_base_class(type(layer), name) for name in names)]


def _replace_step(layer: Any, replacement: Callable[[Any], Any], stack: ExitStack) -> Callable[[Any], Any]:
    """Return the original `step`, which `stack` restores."""
    step = layer.step
    if "step" in vars(layer):
        stack.callback(setattr, layer, "step", step)
    else:
        stack.callback(delattr, layer, "step")
    layer.step = replacement
    return step


class _RewardAccumulator:
    """Replaces one layer's `step` until `stack` closes. It sums, because an outer wrapper may skip frames."""

    def __init__(self, layer: Any, stack: ExitStack) -> None:
        self.step, self.total = _replace_step(layer, self, stack), 0.0

    def __call__(self, action: Any) -> Any:
        result = self.step(action)
        try:
            self.total += np.asarray(result[1], float).item()
        except (TypeError, ValueError):  # a vector reward, which the wrapper reduces to a scalar
            self.total = nan
        return result


class RawRewardTracker:
    """The scalar reward that enters the innermost `RewardWrapper` or `NormalizeReward` of `env`."""

    def __init__(self, env: Any, stack: ExitStack) -> None:
        self.accumulators = [_RewardAccumulator(layer.env, stack) for layer in _list_reward_wrappers(env)]

    def pop_reward(self, wrapped_reward: Any) -> Any:
        """Return the raw reward since the last call, or `wrapped_reward` if no wrapper received a scalar."""
        reward = wrapped_reward
        for accumulator in self.accumulators:
            if not isnan(accumulator.total):
                reward = accumulator.total
            accumulator.total = 0.0
        return reward


class BatchRewardTracker:
    """The rewards that enter the innermost reward wrapper of the vector environment `env`, or of its `sub_envs`."""

    def __init__(self, env: Any, sub_envs: list[Any], stack: ExitStack) -> None:
        trackers = [RawRewardTracker(sub_env, stack) for sub_env in sub_envs]
        self.sub_trackers = trackers if any(tracker.accumulators for tracker in trackers) else []
        self.rewards: np.ndarray | None = None
        wrappers = _list_reward_wrappers(env)
        self.is_active = bool(wrappers or self.sub_trackers)
        if wrappers:
            self.step = _replace_step(wrappers[-1].env, self._record_step, stack)

    def pop_rewards(self, wrapped_rewards: np.ndarray) -> np.ndarray | None:
        """Return float32 (num_envs,) for the last step, or None if there are no reward wrappers."""
        if not self.sub_trackers:
            return self.rewards
        rewards = wrapped_rewards if self.rewards is None else self.rewards
        return np.array([tracker.pop_reward(reward) for tracker, reward in zip(self.sub_trackers, rewards)], np.float32)

    def _record_step(self, actions: Any) -> Any:
        result = self.step(actions)
        self.rewards = np.array(to_numpy(result[1]), np.float32).ravel()  # a wrapper may change them in place
        return result
