"""Conversion between sensor and action arrays and Minari's layout: a tree with one array over time per leaf space."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from unigym.core.types import Actions
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.batches import select_rows
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.gym.spaces import describe_space, iterate_leaves, reorder_keys


def _get_leaf(tree: Any, path: tuple[Any, ...]) -> Any:
    return _get_leaf(tree[path[0]], path[1:]) if path else tree


def _build_tree(space: spaces.Space, leaves: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _build_tree(subspace, leaves) for key, subspace in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_build_tree(subspace, leaves) for subspace in space.spaces)
    return next(leaves)


def encode_observations(encoder: ObservationEncoder, tree: Any, length: int) -> list[np.ndarray]:
    """Return one array (length, *sensor.shape) per sensor."""
    arrays = []
    for path, sensor, convert in encoder.fields:
        values = _get_leaf(tree, path)
        if convert:
            values = [convert(select_rows(values, step)) for step in range(length)]
        arrays.append(np.asarray(values, sensor.dtype))
        if arrays[-1].shape[1:] != sensor.shape:
            raise ValueError(f"the observation {sensor.name!r} does not match the observation space")
    return arrays


def decode_observations(encoder: ObservationEncoder, obs: tuple[np.ndarray, ...], mask: np.ndarray) -> Any:
    """Invert `encode_observations`. `mask` fills the leaves that no sensor reads."""
    fields = {path: (convert, array) for (path, _, convert), array in zip(encoder.fields, obs)}
    # A nested mask is flattened in the key order of the action space.
    key_order = ["Dict", [[encoder.mask_key, describe_space(encoder.action_decoder.space)]]]
    ordered_leaves = iterate_leaves(reorder_keys(encoder.space, key_order))
    mask_sizes = {path: spaces.flatdim(leaf) for path, leaf in ordered_leaves if path not in fields}
    submasks = dict(zip(mask_sizes, np.split(mask, np.cumsum(list(mask_sizes.values()))[:-1], 1)))

    def decode_leaf(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        convert, array = fields.get(path) or (None, submasks[path])
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            return np.array([spaces.unflatten(leaf, one_hot) for one_hot in array])
        flat = array.reshape(len(array), -1)
        if convert and array.ndim == 4:  # converting an image of 1-based indices reveals the permutation and the scale
            indices = convert(1.0 + np.arange(flat.shape[1]).reshape(leaf.shape)).ravel()
            flat = flat[:, indices.argsort()] if indices.min() == 1 else flat[:, indices.argsort()] / indices.min()
        needs_rounding = flat.dtype.kind == "f" and leaf.dtype.kind != "f"
        return (flat.round() if needs_rounding else flat).reshape(-1, *leaf.shape).astype(leaf.dtype)

    return _build_tree(encoder.space, (decode_leaf(*pair) for pair in iterate_leaves(encoder.space)))


def encode_actions(decoder: ActionDecoder, tree: Any, length: int) -> Actions:
    """Invert `decode_actions`. Out-of-bounds continuous actions are not clipped to [-1, 1]."""
    continuous, discrete = [np.empty((length, 0))], [np.empty((length, 0), np.int64)]
    for path, leaf in iterate_leaves(decoder.space):
        values = np.reshape(_get_leaf(tree, path), (length, int(np.prod(leaf.shape or ()))))
        if isinstance(leaf, spaces.Box):
            continuous.append(values)
        else:
            discrete.append(values.astype(np.int64) - np.ravel(getattr(leaf, "start", 0)))
    low, high = np.reshape(decoder.bounds, (-1, 2)).T
    normalized = (2 * np.hstack(continuous) - low - high) / np.where(high > low, high - low, np.inf)
    return Actions(normalized.astype(np.float32), np.hstack(discrete))


def decode_actions(decoder: ActionDecoder, actions: Actions) -> Any:
    batch, leaves = decoder.decode_batch(actions), iterate_leaves(decoder.space)
    arrays = (_get_leaf(batch, path).astype(leaf.dtype) for path, leaf in leaves)
    return _build_tree(decoder.space, arrays)


def extract_masks(encoder: ObservationEncoder, tree: Any, infos: Any, length: int) -> np.ndarray:
    """Return the masks (length, mask_size) from the observations in `tree` or from `infos`."""
    decoder = encoder.action_decoder
    masks = tree[encoder.mask_key] if encoder.has_mask else (infos or {}).get(encoder.mask_key)
    if masks is None or not decoder.branches:
        return np.ones((length, decoder.mask_size), bool)
    if isinstance(masks, dict | tuple) or (len(masks) == length and np.size(masks[0]) < decoder.mask_size):
        masks = [decoder.flatten_mask(select_rows(masks, step)) for step in range(length)]
    flat_masks = np.reshape(masks, (len(masks), -1)).astype(bool)
    if flat_masks.shape != (length, decoder.mask_size):
        raise ValueError(f"the action masks have shape {flat_masks.shape}, expected {(length, decoder.mask_size)}")
    return flat_masks
