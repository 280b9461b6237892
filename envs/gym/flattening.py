"""The key order of a `Dict` observation that a `FlattenObservation` wrapper concatenates."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

from unigym.envs.gym.spaces import check_keys, compute_permutation, describe_space, reorder_keys
from unigym.envs.gym.wrapper_chain import has_base_class, list_layers


class FlattenedKeys:
    """Permutes the output of the innermost `FlattenObservation` of `env`, if it has one, to a saved key order."""

    def __init__(self, env: Any) -> None:
        layers = (layer for layer in list_layers(env)[::-1] if has_base_class(type(layer), "FlattenObservation"))
        self.wrapper: Any = next(layers, None)
        # The wrapped space in the current key order, or None without a wrapper.
        self.description: Any = self.wrapper and describe_space(self.wrapper.env.observation_space)

    def match_order(self, saved: list[Any] | None) -> None:
        if not (self.wrapper and saved) or saved == self.description:
            return
        check_keys(self.description, saved, "observation space")
        self.restore_order()
        space, flatten = self.wrapper.env.observation_space, self.wrapper.observation
        library = "gymnasium" if has_base_class(type(space), "Space", ("gymnasium",)) else "gym"
        spaces = import_module(f"{library}.spaces")
        ordered = reorder_keys(space, saved)
        self.description = describe_space(ordered)
        if (permutation := compute_permutation(space, ordered, spaces.flatdim)) is not None:
            self.wrapper.observation = lambda observation: np.asarray(flatten(observation))[permutation]

    def restore_order(self) -> None:
        if self.wrapper:
            vars(self.wrapper).pop("observation", None)
