"""Batches of a vector environment: nested dicts and tuples whose leaves have one row per sub-environment."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply `function` to the corresponding leaves of trees that have the same structure."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, item, *(other[key] for other in others)) for key, item in tree.items()}
    if isinstance(tree, tuple):
        return tuple(map_leaves(function, *items) for items in zip(tree, *others))
    return function(tree, *others)


def select_rows(tree: Any, rows: Any) -> Any:
    return map_leaves(lambda leaf: leaf[rows], tree)


def stack_rows(rows: Any) -> Any:
    """Return the batch that holds the elements `rows`."""
    return map_leaves(lambda *leaves: np.stack([to_numpy(leaf) for leaf in leaves]), *rows)


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_numpy(value: Any) -> np.ndarray:
    """The result may share the memory of `value`."""
    if not is_tensor(value):
        return np.asarray(value)
    value = value.detach().cpu()
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()


def find_device(tree: Any) -> Any:
    """Return the device of the first tensor in `tree`, or None."""
    leaves: list[Any] = []
    map_leaves(leaves.append, tree)
    return next((leaf.device for leaf in leaves if is_tensor(leaf)), None)


def move_to_device(tree: Any, device: Any) -> Any:
    """Convert arrays to tensors, unless `device` is None."""
    return tree if device is None else map_leaves(lambda leaf: sys.modules["torch"].tensor(leaf, device=device), tree)
