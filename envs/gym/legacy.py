"""Support for the API of gym before 0.26."""

from __future__ import annotations

import sys
from inspect import signature
from typing import Any

from unigym.core.errors import UsageError


def is_legacy_library(library: Any) -> bool:
    return library.__name__ == "gym" and int(library.__version__.split(".")[1]) < 26


def has_legacy_api(env_class: Any) -> bool:
    if any(base.__module__ == "gym.core" for base in env_class.__mro__) and is_legacy_library(sys.modules["gym"]):
        return True
    return len(signature(env_class.reset).parameters) == 1


class LegacyGymAdapter:
    """Exposes an environment with the legacy API through Gymnasium's `reset`, `step` and `render`."""

    def __init__(self, env: Any) -> None:
        self.env, self.close = env, getattr(env, "close", lambda: None)
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, seed: int | None, options: Any) -> tuple[Any, dict[str, Any]]:
        if options:
            raise UsageError("Environment parameters require reset(options=...), which the legacy gym API lacks.")
        if seed is not None and hasattr(self.env, "seed"):
            self.env.seed(seed)
        observation = self.env.reset()
        has_info = isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict)
        if has_info and not hasattr(self.observation_space, "spaces"):
            raise UsageError("env.reset() must accept Gymnasium's arguments: reset(self, seed=None, options=None).")
        return observation, {}

    def step(self, action: Any) -> tuple[Any, ...]:
        observation, reward, done, info = self.env.step(action)
        truncated = info.pop("TimeLimit.truncated", False) and done
        return observation, reward, done and not truncated, truncated, info

    def render(self) -> Any:
        return self.env.render(mode="rgb_array")
