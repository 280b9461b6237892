"""The vector form that a registered task provides as its `vector_entry_point`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from unigym.core.errors import UsageError
from unigym.envs.gym.adapters import AtariAdapter

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings

_CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"
_ATARI = "ale_py.vector_env:AtariVectorEnv"
_MIN_COPIES = {_CARTPOLE: 32, _ATARI: 2}  # from which the vector form is clearly faster
_SHARED_KWARGS = {_CARTPOLE: {"sutton_barto_reward"}, _ATARI: {"repeat_action_probability", "full_action_space"}}
_REGISTERED_KWARGS = {"game", "frameskip", "max_num_frames_per_episode", *_SHARED_KWARGS[_ATARI]}
# These reproduce `AtariPreprocessing`. Frames are stacked and rewards are clipped later, for learning only.
_ATARI_KWARGS = {"frameskip": 4, "noop_max": 30, "stack_num": 1, "use_fire_reset": False, "reward_clipping": False}


def _get_vector_entry_point(spec: Any) -> Any:
    """ale-py declares it only for the ids in `ALE/`."""
    return _ATARI if spec.entry_point == "ale_py.env:AtariEnv" else getattr(spec, "vector_entry_point", None)


def should_use_native(spec: Any, settings: GymSettings, kwargs: dict[str, Any], num_envs: int) -> bool:
    entry_point = _get_vector_entry_point(spec)
    if settings.native_vector is True and not entry_point:
        raise UsageError(f"gym.native_vector=true, but {spec.id} has no vector_entry_point.")
    if settings.native_vector is True or spec.entry_point is None:
        return True
    return (
        settings.native_vector == "auto"
        and num_envs >= _MIN_COPIES.get(entry_point, num_envs + 1)
        and kwargs.keys() <= _SHARED_KWARGS[entry_point]
        and settings.atari == (entry_point == _ATARI)
        and spec.kwargs.keys() <= _REGISTERED_KWARGS
        and not (settings.wrappers or getattr(spec, "additional_wrappers", None))
    )


def make_native(library: Any, spec: Any, settings: GymSettings, kwargs: dict[str, Any], num_envs: int) -> Any:
    kwargs = {"num_envs": num_envs, **kwargs}
    if _get_vector_entry_point(spec) != _ATARI:
        return library.make_vec(spec, vectorization_mode="vector_entry_point", **kwargs)
    from ale_py.vector_env import AtariVectorEnv

    # `make_vec` would pass all the arguments of the single environment, which this class does not take.
    keys = ("game", "max_num_frames_per_episode", *_SHARED_KWARGS[_ATARI])
    kwargs = {**{key: spec.kwargs[key] for key in keys if key in spec.kwargs}, **kwargs}
    if settings.atari:
        return AtariAdapter(AtariVectorEnv(**{**_ATARI_KWARGS, **kwargs}))
    return AtariVectorEnv(**{"reward_clipping": False, **kwargs})
