"""Inspection of vector environments of any Gymnasium version, without importing it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from unigym.core.errors import UsageError
from unigym.envs.gym.wrapper_chain import find_attribute_owner, has_base_class, list_layers

log = logging.getLogger("unigym")

NEXT_STEP, SAME_STEP, DISABLED = "NextStep", "SameStep", "Disabled"  # the values of Gymnasium's AutoresetMode


def is_vector_env(env: Any) -> bool:
    return hasattr(env, "num_envs") and hasattr(env, "single_observation_space")


def get_autoreset_mode(env: Any) -> str | None:
    """An attribute takes precedence, since `metadata` is often a class's dict, which instances overwrite."""
    owner = find_attribute_owner(env, "autoreset_mode")
    mode = owner.autoreset_mode if owner else getattr(env, "metadata", {}).get("autoreset_mode")
    if (value := getattr(mode, "value", mode)) not in (None, NEXT_STEP, SAME_STEP, DISABLED):
        raise UsageError(f"The autoreset mode {mode!r} is not a member of gymnasium.vector.AutoresetMode.")
    return value


def guess_autoreset_mode(env: Any) -> str:
    """Next-step is Gymnasium's default. Simulators with a base class of their own reset in the same step."""
    return NEXT_STEP if has_base_class(type(env), "VectorEnv") else SAME_STEP


def get_final_observations(info: dict[str, Any]) -> Any:
    return info.get("final_obs", info.get("final_observation"))


def supports_reset_mask(env: Any) -> bool:
    """Other environments and wrappers may ignore `reset_mask`, and reset every sub-environment."""
    is_gymnasiums = _has_separate_instances(env) and hasattr(env, "autoreset_mode")
    return is_gymnasiums or getattr(type(env), "supports_reset_mask", False)


def find_time_limit(env: Any) -> int | None:
    """Return the episode length at which `env` truncates, if it declares one."""
    if owner := find_attribute_owner(env, "max_episode_steps"):
        return owner.max_episode_steps
    owner = find_attribute_owner(next(iter(list_sub_environments(env)), env), "spec")
    return getattr(owner and owner.spec, "max_episode_steps", None)


def list_sub_environments(env: Any) -> list[Any]:
    """Return the instances inside a `SyncVectorEnv`."""
    inner = list_layers(env)[-1]
    return list(inner.envs) if has_base_class(type(inner), "SyncVectorEnv") else []


def warn_of_hidden_transforms(env: Any) -> None:
    """Warn of normalization and clipping that cannot be reached from this process."""
    inner = list_layers(env)[-1]
    is_async = has_base_class(type(inner), "AsyncVectorEnv")
    if is_async and any(_has_sub_attribute(inner, name) for name in ("obs_rms", "return_rms", "min_reward")):
        log.warning(
            "Inside an AsyncVectorEnv, the statistics of normalization wrappers are not saved, and returns are those "
            "of the wrapped rewards. Apply the wrappers of gymnasium.wrappers.vector instead."
        )
    if type(inner).__name__ == "AtariVectorEnv" and inner.spec and inner.spec.kwargs.get("reward_clipping", True):
        log.warning("AtariVectorEnv clips its rewards, so returns are not game scores. Pass reward_clipping=False.")


def find_mask_function(env: Any) -> Callable[[], Any] | None:
    """Return a function that reads `action_masks`, if `env` or its sub-environments define that."""
    if owner := find_attribute_owner(env, "action_masks"):
        return owner.action_masks if callable(owner.action_masks) else lambda: owner.action_masks
    inner = list_layers(env)[-1]
    return (lambda: list(inner.call("action_masks"))) if _has_sub_attribute(inner, "action_masks") else None


def _has_separate_instances(env: Any) -> bool:
    return has_base_class(type(env), "SyncVectorEnv") or has_base_class(type(env), "AsyncVectorEnv")


def _has_sub_attribute(env: Any, name: str) -> bool:
    return _has_separate_instances(env) and hasattr(env, "autoreset_mode") and all(env.call("has_wrapper_attr", name))
