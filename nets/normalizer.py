"""Standardization by a running mean and standard deviation."""

from typing import Any

import torch
from torch import Tensor, nn

from unigym.core.arrays import Array, get_namespace


def _create_statistics(*shape: int) -> Tensor:
    """MPS has no float64, so there they are on the CPU."""
    return torch.zeros(shape, dtype=torch.float64, device="cpu" if torch.get_default_device().type == "mps" else None)


def _view_as_array(x: Tensor) -> Array:
    """On the CPU, NumPy is several times faster than PyTorch for these small operations."""
    return x.numpy() if x.is_cpu else x


class Normalizer(nn.Module):
    """Keeps statistics over all axes before `shape`. Only `update` changes them, so inference does not."""

    mean: Tensor
    scale: Tensor
    moments: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("scale", torch.ones(shape))
        self.register_buffer("moments", _create_statistics(3, *shape))  # count, mean and variance

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean).mul_(self.scale)

    def denormalize(self, x: Tensor) -> Tensor:
        return x / self.scale + self.mean

    def update(self, x: Tensor) -> None:
        """Merge the moments of `x` into the running moments."""
        values = _view_as_array(x.to(self.moments.device).double()).reshape(-1, *self.mean.shape)
        xp, moments = get_namespace(values), _view_as_array(self.moments)
        count, mean, variance = moments
        fraction = len(values) / (count + len(values))
        delta = values.mean(0) - mean
        variance = (1 - fraction) * variance + fraction * (
            xp.var(values, axis=0, correction=0) + (1 - fraction) * delta**2
        )
        moments[:] = xp.stack([count + len(values), mean + fraction * delta, variance])
        std = xp.sqrt(variance)
        # A feature that is constant up to rounding error has the scale 1.
        scale = 1 / xp.where(std > 1e-8 + 1e-6 * abs(moments[1]), std, 1)
        self.mean.copy_(self.moments[1])
        self.scale.copy_(torch.as_tensor(scale))

    def __deepcopy__(self, memo: Any) -> "Normalizer":
        return self  # target networks share the statistics of their online network


class SparseInputNormalizer(Normalizer):
    """Also multiplies each feature by the fraction of pairs of rows in which it differs, which is 1 if it is dense.

    Standardization alone gives a contact force that is almost always zero as much variance as a joint angle. That
    matters only if such features are many, so the effect rises from none at half the dense features' count to full at
    their count.
    """

    change_counts: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(shape)
        self.register_buffer("change_counts", _create_statistics(*shape))

    def update(self, x: Tensor) -> None:
        super().update(x)
        values = _view_as_array(x.to(self.moments.device))
        self.change_counts += torch.as_tensor(
            (values != get_namespace(values).roll(values, len(values) // 2, 0)).sum(0)
        )
        fractions = (self.change_counts + 1) / (self.moments[0] + 1)
        is_dense = fractions > 0.9
        sparse_ratio = ((self.change_counts > 0) & ~is_dense).sum() / is_dense.sum().clamp(min=1)
        self.scale.mul_((fractions ** (2 * sparse_ratio - 1).clamp(0, 1)).to(self.scale))
