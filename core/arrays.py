"""Operations that take NumPy arrays or device tensors, so that buffers and learners are written once for both.

None reads a tensor's values, which would wait for its device, except `read_tensors` and `find_true` without a count.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # np.ndarray or Tensor


def get_namespace(array: Array) -> Any:
    """Return `torch` or `numpy`, for the functions that have the same name and meaning in both."""
    return torch if isinstance(array, Tensor) else np


def may_be_true(condition: Any) -> bool:
    """Guard work that has no effect unless `condition` holds. For a tensor it always runs."""
    return isinstance(condition, Tensor) or bool(condition)


def may_be_false(condition: Any) -> bool:
    return isinstance(condition, Tensor) or not condition


def create_range(count: int, like: Array) -> Array:
    return get_namespace(like).arange(count, device=like.device)


def convert_like(array: Array, like: Array) -> Array:
    """Return `array` as the same kind as `like`, on its device."""
    if isinstance(like, Tensor):
        return torch.as_tensor(array, device=like.device)
    return to_numpy(array)


def to_numpy(array: Array) -> np.ndarray:
    return array.cpu().numpy() if isinstance(array, Tensor) else array


def cast_array(array: Array, dtype: str) -> Array:
    return array.to(getattr(torch, dtype)) if isinstance(array, Tensor) else array.astype(dtype)


def take_rows(array: Array, indices: Array) -> Array:
    return array.take(indices, 0) if isinstance(array, np.ndarray) else array[indices]


def align_rows(column: Array, like: Array) -> Array:
    """Add axes to `column`, (rows,), so that it broadcasts against `like`, (rows, ...)."""
    return column if like.ndim == 1 else column[:, None]


def find_true(mask: Array, count: int | None = None) -> Array:
    """Return the indices of the true elements of a vector. `count` is their number, if it is known."""
    if not isinstance(mask, Tensor):
        return np.flatnonzero(mask)
    return (mask.nonzero() if count is None else mask.nonzero_static(size=count))[:, 0]


def resize_vector(values: Array, count: int) -> Array:
    """Truncate or repeat `values` to `count` elements."""
    return values[:count] if len(values) >= count else values[create_range(count, values) % len(values)]


def select_valid(values: Array, is_valid: Array, count: int) -> Array:
    """Return `count` valid `values`, repeated if needed. Without any, an array gives none, a tensor invalid ones."""
    if isinstance(values, Tensor):
        valid_first = (~is_valid).byte().argsort(stable=True)
        return values[valid_first[create_range(count, values) % is_valid.sum().clamp(min=1)]]
    values = values[is_valid]
    return resize_vector(values, count) if len(values) else values


def sample_integers(high: int, count: int, rng: np.random.Generator, like: Array) -> Array:
    """Tensors use PyTorch's generator on their device, instead of `rng`."""
    if isinstance(like, Tensor):
        return torch.randint(high, (count,), device=like.device)
    return rng.integers(high, size=count)


def shuffle_vector(values: Array, rng: np.random.Generator) -> Array:
    if isinstance(values, Tensor):
        return values[torch.randperm(len(values), device=values.device)]
    return rng.permutation(values)


def read_tensors(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    """Copy tensors of one device to the host in a single transfer."""
    # The widest elements come first, which keeps every array aligned.
    ordered = dict(sorted(tensors.items(), key=lambda item: -item[1].element_size()))
    parts = [tensor.contiguous().view(-1).view(torch.uint8) for tensor in ordered.values() if tensor.numel()]
    data = torch.cat(parts).cpu().split([tensor.nbytes for tensor in ordered.values()])
    return {
        name: part.numpy().view(str(tensor.dtype).removeprefix("torch.")).reshape(tensor.shape)
        for (name, tensor), part in zip(ordered.items(), data)
    }
