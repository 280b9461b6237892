"""Seed derivation and parameter sampling. Separate from `parameters`, since environment workers may lack pydantic."""

from __future__ import annotations

from typing import Any
from zlib import crc32

import numpy as np


def derive_seed(*parts: object) -> int:
    """Return a seed in [0, 2**31) that depends only on `str` of `parts`, so it is the same in every process."""
    return crc32(" ".join(map(str, parts)).encode()) >> 1


def sample_parameters(values: dict[str, Any], *entropy: int) -> dict[str, float]:
    """Replace each sampler in `values` by a sample, which is deterministic given the seed material `entropy`."""
    return {
        name: value
        if isinstance(value, (int, float))
        else float(_sample_value(value, np.random.default_rng([index, value.seed or 0, *entropy])))
        for index, (name, value) in enumerate(values.items())
    }


def _sample_value(value: Any, rng: np.random.Generator) -> float:
    if value.sampler == "uniform":
        return rng.uniform(value.low, value.high)
    if value.sampler == "gaussian":
        return rng.normal(value.mean, value.deviation)
    lengths = np.array([high - low for low, high in value.intervals]) + 1e-30
    return rng.uniform(*value.intervals[rng.choice(len(lengths), p=lengths / lengths.sum())])
