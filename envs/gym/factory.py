"""Construction of Gymnasium environments from `GymSettings`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from inspect import signature
from typing import TYPE_CHECKING, Any

from unigym.core.errors import UsageError
from unigym.core.registry import import_object
from unigym.envs.gym.adapters import apply_adapter
from unigym.envs.gym.batched_shard import BatchedShard
from unigym.envs.gym.gym_shard import GymShard
from unigym.envs.gym.legacy import LegacyGymAdapter, has_legacy_api, is_legacy_library
from unigym.envs.gym.native import make_native, should_use_native
from unigym.envs.gym.sync_vector_env import SyncVectorEnv
from unigym.envs.gym.vector_interface import is_vector_env
from unigym.envs.gym.wrapper_chain import find_attribute_owner, has_base_class, open_exclusive
from unigym.envs.seeding import seed_imported_torch

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings

_BUILTIN_ENVS = {"bodies": f"{__package__.rpartition('.')[0]}.bodies.environment:Bodies"}


def create_shard(
    make_env: Callable[..., Any],
    settings: GymSettings,
    max_step: int | None,
    is_training: bool,
    seed: int,
    env_indices: list[int],
) -> GymShard:
    """Call `make_env` once if it makes a vector environment, and otherwise once for each of `env_indices`."""
    kwargs, arguments = (
        _add_num_envs(make_env, {}, len(env_indices)),
        (settings, max_step, is_training, seed, env_indices),
    )
    with ExitStack() as stack:
        shard: GymShard
        if is_vector_env(env := open_exclusive(lambda: make_env(**kwargs), stack)):
            shard = BatchedShard(env, stack, *arguments)
        else:
            shard = SyncVectorEnv([env, *(open_exclusive(make_env, stack) for _ in env_indices[1:])], stack, *arguments)
        shard.close = stack.pop_all().close
    return shard


def _add_num_envs(function: Callable[..., Any], kwargs: dict[str, Any], num_envs: int) -> dict[str, Any]:
    with suppress(ValueError):  # a built-in has no signature
        if "num_envs" in signature(function).parameters and "num_envs" not in getattr(function, "keywords", ()):
            return {"num_envs": num_envs, **kwargs}
    return kwargs


def make_gym_env(
    settings: GymSettings,
    factory: Callable[..., Any] | None,
    render_mode: str | None,
    is_training: bool = True,
    num_envs: int = 1,
) -> Any:
    """Return the environment from `factory`, or else from `settings.id`, inside `settings.wrappers`.

    It is a single one, unless the source provides a vector environment, which is then asked for `num_envs`.
    """
    env_id, render_kwargs = settings.id or "", {"render_mode": render_mode} if render_mode else {}
    kwargs = {**settings.kwargs, **render_kwargs}
    with translate_construction_errors(env_id, kwargs):
        if factory:
            env = factory(**_add_num_envs(factory, kwargs, num_envs))
        else:
            env = _make_from_id(env_id, settings, kwargs, num_envs)
    if callable(getattr(env, "action_space", None)):
        raise UsageError(f'{env_id} is a multi-agent environment. Use --pettingzoo, or backend="pettingzoo".')
    library = "gym" if has_base_class(type(env), "Env", ("gym",)) else "gymnasium"
    # Gymnasium's vector wrappers take only its own vector environments, and not an adapter.
    env = env if settings.wrappers and has_base_class(type(env), "VectorEnv") else apply_adapter(env)
    is_vector = is_vector_env(env)
    module, base = ("gymnasium.wrappers.vector", "VectorWrapper") if is_vector else (f"{library}.wrappers", "Wrapper")
    env = apply_wrappers(env, settings.wrappers, module, lambda cls: has_base_class(cls, base))
    if owner := find_attribute_owner(env, "in_training"):
        owner.in_training = is_training
    return LegacyGymAdapter(env) if not is_vector and has_legacy_api(type(getattr(env, "unwrapped", env))) else env


@contextmanager
def translate_construction_errors(env_id: str, kwargs: dict[str, Any]) -> Iterator[None]:
    """Raise `UsageError` for a missing package or for rejected `kwargs`."""
    try:
        yield
    except ImportError as error:
        raise UsageError(f"Cannot make {env_id}: {error}. To use another interpreter, pass --env-python.") from None
    except TypeError as error:
        if not kwargs:
            raise
        raise UsageError(f"Cannot make {env_id} with the keyword arguments {kwargs}: {error}") from None


def _make_from_id(env_id: str, settings: GymSettings, kwargs: dict[str, Any], num_envs: int) -> Any:
    """`kwargs` includes `render_mode`, which the legacy API does not accept."""
    module, _, name = _BUILTIN_ENVS.get(env_id, env_id).rpartition(":")
    env_class = getattr(import_object(module), name, None) if module else None
    seed_imported_torch()
    if isinstance(env_class, type) and hasattr(env_class, "reset") and hasattr(env_class, "step"):
        return env_class(
            **(settings.kwargs if has_legacy_api(env_class) else _add_num_envs(env_class, kwargs, num_envs))
        )
    errors = []
    for library in map(import_module, filter(find_spec, ("gymnasium", "gym"))):
        make_kwargs = settings.kwargs if is_legacy_library(library) else {"disable_env_checker": True, **kwargs}
        try:
            spec = _find_spec(library, name)
            if spec and should_use_native(spec, settings, kwargs, num_envs):
                return make_native(library, spec, settings, kwargs, num_envs)
            return _make_atari(library, name, make_kwargs) if settings.atari else library.make(name, **make_kwargs)
        except library.error.Error as error:
            errors.append(str(error))
    cause = " ".join(errors) or "neither gymnasium nor gym is installed."
    raise UsageError(f"Cannot make {env_id}: {cause} Specify a custom environment as module:Class or module:Id.")


def _find_spec(library: Any, name: str) -> Any:
    """Return None for an id without a version, an unknown one, and any id of gym."""
    if library.__name__ != "gymnasium":
        return None
    if name not in library.envs.registry and find_spec("ale_py"):
        import_module("ale_py")  # registers the Atari ids
    return library.envs.registry.get(name)


def _make_atari(library: Any, name: str, kwargs: dict[str, Any]) -> Any:
    try:
        import ale_py  # noqa: F401
    except ImportError:
        raise UsageError("Atari requires additional packages: pip install ale-py opencv-python-headless") from None
    return library.wrappers.AtariPreprocessing(library.make(name, **{"frameskip": 1, **kwargs}))


def apply_wrappers(env: Any, entries: list[Any], default_module: str, is_wrapper: Callable[[type], bool]) -> Any:
    """Apply the `entries` of `gym.wrappers`, innermost first. `env` is closed if one fails."""
    with ExitStack() as stack:
        stack.callback(getattr(env, "close", lambda: None))
        for entry in entries:
            if isinstance(entry, dict) and len(entry) != 1:
                raise UsageError(f"gym.wrappers: each entry must name one wrapper, got {list(entry)}.")
            name, kwargs = (entry, None) if isinstance(entry, str) else next(iter(entry.items()))
            wrapper_class = import_object(name if ":" in name else f"{default_module}:{name}")
            # Without this check a settings file could call an arbitrary function.
            if not (isinstance(wrapper_class, type) and is_wrapper(wrapper_class)):
                raise UsageError(f"gym.wrappers: {name} is not a subclass of a wrapper in {default_module}.")
            try:
                env = wrapper_class(env, **kwargs or {})
            except Exception as error:
                raise UsageError(f"gym.wrappers: cannot apply {wrapper_class.__name__}: {error}") from None
        stack.pop_all()
    return env
