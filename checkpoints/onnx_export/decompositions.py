"""Decompositions of the ATen operators that opset 9 or a Unity inference engine lacks."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from unigym.capture.decompositions import DECOMPOSITIONS as CAPTURE_DECOMPOSITIONS
from unigym.capture.tracing import UnsupportedOperationError


def _apply_affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, trailing_axis_count: int = 0) -> Tensor:
    index = (..., *[None] * trailing_axis_count)
    x = x if weight is None else x * weight[index]
    return x if bias is None else x + bias[index]


def _apply_layer_norm(
    x: Tensor, shape: list[int], weight: Any = None, bias: Any = None, epsilon: float = 1e-5, *_: Any
) -> Tensor:
    axes = list(range(-len(shape), 0))
    centered = x - x.mean(axes, True)
    return _apply_affine(centered / (centered.square().mean(axes, True) + epsilon).sqrt(), weight, bias)


def _apply_group_norm(
    x: Tensor, group_count: int, weight: Any = None, bias: Any = None, epsilon: float = 1e-5, *_: Any
) -> Tensor:
    groups = x.reshape(len(x), group_count, -1)
    normalized = functional.layer_norm(groups, groups.shape[2:], eps=epsilon).reshape(x.shape)
    return _apply_affine(normalized, weight, bias, x.dim() - 2)


def _apply_instance_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, use_input: bool, _: float, epsilon: float, *__: Any
) -> Tensor:
    if use_input:
        return _apply_group_norm(x, x.shape[1], weight, bias, epsilon)
    return functional.batch_norm(x, mean, variance, weight, bias, eps=epsilon)


def _compute_variance(
    x: Tensor, axes: Any = None, unbiased: bool = True, keepdim: bool = False, *, correction: Any = None
) -> Tensor:
    total = (x - x.mean(axes, True)).square().sum(axes, keepdim)
    return total / (x.numel() // total.numel() - (unbiased if correction is None else correction))


def _compute_norm(x: Tensor, order: float = 2, axes: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    if not 0 < order < math.inf:
        raise UnsupportedOperationError(f"a norm of order {order}")
    return x.abs().pow(order).sum(axes, keepdim).pow(1 / order)


def _compute_maximum(x: Tensor, other: Any = None, keepdim: bool = False) -> Any:
    if isinstance(other, int):
        return x.amax(other, keepdim), x.argmax(other, keepdim)
    return x.amax() if other is None else x.maximum(other)


def _compute_minimum(x: Tensor, other: Any = None, keepdim: bool = False) -> Any:
    if isinstance(other, int):
        return x.amin(other, keepdim), (-x).argmax(other, keepdim)
    return x.amin() if other is None else x.minimum(other)


def _apply_elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return (x.relu() + ((x.clamp(max=0) * input_scale).exp() - 1) * alpha) * scale


def _apply_gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).tanh() + 1) * 0.5
    return x * ((x / math.sqrt(2)).erf() + 1) * 0.5


def _apply_adaptive_average_pool(x: Tensor, sizes: list[int]) -> Tensor:
    if not any(length % size for length, size in zip(x.shape[-2:], sizes)):
        return functional.avg_pool2d(x, [length // size for length, size in zip(x.shape[-2:], sizes)])
    for size in reversed(sizes):  # windows of unequal length: one averaging matrix per axis
        x = (x @ functional.adaptive_avg_pool1d(torch.eye(x.shape[-1]), size)).transpose(-1, -2)
    return x


def _resize_bilinear(x: Tensor, sizes: Any, align_corners: bool, scales: Any) -> Tensor:
    """Multiply by one interpolation matrix per axis, since opset 9's Upsample samples at different coordinates."""
    for axis in (1, 0):
        identity, size, scale = torch.eye(x.shape[-1])[None], sizes and [sizes[axis]], scales and [scales[axis]]
        x = (x @ torch.ops.aten.upsample_linear1d.vec(identity, size, align_corners, scale)[0]).transpose(-1, -2)
    return x


def _assign_by_mask(x: Tensor, indices: list[Any], value: Tensor, accumulate: bool = False) -> Tensor:
    mask = indices[0]
    if accumulate or len(indices) > 1 or mask.dtype != torch.bool or value.dim():
        raise UnsupportedOperationError("an indexed assignment other than `x[mask] = scalar`")
    return torch.where(mask[(..., *[None] * (x.dim() - mask.dim()))], value, x)


def _apply_adaptive_max_pool(x: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    if any(length % size for length, size in zip(x.shape[-2:], sizes)):
        raise UnsupportedOperationError(
            f"adaptive_max_pool2d from {list(x.shape[-2:])} to {sizes}, which does not divide it"
        )
    return functional.max_pool2d_with_indices(x, [length // size for length, size in zip(x.shape[-2:], sizes)])


def _apply_circular_padding(x: Tensor, padding: list[int]) -> Tensor:
    for axis, before, after in zip(reversed(range(x.dim())), padding[::2], padding[1::2]):
        x = torch.cat([x.narrow(axis, x.shape[axis] - before, before), x, x.narrow(axis, 0, after)], axis)
    return x


def _expand_by_broadcasting(x: Tensor, sizes: list[int], **_: Any) -> Tensor:
    x = x.reshape(*[1] * (len(sizes) - x.dim()), *x.shape)
    factors = [1 if size in (-1, current) else size for size, current in zip(sizes, x.shape)]
    return x * x.new_ones(factors) if math.prod(factors) != 1 else x


def _repeat_by_concatenation(x: Tensor, counts: list[int]) -> Tensor:
    x = x.reshape(*[1] * (len(counts) - x.dim()), *x.shape)
    for axis, count in enumerate(counts):
        x = torch.cat([x] * count, axis)
    return x


def _shuffle_pixels(x: Tensor, factor: int) -> Tensor:
    *_, channels, height, width = x.shape
    blocks = x.reshape(-1, factor, factor, height, width).permute(0, 3, 1, 4, 2)
    return blocks.reshape(-1, channels // factor**2, height * factor, width * factor)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = CAPTURE_DECOMPOSITIONS | {
    "abs": lambda x: x.relu() + (-x).relu(),
    "adaptive_avg_pool2d": _apply_adaptive_average_pool,
    "adaptive_max_pool2d": _apply_adaptive_max_pool,
    "celu": lambda x, alpha=1: _apply_elu(x, alpha, 1, 1 / alpha),
    "copy": lambda destination, source, *_: source.to(destination.dtype).expand_as(destination).clone(),
    "elu": _apply_elu,
    "eq": lambda a, b: ~((a < b) | (a > b)),
    "expand": _expand_by_broadcasting,
    "ge": lambda a, b: ~(a < b),
    "gelu": _apply_gelu,
    "glu": lambda x, axis=-1: x.chunk(2, axis)[0] * x.chunk(2, axis)[1].sigmoid(),
    "group_norm": _apply_group_norm,
    "hardshrink": lambda x, limit=0.5: x * (x.abs() > limit),
    "hardsigmoid": lambda x: (x / 6 + 0.5).clamp(0, 1),
    "hardswish": lambda x: x * functional.hardsigmoid(x),
    "hardtanh": lambda x, low=-1, high=1: x.clamp(low, high),
    "index_put": _assign_by_mask,
    "instance_norm": _apply_instance_norm,
    "layer_norm": _apply_layer_norm,
    "le": lambda a, b: ~(a > b),
    "linalg_vector_norm": _compute_norm,
    "log_sigmoid": lambda x: -functional.softplus(-x),
    "max": _compute_maximum,
    "min": _compute_minimum,
    "mish": lambda x: x * functional.softplus(x).tanh(),
    "neg": lambda x: x * -1,
    "norm": _compute_norm,
    "pixel_shuffle": _shuffle_pixels,
    "prelu": lambda x, slope: x.relu() + _apply_affine(x.clamp(max=0), slope, None, x.dim() - 2),
    "repeat": _repeat_by_concatenation,
    "rrelu": lambda x, lower=1 / 8, upper=1 / 3, *_: functional.leaky_relu(x, (lower + upper) / 2),
    "rsub": lambda a, b, alpha=1: a * -alpha + b,
    "softshrink": lambda x, limit=0.5: x - x.clamp(-limit, limit),
    "std": lambda *args, **options: _compute_variance(*args, **options).sqrt(),
    "threshold": lambda x, limit, value: torch.where(x > limit, x, value),
    "upsample_bilinear2d": _resize_bilinear,
    "var": _compute_variance,
    "_log_softmax": lambda x, axis, _: x - x.logsumexp(axis, True),
    "_pad_circular": _apply_circular_padding,
}
