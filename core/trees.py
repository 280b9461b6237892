"""Nested dicts and sequences."""

from collections.abc import Callable
from typing import Any


def map_leaves(value: Any, leaf_types: type | tuple[type, ...], convert: Callable[[Any], Any]) -> Any:
    """Return a copy of nested dicts and sequences, with `convert` applied to the leaves of `leaf_types`."""
    if isinstance(value, dict):
        return {key: map_leaves(item, leaf_types, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(item, leaf_types, convert) for item in value]
    return convert(value) if isinstance(value, leaf_types) else value
