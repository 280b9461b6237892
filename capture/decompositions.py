"""Decompositions of ATen operators into operators that have an ONNX converter."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from unigym.capture.tracing import UnsupportedOperationError


def _compute_slice_gradient(grad: Tensor, sizes: list[int], dim: int, start: int, _end: int, step: int) -> Tensor:
    if step != 1 or start < 0:
        raise UnsupportedOperationError("the gradient of a slice with step != 1 or start < 0")
    leading_shape, trailing_shape = list(sizes), list(sizes)
    leading_shape[dim], trailing_shape[dim] = start, sizes[dim] - start - grad.shape[dim]
    return torch.cat([grad.new_zeros(leading_shape), grad, grad.new_zeros(trailing_shape)], dim)


def _compute_logsumexp(x: Tensor, dims: list[int], keepdim: bool = False) -> Tensor:
    return (x - x.amax(dims, True)).exp().sum(dims, keepdim).log() + x.amax(dims, keepdim)


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, a, b, value=1: x.add(a / b, alpha=value),
    "addcmul": lambda x, a, b, value=1: x.add(a * b, alpha=value),
    "baddbmm": lambda bias, a, b: a.bmm(b) + bias,
    "clamp_max": lambda x, high: x.clamp(max=high),
    "clamp_min": lambda x, low: x.clamp(min=low),
    "dot": lambda a, b: (a * b).sum(),
    "lerp": lambda a, b, weight: a + (b - a) * weight,
    "log1p": lambda x: (x + 1).log(),
    "logsumexp": _compute_logsumexp,
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "ne": lambda a, b: ~(a == b),
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "silu": lambda x: x * x.sigmoid(),
    "softplus": lambda x, beta=1, _threshold=20: x.relu() + (-beta * x.abs()).exp().log1p() / beta,
    "stack": lambda tensors, dim=0: torch.cat([tensor.unsqueeze(dim) for tensor in tensors], dim),
    "unbind": lambda x, dim=0: [x.select(dim, index) for index in range(x.shape[dim])],
    "_log_softmax_backward_data": lambda grad, y, dim, _: grad - y.exp() * grad.sum(dim, True),
    "_softmax_backward_data": lambda grad, y, dim, _: y * (grad - (grad * y).sum(dim, True)),
    "select_backward": lambda grad, sizes, dim, index: _compute_slice_gradient(
        grad.unsqueeze(dim), sizes, dim, index % sizes[dim], 0, 1
    ),
    "sigmoid_backward": lambda grad, y: grad * (y - y * y),
    "silu_backward": lambda grad, x: grad * (x.sigmoid() * (1 + x - x * x.sigmoid())),
    "slice_backward": _compute_slice_gradient,
    "softplus_backward": lambda grad, x, beta, _threshold: grad * (beta * x).sigmoid(),
    "tanh_backward": lambda grad, y: grad - grad * y * y,
}
