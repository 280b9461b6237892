"""Conversion of normalized continuous actions and discrete branch indices to elements of a Gymnasium space."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from unigym.core.errors import UnigymError, UsageError
from unigym.core.types import Actions
from unigym.envs.gym import spaces
from unigym.envs.gym.spaces import compute_permutation, get_space_kind, get_space_start, iterate_leaves, reorder_keys

if TYPE_CHECKING:
    DecodeFunction = Callable[[Actions], Any]
_INFINITY_THRESHOLD = 1e30  # many environments declare the largest float instead of infinity


def _is_ternary(mask: Any, size: int) -> bool:
    """Gymnasium's `MultiBinary` mask has one integer per bit: 0 or 1 forces that value, 2 allows both."""
    values = np.asarray(mask)
    return values.size == size and values.dtype != bool and bool(((values >= 0) & (values <= 2)).all())


def _expand_ternary(values: np.ndarray) -> np.ndarray:
    return np.stack([values != 1, values != 0], 1).ravel()


def _get_mask_size(space: Any) -> int:
    return ActionDecoder(space, 1).mask_size


def _append_flat_masks(mask: Any, space: Any, parts: list[np.ndarray]) -> None:
    """Flatten a nested mask, as `space.sample` accepts it. A missing or None entry allows every action."""
    kind = get_space_kind(space)
    if mask is None:
        parts.append(np.ones(_get_mask_size(space), bool))
    elif kind == "MultiBinary" and _is_ternary(mask, int(np.prod(space.shape))):
        parts.append(_expand_ternary(np.ravel(mask)))
    elif isinstance(mask, np.ndarray):
        parts.append(mask.ravel())
    elif isinstance(mask, dict) and kind == "Dict":
        for key, subspace in space.spaces.items():
            _append_flat_masks(mask.get(key), subspace, parts)
    elif isinstance(mask, (tuple, list)) and np.iterable(next((part for part in mask if part is not None), None)):
        subspaces = space.spaces if kind == "Tuple" and len(space.spaces) == len(mask) else [None] * len(mask)
        for submask, subspace in zip(mask, subspaces):
            _append_flat_masks(submask, subspace, parts)
    else:
        parts.append(np.ravel(mask))


def _build_splitter(space: Any) -> Callable[[Any], Sequence[Any]]:
    """Return a function that splits a batch of actions into elements of `space`."""
    kind = get_space_kind(space)
    if kind == "Tuple":
        splitters = list(map(_build_splitter, space.spaces))
        return lambda batch: list(zip(*(split(part) for split, part in zip(splitters, batch))))
    if kind == "Dict":
        split_values = _build_splitter(spaces.Tuple(list(space.spaces.values())))
        return lambda batch: [dict(zip(batch, row)) for row in split_values(batch.values())]
    if kind == "Discrete":
        return lambda batch: batch.tolist()
    return lambda batch: [batch[row, ...] for row in range(len(batch))]


class ActionDecoder:
    """Maps the columns of `Actions` to an action space.

    Args:
        space: The action space. Flat masks follow its key order.
        unbounded_limit: The magnitude that replaces an infinite bound.
        key_order: A `describe_space` result whose key order the columns follow.

    Attributes:
        decode_batch: Converts `Actions` to the layout of a vector environment: one array per leaf of `space`.
        bounds: The values that -1 and 1 map to, per continuous action.
        branches: The size of each discrete branch.
    """

    def __init__(self, space: Any, unbounded_limit: float, key_order: list[Any] | None = None) -> None:
        self.original_space, self.space, self.unbounded_limit = space, reorder_keys(space, key_order), unbounded_limit
        self.bounds: list[tuple[float, float]] = []
        self.branches: list[int] = []
        self.decode_batch, self._split_rows = self._build_decoder(self.space), _build_splitter(self.space)
        self.mask_size = sum(self.branches)
        self.action_names = self._list_action_names()
        self._mask_permutation = compute_permutation(space, self.space, _get_mask_size) if key_order else None

    def decode(self, actions: Actions) -> Sequence[Any]:
        """Return one element of `space` per row."""
        return self._split_rows(self.decode_batch(actions))

    def flatten_mask(self, mask: Any) -> np.ndarray:
        """Return a flat or nested `mask` with shape (mask_size,), nonzero where an action is allowed."""
        if isinstance(mask, np.ndarray):
            flat_mask = mask.ravel()
        else:
            parts: list[np.ndarray] = []
            _append_flat_masks(mask, self.original_space, parts)
            flat_mask = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if len(flat_mask) != self.mask_size:
            flat_mask = self._expand_bits(flat_mask)
        return self.permute_mask(flat_mask)

    def permute_mask(self, masks: np.ndarray) -> np.ndarray:
        """Reorder the last axis from the environment's key order to that of the columns."""
        return masks if self._mask_permutation is None else masks[..., self._mask_permutation]

    def _expand_bits(self, flat_mask: np.ndarray) -> np.ndarray:
        """Convert a flat mask in which each `MultiBinary` subspace has Gymnasium's 0/1/2 form."""
        parts, offset = [], 0
        for _, leaf in iterate_leaves(self.original_space):
            is_binary = get_space_kind(leaf) == "MultiBinary"
            size = int(np.prod(leaf.shape)) if is_binary else _get_mask_size(leaf)
            part, offset = flat_mask[offset : offset + size], offset + size
            parts.append(_expand_ternary(part) if is_binary and _is_ternary(part, size) else part)
        if offset != len(flat_mask) or sum(map(len, parts)) != self.mask_size:
            raise UnigymError(
                f"The action mask has {len(flat_mask)} entries, but there are {self.mask_size} discrete actions."
            )
        return np.concatenate(parts)

    def _list_action_names(self) -> tuple[str, ...]:
        leaves = sorted(iterate_leaves(self.space), key=lambda pair: get_space_kind(pair[1]) != "Box")
        if not any(isinstance(key, str) for path, _ in leaves for key in path):
            return ()
        sizes = {".".join(map(str, path)): int(np.prod(leaf.shape)) for path, leaf in leaves}
        return tuple(f"{name}[{index}]" for name, size in sizes.items() for index in range(size))

    def _build_decoder(self, space: Any) -> DecodeFunction:
        kind = get_space_kind(space)
        if kind == "Box":
            return self._build_box_decoder(space)
        if kind == "Discrete":
            column, start = len(self.branches), int(get_space_start(space))
            self.branches.append(int(space.n))
            return lambda actions: actions.discrete[:, column] + start
        if kind == "MultiDiscrete":
            return self._build_multi_discrete_decoder(space, space.nvec, get_space_start(space))
        if kind == "MultiBinary":
            return self._build_multi_discrete_decoder(space, np.full(space.shape, 2), 0)
        if kind == "Tuple":
            decoders = list(map(self._build_decoder, space.spaces))
            return lambda actions: tuple(decode(actions) for decode in decoders)
        if kind == "Dict":
            keys, decoders = list(space.spaces), list(map(self._build_decoder, space.spaces.values()))
            return lambda actions: {key: decode(actions) for key, decode in zip(keys, decoders)}
        raise UsageError(
            f"{kind} action spaces are not supported. "
            "Wrap the environment to accept Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict."
        )

    def _build_multi_discrete_decoder(self, space: Any, sizes: np.ndarray, starts: Any) -> DecodeFunction:
        columns = slice(len(self.branches), len(self.branches) + sizes.size)
        self.branches += sizes.ravel().tolist()
        return lambda actions: (actions.discrete[:, columns].reshape(-1, *space.shape) + starts).astype(space.dtype)

    def _build_box_decoder(self, space: Any) -> DecodeFunction:
        low, high = space.low.astype(np.float64), space.high.astype(np.float64)
        low = np.where(low < -_INFINITY_THRESHOLD, np.minimum(high, 0) - self.unbounded_limit, low)
        high = np.where(high > _INFINITY_THRESHOLD, np.maximum(low, 0) + self.unbounded_limit, high)
        columns = slice(len(self.bounds), len(self.bounds) + low.size)
        self.bounds += zip(low.ravel().tolist(), high.ravel().tolist())
        offset, scale, is_integer = (high + low) / 2, (high - low) / 2, space.dtype.kind != "f"

        def decode(actions: Actions) -> np.ndarray:
            values = actions.continuous[:, columns].reshape(-1, *space.shape) * scale + offset
            return np.minimum(np.maximum(values.round() if is_integer else values, low), high).astype(space.dtype)

        return decode
