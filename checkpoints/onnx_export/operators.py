"""Converters to ONNX opset 9, with the ranks and attributes that Barracuda and Sentis are known to import."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from unigym.capture.operators import OPERATORS as CAPTURE_OPERATORS
from unigym.capture.tracing import UnsupportedOperationError
from unigym.capture.translator import Converter
from unigym.checkpoints.onnx_export.translator import ExportTranslator

# Capture's converters for these are valid in opset 9 as well.
_SHARED_OPERATORS = (
    *("add", "div", "exp", "floor", "log", "maximum", "minimum", "mul", "pow", "reciprocal", "sign", "sqrt"),
    *("sub", "leaky_relu", "relu", "sigmoid", "tanh", "argmax", "lt", "where", "cat", "index_select", "select"),
    *("alias", "clone", "detach", "squeeze", "unsqueeze", "view", "_to_copy", "_unsafe_view"),
    *(f"{prefix}_{name}" for prefix in ("bitwise", "logical") for name in ("and", "or", "not")),
)


def _convert_gemm(ctx: ExportTranslator, _: Tensor, bias: Tensor, x: Tensor, weight: Tensor, **options: Any) -> str:
    scales = {"alpha": float(options.pop("alpha", 1)), "beta": float(options.pop("beta", 1))}
    return ctx.add_node("Gemm", x, weight, bias, **scales, **options)


def _convert_matmul(ctx: ExportTranslator, _: Tensor, a: Tensor, b: Tensor) -> str:
    return ctx.add_node("MatMul", a, b)


def _convert_linear(ctx: ExportTranslator, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
    if bias is not None and x.dim() == 2:
        return _convert_gemm(ctx, out, bias, x, weight, transB=1)
    with ctx:
        transposed = weight.t()
    product = _convert_matmul(ctx, out, x, transposed)
    return product if bias is None else ctx.add_node("Add", bias, product)


def _convert_transpose(ctx: ExportTranslator, _: Tensor, x: Tensor, first: int = 0, second: int = -1) -> str:
    order = list(range(x.dim()))
    order[first], order[second] = order[second], order[first]
    return ctx.permute_axes(ctx.get_name(x), order)


def _convert_softmax(ctx: ExportTranslator, out: Tensor, x: Tensor, axis: int, _: bool) -> str:
    """Before opset 13, Softmax flattens all axes from `axis` on, so `axis` must be the last."""
    order = list(range(x.dim()))
    order[axis], order[-1] = order[-1], order[axis]
    return ctx.permute_axes(ctx.add_node("Softmax", ctx.permute_axes(ctx.get_name(x), order), axis=x.dim() - 1), order)


def _convert_reduction(
    op: str, ctx: ExportTranslator, out: Tensor, x: Tensor, axes: Any = None, keepdim: bool = False, **_: Any
) -> str:
    axes = sorted(axis % x.dim() for axis in axes or range(x.dim()))
    return ctx.add_node(op, ctx.get_name(x, out.dtype), axes=axes, keepdims=keepdim)


def _convert_clamp(ctx: ExportTranslator, out: Tensor, x: Tensor, low: Any = None, high: Any = None) -> str:
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        return CAPTURE_OPERATORS["clamp"](ctx, out, x, low, high)
    largest = torch.finfo(torch.float32).max
    low, high = -largest if low is None else low, largest if high is None else high
    return ctx.add_node("Clip", ctx.get_name(x, out.dtype), max=float(high), min=float(low))


def _convert_slice(
    ctx: ExportTranslator, _: Tensor, x: Tensor, axis: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    axis, indices = ctx.get_static_axis(x, axis), range(x.shape[axis])[start:end:step]
    if step != 1:
        return ctx.add_node("Gather", x, ctx.graph.add_integers(indices), axis=axis)
    return ctx.add_node("Slice", x, axes=[axis], ends=[indices.stop], starts=[indices.start])


def _convert_flip(ctx: ExportTranslator, _: Tensor, x: Tensor, axes: list[int]) -> str:
    name = ctx.get_name(x)
    for axis in axes:
        indices = ctx.graph.add_integers(range(x.shape[axis])[::-1])
        name = ctx.add_node("Gather", name, indices, axis=ctx.get_static_axis(x, axis))
    return name


def _convert_split(ctx: ExportTranslator, out: list[Tensor], x: Tensor, _: Any, axis: int = 0) -> list[str]:
    sizes = [part.shape[axis] for part in out]
    return ctx.graph.add_multi_output_node(
        len(out), "Split", ctx.get_name(x), axis=ctx.get_static_axis(x, axis), split=sizes
    )


def _expand_per_axis(values: Any, axis_count: int = 2) -> list[int]:
    """ATen accepts one value in place of one per spatial axis."""
    values = [values] if isinstance(values, int) else list(values)
    return values * (axis_count // len(values))


def _convert_convolution(ctx: ExportTranslator, _: Tensor, x: Tensor, weight: Tensor, bias: Any, *options: Any) -> str:
    strides, padding, dilations, transposed, output_padding, group = options
    expand = partial(_expand_per_axis, axis_count=x.dim() - 2)
    return ctx.add_node(
        "ConvTranspose" if transposed else "Conv",
        *(ctx.get_name(tensor) for tensor in (x, weight, bias) if tensor is not None),
        dilations=expand(dilations),
        group=group,
        kernel_shape=weight.shape[2:],
        pads=expand(padding) * 2,
        strides=expand(strides),
        **({"output_padding": expand(output_padding)} if any(output_padding) else {}),
    )


def _get_pool_attributes(out: Tensor, x: Tensor, kernel: Any, strides: Any, padding: Any) -> dict[str, list[int]]:
    """Opset 9 has no `ceil_mode`, so the end padding is extended to cover the last window."""
    kernel, strides, padding = map(_expand_per_axis, (kernel, strides or kernel, padding))
    axes = zip(out.shape[-2:], x.shape[-2:], kernel, strides, padding)
    ends = [max(pad, (count - 1) * stride + size - length - pad) for count, length, size, stride, pad in axes]
    return {"kernel_shape": kernel, "pads": padding + ends, "strides": strides}


def _convert_max_pool(
    ctx: ExportTranslator, out: Any, x: Tensor, kernel: Any, strides: Any = (), padding: Any = 0, *options: Any
) -> list[str]:
    if options and _expand_per_axis(options[0]) != [1, 1]:
        raise UnsupportedOperationError(f"dilation={options[0]}")
    values = ctx.add_node("MaxPool", x, **_get_pool_attributes(out[0], x, kernel, strides, padding))
    return [values, ctx.add_placeholder("max_pool2d (return_indices=True)")]


def _convert_average_pool(
    ctx: ExportTranslator,
    out: Tensor,
    x: Tensor,
    kernel: Any,
    strides: Any = (),
    padding: Any = 0,
    _ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> str:
    if divisor_override:
        raise UnsupportedOperationError(f"divisor_override={divisor_override}")
    height, width = _expand_per_axis(padding)
    if count_include_pad and (height or width):  # AveragePool excludes its own padding from the divisor
        with ctx:
            x, padding = torch.constant_pad_nd(x, [width, width, height, height]), 0
    return ctx.add_node("AveragePool", x, **_get_pool_attributes(out, x, kernel, strides, padding))


def _convert_pad(mode: str, ctx: ExportTranslator, _: Tensor, x: Tensor, padding: list[int], value: float = 0) -> str:
    unpadded = [0] * (x.dim() - len(padding) // 2)
    pads = [*unpadded, *padding[-2::-2], *unpadded, *padding[::-2]]
    return ctx.add_node("Pad", x, mode=mode, pads=pads, value=float(value))


def _convert_batch_norm(ctx: ExportTranslator, _: Tensor, x: Tensor, weight: Any, bias: Any, *options: Any) -> str:
    mean, variance, training, _momentum, epsilon, _cudnn = options
    if training:
        raise UnsupportedOperationError("track_running_stats=False")
    weight = torch.ones_like(mean) if weight is None else weight
    bias = torch.zeros_like(mean) if bias is None else bias
    return ctx.add_node("BatchNormalization", x, weight, bias, mean, variance, epsilon=float(epsilon))


def _convert_upsample(ctx: ExportTranslator, out: Tensor, x: Tensor, *options: Any) -> str:
    """Nearest-neighbor resizing selects rows and columns. Resizing a grid of indices yields their indices."""
    resize: Any = torch.ops.aten.upsample_nearest2d
    rows, columns = (resize(grid[None, None], *options)[0, 0].long() for grid in _build_index_grids(x))
    name = ctx.add_node("Gather", x, rows[:, 0], axis=2)
    return ctx.add_node("Gather", name, columns[0], axis=3)


def _build_index_grids(x: Tensor) -> tuple[Tensor, ...]:
    return torch.meshgrid([torch.arange(float(size)) for size in x.shape[2:]], indexing="ij")


OPERATORS: dict[str, Converter] = {
    **{name: CAPTURE_OPERATORS[name] for name in _SHARED_OPERATORS},
    **dict.fromkeys(("matmul", "mm", "bmm"), _convert_matmul),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split"), _convert_split),
    **dict.fromkeys(("t", "transpose"), _convert_transpose),
    "addmm": _convert_gemm,
    "amax": partial(_convert_reduction, "ReduceMax"),
    "amin": partial(_convert_reduction, "ReduceMin"),
    "avg_pool2d": _convert_average_pool,
    "batch_norm": _convert_batch_norm,
    "clamp": _convert_clamp,
    "constant_pad_nd": partial(_convert_pad, "constant"),
    "convolution": _convert_convolution,
    "cos": lambda ctx, out, x: ctx.add_node("Cos", ctx.get_name(x, out.dtype)),
    "embedding": lambda ctx, out, table, indices, *_: ctx.add_node("Gather", table, indices, axis=0),
    "erf": lambda ctx, out, x: ctx.add_node("Erf", ctx.get_name(x, out.dtype)),
    "flip": _convert_flip,
    "gt": lambda ctx, out, a, b: CAPTURE_OPERATORS["lt"](ctx, out, b, a),
    "linear": _convert_linear,
    "max_pool2d_with_indices": _convert_max_pool,
    "mean": partial(_convert_reduction, "ReduceMean"),
    "permute": lambda ctx, out, x, order: ctx.permute_axes(ctx.get_name(x), [axis % x.dim() for axis in order]),
    "rand_like": lambda ctx, out, x, **_: ctx.add_node("RandomUniformLike", x, dtype=1),
    "randn_like": lambda ctx, out, x, **_: ctx.add_node("RandomNormalLike", x, dtype=1),
    "reflection_pad2d": partial(_convert_pad, "reflect"),
    "replication_pad2d": partial(_convert_pad, "edge"),
    "sin": lambda ctx, out, x: ctx.add_node("Sin", ctx.get_name(x, out.dtype)),
    "slice": _convert_slice,
    "sum": partial(_convert_reduction, "ReduceSum"),
    "upsample_nearest2d": _convert_upsample,
    "_softmax": _convert_softmax,
}
