"""Sampling rows from a storage, and gathering them into the named arrays of a `Batch`."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from unigym.buffers.returns import compute_n_step_returns
from unigym.buffers.storage import LinkedStorage
from unigym.core.arrays import (
    Array,
    cast_array,
    convert_like,
    create_range,
    get_namespace,
    sample_integers,
    select_valid,
    take_rows,
)

Arrays = dict[str, Array]  # NumPy arrays, or from a `TensorStorage` tensors


def follow_links(storage: LinkedStorage, starts: Array, length: int) -> Array:
    """Return each of `starts` and its successors, of shape (len(starts), length), padded with -1."""
    steps = [starts]
    for _ in range(length - 1):
        steps.append(storage.next_indices[steps[-1]])
    return get_namespace(starts).stack(steps, 1)


def get_predecessors(storage: LinkedStorage, indices: np.ndarray, max_count: int) -> np.ndarray:
    """Return each row's predecessors, of shape (rows, at most max_count), with -1 for missing or overwritten ones."""
    steps = [indices]
    for _ in range(min(max_count, storage.age[indices].max())):
        steps.append(storage.previous_indices[steps[-1]])
    path = np.stack(steps, 1)
    return np.where(np.logical_and.accumulate(storage.next_indices[path[:, 1:]] == path[:, :-1], 1), path[:, 1:], -1)


def is_valid_start(storage: LinkedStorage, indices: Array, window: int) -> Array:
    """Return whether a window may start at each row. Windows do not overlap, so all rows are sampled equally often."""
    is_complete = storage.is_complete(indices)
    return is_complete & (storage.age[indices] % window == 0) if window > 1 else is_complete


def sample_indices(storage: LinkedStorage, count: int, window: int, rng: np.random.Generator) -> Array:
    """Return the first rows of `count` uniformly sampled windows, or none if rejection sampling finds no valid one."""
    if not len(storage):
        return np.empty(0, np.int64)
    starts = sample_integers(len(storage), (count + count // 2) * window + 32, rng, storage.age)
    is_valid = is_valid_start(storage, starts, window)
    if isinstance(starts, np.ndarray) and np.count_nonzero(is_valid) < count:  # most rows are pending or end an episode
        starts = sample_integers(len(storage), 8 * count * window, rng, storage.age)
        is_valid = is_valid_start(storage, starts, window)
    return select_valid(starts, is_valid, count)


def make_observation_sampler(storage: LinkedStorage, indices: Array) -> Callable[[int, int], Tensor]:
    """Return the argument of `Encoder.update_normalizers`, which subsamples one sensor's observations evenly."""
    return lambda sensor_index, max_count: torch.as_tensor(
        storage.get_observations(sensor_index, indices[:: len(indices) // max_count + 1])
    )


def gather_observations(storage: LinkedStorage, indices: Array, prefix: str = "") -> Arrays:
    return {f"{prefix}obs{sensor}": storage.get_observations(sensor, indices) for sensor in range(len(storage.obs))}


def gather_decisions(storage: LinkedStorage, starts: Array, window: int) -> tuple[Array, Arrays]:
    """Return the `len(starts) * window` row indices of the windows at `starts`, and their observations and actions.

    `memory` has one row per window, and `weight` is 0 for padding.
    """
    indices = follow_links(storage, starts, window).ravel() if window > 1 else starts
    arrays = {
        "mask": take_rows(storage.mask, indices),
        "continuous": take_rows(storage.continuous, indices),
        "discrete": take_rows(storage.discrete, indices),
        "memory": take_rows(storage.memory, starts),
        "weight": cast_array(storage.next_indices[indices] >= 0, "float32"),
    }
    return indices, arrays | gather_observations(storage, indices)


def gather_transitions(storage: LinkedStorage, starts: Array, window: int, n_step: int, gamma: float) -> Arrays:
    """Return the arrays of `gather_decisions`, with n-step rewards, discounts and bootstrap observations."""
    indices, arrays = gather_decisions(storage, starts, window)
    arrays["reward"], bootstrap_indices, arrays["discount"] = compute_n_step_returns(storage, indices, n_step, gamma)
    arrays["next_mask"] = take_rows(storage.mask, bootstrap_indices)
    if not storage.memory_size:
        return arrays | gather_observations(storage, bootstrap_indices, "next_")
    # The bootstrap rows' recurrent state is unrolled from the same start, so their windows are `n_step` longer.
    extended = follow_links(storage, starts, window + n_step)
    last_indices = (extended >= 0).sum(1)[:, None] - 1
    arrays["next_output_indices"] = get_namespace(starts).minimum(create_range(window, starts) + n_step, last_indices)
    return arrays | gather_observations(storage, extended.ravel(), "next_")


def gather_single_steps(storage: LinkedStorage, indices: Array, *, is_demonstration: bool) -> Arrays:
    """Return one-step transitions for reward modules: without memory or rewards, and with clipped actions."""
    next_indices = storage.next_indices[indices]
    arrays = {
        "mask": take_rows(storage.mask, indices),
        "discrete": take_rows(storage.discrete, indices),
        "continuous": take_rows(storage.continuous, indices).clip(-1, 1),
        "terminal": storage.terminal[next_indices].astype(np.float32),
        "is_demonstration": np.full(len(indices), is_demonstration, np.float32),
        "memory": np.empty((len(indices), 0), np.float32),
    }
    return arrays | gather_observations(storage, indices) | gather_observations(storage, next_indices, "next_")


def concatenate_batches(parts: list[Arrays], axis: int = 0) -> Arrays:
    """The result is on the device of the first part."""
    if len(parts) == 1:
        return parts[0]
    return {
        name: get_namespace(first).concatenate([convert_like(part[name], first) for part in parts], axis=axis)
        for name, first in parts[0].items()
    }


def split_into_batches(arrays: Arrays, batch_count: int) -> Arrays:
    """Reshape each array from (rows, ...) to (batch_count, rows // batch_count, ...)."""
    return {
        name: array.reshape(batch_count, len(array) // batch_count, *array.shape[1:]) for name, array in arrays.items()
    }


def iterate_batches(stacked: Arrays) -> Iterator[Arrays]:
    return (dict(zip(stacked, batch)) for batch in zip(*stacked.values()))
