"""Construction of one PettingZoo environment from `GymSettings`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from unigym.core.errors import UsageError
from unigym.core.registry import import_object
from unigym.envs.gym.factory import apply_wrappers, translate_construction_errors
from unigym.envs.seeding import seed_imported_torch

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings

_BUILTIN_ENVS = {"pogema": f"{__package__}.pogema:Pogema", "nmmo": f"{__package__}.nmmo:NeuralMMO"}
_REQUIRED_METHODS = ("reset", "step", "observation_space", "action_space")
# The adapters never violate these checks, which slow down every attribute access.
_VALIDATION_WRAPPERS = (
    "OrderEnforcingWrapper",
    "AssertOutOfBoundsWrapper",
    "ClipOutOfBoundsWrapper",
    "TerminateIllegalWrapper",
)


def make_pettingzoo_env(settings: GymSettings, factory: Callable[..., Any] | None, render_mode: str | None) -> Any:
    """Return the environment from `factory`, or else from `settings.id`, inside `settings.wrappers`."""
    env_id, kwargs = settings.id or "", {**settings.kwargs, **({"render_mode": render_mode} if render_mode else {})}
    with translate_construction_errors(env_id, kwargs):
        env = factory(**kwargs) if factory else _make_from_id(_BUILTIN_ENVS.get(env_id, env_id), kwargs)
    if not _is_environment(env):
        raise UsageError(f"{env_id} is not a PettingZoo environment. For a Gymnasium environment, use -g.")
    env = _remove_validation_wrappers(env)
    return apply_wrappers(env, settings.wrappers, "pettingzoo.utils.wrappers", _is_environment)


def _is_environment(candidate: Any) -> bool:
    return all(callable(getattr(candidate, method, None)) for method in _REQUIRED_METHODS)


def _make_from_id(name: str, kwargs: dict[str, Any]) -> Any:
    """Call only environment constructors, so that a settings file cannot call an arbitrary function."""
    module_name, _, class_name = name.rpartition(":")
    if module_name:
        env_class = getattr(import_object(module_name), class_name, None)
        seed_imported_torch()
        if env_class is None:
            return _make_registered(class_name, kwargs)
        if not (isinstance(env_class, type) and _is_environment(env_class)):
            raise UsageError(f"{name} is not the class of a PettingZoo environment.")
        return env_class(**kwargs)
    if "/" in name or "-" in name:
        return _make_registered(name, kwargs)
    module = import_object(name)
    seed_imported_torch()
    if hasattr(module, "parallel_env"):
        with suppress(*[AssertionError] * hasattr(module, "env")):  # raised if it is not parallelizable
            return module.parallel_env(**kwargs)
    if not hasattr(module, "env"):
        raise UsageError(f"The module {name} has neither `parallel_env` nor `env`. Specify a class as {name}:Class.")
    return module.env(**kwargs)


def _make_registered(name: str, kwargs: dict[str, Any]) -> Any:
    pettingzoo, errors = import_module("pettingzoo"), import_module("pettingzoo.env_registry.exceptions")
    with suppress(errors.PettingZooRegistryError, AssertionError):
        return pettingzoo.make("parallel", name, **kwargs)
    try:
        return pettingzoo.make("aec", name, **kwargs)
    except errors.PettingZooRegistryError as error:
        raise UsageError(f"Cannot make {name}: {error}") from None


def _remove_validation_wrappers(env: Any) -> Any:
    while type(env).__name__ in _VALIDATION_WRAPPERS:
        env = env.env
    if type(env).__name__ == "aec_to_parallel_wrapper":
        env.aec_env = _remove_validation_wrappers(env.aec_env)
        env.aec_env.last = partial(env.aec_env.last, observe=False)  # avoids computing each observation twice
    return env
