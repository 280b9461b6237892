"""Stable-Baselines3 has its own interface for vector environments, to which this module adapts a scene."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from unigym.bridge.vector_env import UnityVectorEnv


class SB3VecEnv(VecEnv):
    """Presents the result of `unigym.make_vector_env` as a `VecEnv`. Closing it closes the scene."""

    def __init__(self, env: UnityVectorEnv) -> None:
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        observations, _ = self.env.reset(seed=self._seeds[0], options=self._options[0])
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, is_terminated, is_truncated, info = self.env.step(self._actions)
        is_done = is_terminated | is_truncated
        infos: list[dict[str, Any]] = [{"TimeLimit.truncated": flag} for flag in is_truncated.tolist()]
        for index in np.flatnonzero(is_done):
            infos[index]["terminal_observation"] = info["final_obs"][index]
        return observations, rewards, is_done, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any) -> list[Any]:
        """Call the scene's method once. `action_masks` yields each agent's row, and any other result is repeated."""
        result = getattr(self.env, method_name)(*method_args, **method_kwargs)
        return [result[index] if method_name == "action_masks" else result for index in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
