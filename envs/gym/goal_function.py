"""Calls an environment's `compute_reward` and `compute_terminated` on stored goals."""

from typing import Any

import numpy as np

from unigym.envs.gym.spaces import get_space_kind
from unigym.envs.gym.wrapper_chain import find_attribute_owner


class GymGoalFunction:
    """A `GoalFunction`. Raises ValueError if `env` cannot evaluate goals other than its own.

    Args:
        env: Only the two methods are called, so it may be an instance that is also stepped.
    """

    def __init__(self, env: Any) -> None:
        self.space = env.observation_space["desired_goal"]
        if get_space_kind(self.space) not in ("Box", "MultiBinary"):
            raise ValueError("desired_goal is neither a Box nor a MultiBinary space")
        self.compute_reward, self.compute_terminated = (
            getattr(find_attribute_owner(env, name), name, None) for name in ("compute_reward", "compute_terminated")
        )
        if not self.compute_reward:
            raise ValueError("the environment has no compute_reward method")
        goals = np.zeros((3, int(np.prod(self.space.shape))))
        try:
            self(goals, goals)
        except Exception as error:
            raise ValueError(f"compute_reward or compute_terminated fails with an empty info: {error!r}") from None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        goals = [array.reshape(-1, *self.space.shape).astype(self.space.dtype) for array in (achieved, desired)]
        is_terminal = _apply_to_rows(self.compute_terminated, *goals).astype(bool) if self.compute_terminated else None
        return _apply_to_rows(self.compute_reward, *goals).astype(np.float32), is_terminal


def _apply_to_rows(method: Any, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
    """By convention these methods take batches. One that returns a scalar for a batch is called row by row."""
    results = np.asarray(method(achieved, desired, np.array([{}] * len(achieved))))
    if results.size != len(achieved):
        results = np.array([method(*goals, {}) for goals in zip(achieved, desired)])
    return results.reshape(len(achieved))
