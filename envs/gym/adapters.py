"""Presents simulators that have conventions of their own as Gymnasium vector environments.

Those of Isaac Lab, mjlab and ManiSkill follow the documented interfaces, and are tested against fakes of them.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from unigym.core.errors import UsageError
from unigym.envs.gym.spaces import get_space_kind
from unigym.envs.gym.vector_interface import DISABLED, SAME_STEP
from unigym.envs.gym.wrapper_chain import find_attribute_owner, list_layers

_ACTOR_GROUPS = ("policy", "actor")


class VectorAdapter:
    """Forwards every call. Subclasses override the parts in which a simulator differs."""

    def __init__(self, env: Any) -> None:
        self.env, self.num_envs = env, self._get_attribute(env, "num_envs")
        self.single_observation_space = self._get_attribute(env, "single_observation_space")
        self.single_action_space = self._get_attribute(env, "single_action_space")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if options and "reset_mask" in options:
            options = dict(options)
            observations, info = self._reset_subset(options.pop("reset_mask"), options)
        else:
            observations, info = self.env.reset(seed=seed, options=options)
        return self._convert_observations(observations), info

    def step(self, actions: Any) -> tuple[Any, ...]:
        observations, rewards, terminations, truncations, info = self.env.step(actions)
        if info.get("final_obs") is not None:
            info = {**info, "final_obs": self._convert_observations(info["final_obs"])}
        return self._convert_observations(observations), rewards, terminations, truncations, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _reset_subset(self, reset_mask: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(options={**options, "reset_mask": reset_mask})

    def _convert_observations(self, observations: Any) -> Any:
        return observations

    @staticmethod
    def _get_attribute(env: Any, name: str, default: Any = None) -> Any:
        return getattr(find_attribute_owner(env, name), name, default)


class IsaacLabAdapter(VectorAdapter):
    """Selects the policy's observation group, by default `policy` or `actor`, and `critic_group` if that exists.

    Without `compute_final_obs=True`, a truncated episode is bootstrapped from the observation before its last step.
    """

    autoreset_mode = SAME_STEP

    def __init__(self, env: Any, group: str | None = None, critic_group: str | None = "critic") -> None:
        super().__init__(env)
        groups = self.single_observation_space.spaces
        self.group = group or next((name for name in _ACTOR_GROUPS if name in groups), _ACTOR_GROUPS[0])
        if self.group not in groups:
            raise UsageError(f"There is no observation group {self.group!r}. Pass one of {list(groups)} as `group`.")
        self.critic_group = critic_group if critic_group in groups and critic_group != self.group else None
        self.single_observation_space = _convert_space(self._convert_observations(groups))
        self.single_action_space = _convert_space(self.single_action_space)

    def _convert_observations(self, observations: Mapping[str, Any]) -> Any:
        if not self.critic_group:
            return observations[self.group]
        return {self.group: observations[self.group], "critic": observations[self.critic_group]}


class MjlabAdapter(IsaacLabAdapter):
    """As `IsaacLabAdapter`. The final observation is kept if the configuration has `auto_reset=False`."""

    def __init__(self, env: Any, group: str | None = None, critic_group: str | None = "critic") -> None:
        super().__init__(env, group, critic_group)
        self.autoreset_mode = SAME_STEP if getattr(self._get_attribute(env, "cfg"), "auto_reset", True) else DISABLED

    def _reset_subset(self, reset_mask: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(env_ids=reset_mask.nonzero()[:, 0], options=options or None)


class ManiSkillAdapter(VectorAdapter):
    """Takes a `ManiSkillVectorEnv`, or the environment inside one, which does not reset by itself."""

    supports_reset_mask = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.autoreset_mode = SAME_STEP if self._get_attribute(env, "auto_reset") else DISABLED

    def _reset_subset(self, reset_mask: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(options={**options, "env_idx": reset_mask.nonzero()[:, 0]})


class AtariAdapter(VectorAdapter):
    """Removes the frame axis of an `AtariVectorEnv` with `stack_num=1`, to match `AtariPreprocessing`."""

    supports_reset_mask = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        space = self.single_observation_space
        self.single_observation_space = type(space)(0, 255, space.shape[1:], np.uint8)

    def _convert_observations(self, observations: np.ndarray) -> np.ndarray:
        return observations[:, 0]


class CartPoleAdapter(VectorAdapter):
    """Adds partial resets to Gymnasium's `CartPoleVectorEnv`, and saves its state so that a resume is exact."""

    autoreset_mode = DISABLED
    _STATE_ARRAYS = ("state", "steps", "prev_done")

    def state_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self.env, name).copy() for name in self._STATE_ARRAYS}
        return {**arrays, "generator": self.env.np_random.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self.env).update({name: state[name] for name in self._STATE_ARRAYS})
        self.env.np_random.bit_generator.state = state["generator"]

    def _reset_subset(self, reset_mask: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        env, indices = self.env, np.flatnonzero(reset_mask)
        low, high = options.get("low", env.low), options.get("high", env.high)
        env.state[:, indices] = env.np_random.uniform(low, high, (len(env.state), len(indices)))
        env.steps[indices], env.prev_done[indices] = 0, False
        return env.state.T, {}


def apply_adapter(env: Any) -> Any:
    """Return `env` in the adapter for the package that defines one of its classes, or else as it is."""
    layers = list_layers(env)
    if type(env).__name__ == "CartPoleVectorEnv" and type(env).__module__.startswith("gymnasium."):
        return CartPoleAdapter(env)
    if any(isinstance(layer, VectorAdapter) or type(layer).__name__ == "CPUGymWrapper" for layer in layers):
        return env  # ManiSkill's CPUGymWrapper makes a standard single environment
    packages = {base.__module__.partition(".")[0] for layer in layers for base in type(layer).__mro__}
    for package, adapter in (("isaaclab", IsaacLabAdapter), ("mjlab", MjlabAdapter), ("mani_skill", ManiSkillAdapter)):
        if package in packages:
            return adapter(env)
    return env


def _convert_space(space: Any) -> Any:
    """mjlab has space classes of its own, whose bounds may be scalars."""
    from gymnasium import spaces

    if type(space) is dict or get_space_kind(space) == "Dict":
        return spaces.Dict([(key, _convert_space(part)) for key, part in getattr(space, "spaces", space).items()])
    if isinstance(space, spaces.Space):
        return space
    low, high = (np.full(space.shape, bound, space.dtype) for bound in (space.low, space.high))
    return spaces.Box(low, high, dtype=space.dtype)
