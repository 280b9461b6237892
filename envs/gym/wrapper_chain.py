"""The chain of wrappers around a Gymnasium or PettingZoo environment."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from unigym.core.errors import UsageError

# The innermost environments that are open in this process, by id. The reference keeps an id from being reused.
_open_environments: dict[int, Any] = {}


def list_layers(env: Any) -> list[Any]:
    """Return `env` and each environment that it wraps, outermost first."""
    attributes = getattr(env, "__dict__", {})
    for inner in (attributes.get("env"), attributes.get("aec_env")):
        if inner is not env and hasattr(inner, "reset") and hasattr(inner, "step"):
            return [env, *list_layers(inner)]
    return [env]


def find_attribute_owner(env: Any, name: str) -> Any:
    """Return the outermost layer of `env` that defines the attribute `name`, or None."""
    while env is not None and name not in dir(env):
        env = getattr(env, "env", None) if "env" in dir(env) else None
    return env


def open_exclusive(make_env: Callable[[], Any], stack: ExitStack) -> Any:
    """Return `make_env()`, which `stack` will close. Reject an environment that is already open in this process."""
    env = make_env()
    innermost = list_layers(env)[-1]
    if id(innermost) in _open_environments:
        raise UsageError(
            f"The environment factory returned a {type(innermost).__name__} instance that another copy already uses. "
            "Training and evaluation copies cannot share state: construct a new environment in each call, or use one "
            "copy with gym.copies=1 and evaluation.episodes=0."
        )
    _open_environments[id(innermost)] = innermost
    stack.callback(_open_environments.pop, id(innermost))
    stack.callback(getattr(env, "close", lambda: None))
    return env


def has_base_class(cls: type, name: str, libraries: tuple[str, ...] = ("gymnasium", "gym")) -> bool:
    """Return whether `cls` derives from a class `name` of one of `libraries`, without importing them."""
    return any(base.__name__ == name and base.__module__.partition(".")[0] in libraries for base in cls.__mro__)
