"""Inspection of the spaces of any Gymnasium or gym version, and their serialization without pickle."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from unigym.core.errors import UsageError

_SPACE_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict")


def get_space_kind(space: Any) -> str:
    """Return the name of the standard space class that `space` derives from, or else of its own class."""
    for base in type(space).__mro__:
        if base.__name__ in _SPACE_KINDS:
            return base.__name__
    return type(space).__name__


def get_space_start(space: Any) -> np.ndarray:
    """Return the minimum of each element of a discrete space, with shape `space.shape`."""
    return np.broadcast_to(getattr(space, "start", 0), space.shape)


def describe_space(space: Any) -> list[Any]:
    """Return `[kind, *parameters]` as plain values."""
    kind = get_space_kind(space)
    if kind == "Dict":
        return [kind, [[key, describe_space(subspace)] for key, subspace in space.spaces.items()]]
    if kind == "Tuple":
        return [kind, [describe_space(subspace) for subspace in space.spaces]]
    if kind == "Box":
        # A uniform bound, such as an image's, is stored as a scalar.
        low, high = (
            bound.item(0) if bound.size and bound.min() == bound.max() else bound.tolist()
            for bound in (space.low, space.high)
        )
        return [kind, low, high, [int(size) for size in space.shape], str(space.dtype)]
    if kind == "Discrete":
        return [kind, int(space.n), int(get_space_start(space))]
    if kind == "MultiDiscrete":
        return [kind, space.nvec.tolist(), get_space_start(space).tolist(), str(space.dtype)]
    return [kind, np.asarray(space.n).tolist()] if kind == "MultiBinary" else [kind]


def iterate_leaves(space: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the key path and the space of each leaf of nested `Dict` and `Tuple` spaces."""
    if get_space_kind(space) not in ("Dict", "Tuple"):
        yield path, space
        return
    for key, subspace in space.spaces.items() if get_space_kind(space) == "Dict" else enumerate(space.spaces):
        yield from iterate_leaves(subspace, (*path, key))


class Dict:
    """A reordered `Dict` space. `get_space_kind` matches its class name, so Gymnasium is not required."""

    def __init__(self, spaces: dict[Any, Any]) -> None:
        self.spaces = spaces


class Tuple:
    """A `Tuple` space with reordered subspaces."""

    def __init__(self, spaces: list[Any]) -> None:
        self.spaces = spaces


def reorder_keys(space: Any, description: list[Any] | None) -> Any:
    """Return `space` with the keys of each nested `Dict` in the order of `description`. Unknown keys come last."""
    if not description or description[0] != get_space_kind(space):
        return space
    if get_space_kind(space) == "Dict":
        subspaces = {str(key): subspace for key, subspace in description[1]}
        indices = {key: index for index, key in enumerate(subspaces)}
        keys = sorted(space.spaces, key=lambda key: indices.get(str(key), len(indices)))
        return Dict({key: reorder_keys(space.spaces[key], subspaces.get(str(key))) for key in keys})
    if get_space_kind(space) == "Tuple" and len(space.spaces) == len(description[1]):
        return Tuple(list(map(reorder_keys, space.spaces, description[1])))
    return space


def compute_permutation(space: Any, ordered: Any, get_size: Callable[[Any], int]) -> np.ndarray | None:
    """Return the indices that reorder a vector with `get_size(leaf)` entries for each leaf of `space` as in `ordered`.

    The result is None if the orders agree.
    """
    sizes = {path: get_size(leaf) for path, leaf in iterate_leaves(space)}
    paths = [path for path, _ in iterate_leaves(ordered)]
    indices = dict(zip(sizes, np.split(np.arange(sum(sizes.values())), np.cumsum(list(sizes.values())))))
    return None if paths == list(sizes) else np.concatenate([indices[path] for path in paths])


def check_keys(actual: list[Any], saved: list[Any], name: str, ignored: tuple[str, ...] = ()) -> None:
    """Reject descriptions of the space `name` in which corresponding `Dict`s differ by keys that are not `ignored`."""
    if actual[0] == saved[0] == "Dict":
        subspaces, saved_subspaces = (
            {str(key): subspace for key, subspace in space[1] if key not in ignored} for space in (actual, saved)
        )
        if subspaces.keys() != saved_subspaces.keys():
            raise UsageError(
                f"The environment's {name} has the keys {sorted(subspaces)}, "
                f"but the model expects {sorted(saved_subspaces)}."
            )
        for key, subspace in subspaces.items():
            check_keys(subspace, saved_subspaces[key], f"{name}[{key!r}]")
    elif actual[0] == saved[0] == "Tuple":
        for index, (subspace, saved_subspace) in enumerate(zip(actual[1], saved[1])):
            check_keys(subspace, saved_subspace, f"{name}[{index}]")


def rebuild_space(description: list[Any]) -> Any:
    """Invert `describe_space`. Requires Gymnasium."""
    from gymnasium import spaces

    kind, *values = description
    if kind == "Dict":
        return spaces.Dict([(key, rebuild_space(subspace)) for key, subspace in values[0]])
    if kind == "Tuple":
        return spaces.Tuple(map(rebuild_space, values[0]))
    if kind == "Box":
        low, high, shape, dtype = values
        return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)
    if kind == "Discrete":
        return spaces.Discrete(values[0], start=values[1])
    if kind == "MultiDiscrete":
        return spaces.MultiDiscrete(values[0], values[2], start=values[1])
    return spaces.MultiBinary(values[0]) if kind == "MultiBinary" else spaces.Space()
