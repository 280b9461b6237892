"""Seeding the global random number generators of a worker process, which an environment may use."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

_pending_torch_seed: list[int] = []  # until the environment imports PyTorch. Always empty in the trainer's process


def seed_process(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    _pending_torch_seed[:] = [seed]
    seed_imported_torch()


def seed_imported_torch() -> None:
    """Apply the seed of `seed_process` to PyTorch, once, if it has been imported."""
    if _pending_torch_seed and "torch" in sys.modules:
        sys.modules["torch"].manual_seed(_pending_torch_seed.pop())


def build_seeded(build: Callable[[], Any], seed: int) -> Any:
    """Return `build()`, called with the global generators seeded."""
    seed_process(seed)
    target = build()
    seed_imported_torch()
    return target
