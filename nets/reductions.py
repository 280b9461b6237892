"""Statistics of a complete batch, in an update that sees one data-parallel shard. With one learner they are local."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_shard: ContextVar[tuple[Callable[[Tensor], Tensor], float] | None] = ContextVar("shard", default=None)


@contextmanager
def use_shard(all_reduce: Callable[[Tensor], Tensor], fraction: float) -> Iterator[None]:
    """In this context, batches are shards with `fraction` of the rows, and `all_reduce` sums a tensor over them."""
    token = _shard.set((all_reduce, fraction))
    try:
        yield
    finally:
        _shard.reset(token)


def average_over_shards(value: Tensor) -> Tensor:
    """Return the batch's mean, given this shard's mean `value`, which must not require a gradient."""
    if shard := _shard.get():
        all_reduce, fraction = shard
        return all_reduce(value * fraction)
    return value


def compute_total_weight(weight: Tensor) -> Tensor:
    """Return the divisor of a weighted mean: the batch's sum of `weight`, at least 1, times this shard's fraction."""
    if shard := _shard.get():
        all_reduce, fraction = shard
        return all_reduce(weight.sum()).clamp(min=1) * fraction
    return weight.sum().clamp(min=1)
