"""Splits a batch among data-parallel ranks, and merges their results."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from unigym.capture import Arrays
from unigym.capture.tracing import Tensors


class Shard(NamedTuple):
    """One rank's rows. `fraction` of the batch's rows are in it, which is also the weight of its gradient."""

    arrays: Arrays
    fraction: float


def split_batch(batch: Tensors, rank_count: int) -> list[Shard]:
    """Return consecutive shards of complete windows, whose counts differ by at most 1."""
    arrays, window_count = {name: tensor.cpu().numpy() for name, tensor in batch.items()}, len(batch["memory"])
    # An array has one row per window, one per decision, or `n_step` more than that in each window.
    strides = {name: len(array) // window_count for name, array in arrays.items()}
    return [
        Shard(
            {name: array[start * strides[name] : end * strides[name]] for name, array in arrays.items()},
            (end - start) / window_count,
        )
        for start, end in pairwise(window_count * rank // rank_count for rank in range(rank_count + 1))
    ]


def average_metrics(outputs: Tensors) -> Tensors:
    """Replace each output of an update by its mean, except the per-row `error`."""
    return {name: value if name == "error" else value.float().mean() for name, value in outputs.items()}


def merge_outputs(shards: Sequence[Shard], outputs: Sequence[Arrays]) -> Tensors:
    """Return the `average_metrics` of the complete batch from those of its shards."""
    merged = {}
    for name in outputs[0]:
        if name == "error":
            merged[name] = torch.from_numpy(np.concatenate([output[name] for output in outputs]))
        else:
            terms = [shard.fraction * float(output[name]) for shard, output in zip(shards, outputs)]
            merged[name] = torch.tensor(sum(terms))
    return merged
