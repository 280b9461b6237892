"""Finds the user code in a network, which determines whether the network may be captured.

A replay runs no Python, so it would freeze a counter, a rebound tensor, a NumPy sample or a branch. No check finds all
such state. User code therefore runs eagerly, unless its author sets `capturable = True` on the class or function.
"""

from collections.abc import Iterable
from typing import Any

from torch import nn

from unigym.core.registry import is_defined_in
from unigym.nets.encoder import Encoder
from unigym.nets.images import image_encoders


def find_uncapturable_code(networks: Iterable[nn.Module], *classes: type) -> set[str]:
    """Return the names of the user's classes and image encoders in `networks` and `classes` that have not opted in.

    `capturable` is not inherited, because a subclass adds code that the base class's opt-in does not cover.
    """
    modules = [module for network in networks for module in network.modules()]
    definitions: list[Any] = [*classes, *map(type, modules)]
    definitions += [image_encoders[m.image_encoder] for m in modules if isinstance(m, Encoder) and m.image_encoder]
    return {
        getattr(definition, "__name__", type(definition).__name__)
        for definition in definitions
        if not (is_defined_in(definition, "unigym", "torch") or getattr(definition, "__dict__", {}).get("capturable"))
    }
