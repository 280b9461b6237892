"""Converters from ATen operators to ONNX. A function that uses any other operator runs eagerly."""

from typing import Any

import torch
from torch import Tensor

from unigym.capture.tracing import UnsupportedOperationError
from unigym.capture.translator import Converter, Translator

_MAX_CONVOLUTION_MULTIPLICATIONS = 3e7


def _create_elementwise_converter(op: str) -> Converter:
    def convert(ctx: Translator, out: Tensor, *operands: Any, rounding_mode: str | None = None) -> str:
        if rounding_mode or (out.dtype == torch.bool and op not in ("And", "Or", "Not")):
            raise UnsupportedOperationError(f"{op} with rounding_mode={rounding_mode} and dtype={out.dtype}")
        return ctx.add_node(op, *(ctx.get_name(operand, out.dtype) for operand in operands))

    return convert


def _create_additive_converter(op: str) -> Converter:
    def convert(ctx: Translator, out: Tensor, a: Tensor, b: Any, alpha: float = 1) -> str:
        left, right = ctx.get_name(a, out.dtype), ctx.get_name(b, out.dtype)
        if right in ctx.zero_constants and a.shape == out.shape:
            return left
        return ctx.add_node(
            op, left, right if alpha == 1 else ctx.add_node("Mul", right, ctx.get_name(alpha, out.dtype))
        )

    return convert


def _create_comparison_converter(op: str) -> Converter:
    return lambda ctx, out, a, b: ctx.add_node(op, *(ctx.get_name(x, torch.result_type(a, b)) for x in (a, b)))


def _create_reduction_converter(op: str) -> Converter:
    def convert(
        ctx: Translator, out: Tensor, x: Tensor, dims: Any = None, keepdim: bool = False, dtype: Any = None
    ) -> str:
        name, axes = ctx.get_name(x, out.dtype), [dim % x.dim() for dim in dims or range(x.dim())]
        if x.numel() == out.numel():
            return ctx.add_reshape(name, out)
        if op == "ReduceSum" and axes == [x.dim() - 2] and out.dtype == torch.float32:
            # A bias gradient. ONNX Runtime multiplies by a row of ones several times faster than it sums rows.
            return ctx.add_reshape(
                ctx.add_node("MatMul", ctx.graph.add_constant(torch.ones(1, x.shape[-2])), name), out
            )
        return ctx.add_node(op, name, ctx.graph.add_integers(axes), keepdims=keepdim)

    return convert


def _convert_matmul(ctx: Translator, out: Tensor, a: Tensor, b: Tensor, *bias: Tensor) -> str:
    """Fold the backward pass's transposes into `transA` and `transB`, so that they are never materialized."""
    transpose_a, transpose_b = (not x.is_contiguous() and ctx.find_name(x.mT) is not None for x in (a, b))
    operands = a.mT if transpose_a else a, b.mT if transpose_b else b, *bias
    op = "Gemm" if out.dim() == 2 else "com.microsoft.FusedMatMul"
    return ctx.add_node(op, *operands, transA=transpose_a, transB=transpose_b)


def _convert_reshape(ctx: Translator, out: Tensor, x: Tensor, *_: Any) -> str:
    return ctx.add_reshape(ctx.get_name(x), out)


def _convert_expand(ctx: Translator, out: Tensor, x: Tensor, *_: Any, **__: Any) -> str:
    name = ctx.get_name(x, out.dtype)
    if x.dim() > 1 and x.shape == (*out.shape[:-1], 1) and out.shape[-1] > 1 and out.dtype == torch.float32:
        # The gradient of a sum over the last axis. A product with ones is ten times faster than `Expand` along it.
        return ctx.add_node("MatMul", name, ctx.graph.add_constant(torch.ones(1, out.shape[-1])))
    return name if x.shape == out.shape else ctx.add_node("Expand", name, ctx.graph.add_integers(out.shape))


def _convert_transpose(ctx: Translator, out: Tensor, x: Tensor, first: int = 0, second: int = 1) -> str:
    order = list(range(x.dim()))
    order[first], order[second] = order[second], order[first]
    return ctx.add_node("Transpose", x, perm=order)


def _convert_slice(
    ctx: Translator, out: Tensor, x: Tensor, dim: int = 0, start: Any = 0, end: Any = None, step: int = 1
) -> str:
    bounds = [start or 0], [x.shape[dim] if end is None else end], [dim], [step]
    return ctx.add_node("Slice", x, *map(ctx.graph.add_integers, bounds))


def _convert_split(ctx: Translator, out: list[Tensor], x: Tensor, _sizes: Any, dim: int = 0) -> list[str]:
    return ctx.graph.add_multi_output_node(
        len(out), "Split", ctx.get_name(x), ctx.graph.add_integers([tensor.shape[dim] for tensor in out]), axis=dim
    )


def _convert_cat(ctx: Translator, out: Tensor, tensors: list[Tensor], dim: int = 0) -> str:
    names = [ctx.get_name(tensor, out.dtype) for tensor in tensors if tensor.numel()]
    return ctx.add_node("Concat", *names, axis=dim % out.dim()) if len(names) > 1 else names[0]


def _convert_clamp(ctx: Translator, out: Tensor, x: Tensor, low: Any = None, high: Any = None) -> str:
    name = ctx.get_name(x, out.dtype)
    for op, bound in (("Max", low), ("Min", high)):
        name = name if bound is None else ctx.add_node(op, name, ctx.get_name(bound, out.dtype))
    return name


def _convert_power(ctx: Translator, out: Tensor, x: Any, exponent: Any) -> str:
    base = ctx.get_name(x, out.dtype)
    if not isinstance(exponent, Tensor) and exponent in (1, 2):
        return base if exponent == 1 else ctx.add_node("Mul", base, base)
    return ctx.add_node("Pow", base, ctx.get_name(exponent, out.dtype))


def _convert_layer_norm(
    ctx: Translator, out: Any, x: Tensor, shape: Any, weight: Any, bias: Any, epsilon: float
) -> list[str]:
    scale = ctx.graph.add_constant(torch.ones(shape)) if weight is None else ctx.get_name(weight)
    biases = [] if bias is None else [ctx.get_name(bias)]
    return ctx.graph.add_multi_output_node(
        3, "LayerNormalization", ctx.get_name(x), scale, *biases, axis=-len(shape), epsilon=epsilon
    )


def _convert_layer_norm_backward(
    ctx: Translator, out: Any, grad: Tensor, x: Tensor, shape: Any, mean: Tensor, inverse_std: Tensor, *affine: Any
) -> str:
    """Reuses the forward pass's result. BatchNormalization shifts and scales each row in one pass, and not two."""
    if any(isinstance(each, Tensor) for each in affine) or len(shape) > 1:
        raise UnsupportedOperationError("the gradient of an affine or multi-axis layer norm")
    graph, row_count = ctx.graph, mean.numel()
    normalized, last_axis = graph.get_first_output(ctx.get_name(mean)), graph.add_integers([-1])
    correlation = ctx.add_node("ReduceMean", ctx.add_node("Mul", grad, normalized), last_axis)
    residual = ctx.add_node("Sub", grad, ctx.add_node("Mul", normalized, correlation))
    rows = ctx.add_reshape(residual, x.reshape(1, row_count, -1))
    statistics = ctx.get_name(inverse_std), ctx.add_node("ReduceMean", grad, last_axis)
    scale, shift = (ctx.add_reshape(name, mean.flatten()) for name in statistics)
    zeros, ones = (graph.add_constant(x.new_full((row_count,), value)) for value in (0, 1))
    return ctx.add_reshape(ctx.add_node("BatchNormalization", rows, scale, zeros, shift, ones, epsilon=0.0), x)


def _add_positive_mask(ctx: Translator, x: Tensor) -> str:
    """A steep HardSigmoid computes the 0/1 mask in one pass, where a comparison and a cast take two."""
    return ctx.add_node("HardSigmoid", x, alpha=1e30, beta=0.0)


def _convert_relu_backward(ctx: Translator, out: Tensor, grad: Tensor, y: Tensor, threshold: float) -> str:
    if threshold:
        raise UnsupportedOperationError(f"threshold_backward with threshold={threshold}")
    return ctx.add_node("Mul", grad, _add_positive_mask(ctx, y))


def _convert_leaky_relu_backward(ctx: Translator, out: Tensor, grad: Tensor, x: Tensor, slope: float, _: bool) -> str:
    if not 0 <= slope <= 1:
        raise UnsupportedOperationError(f"leaky_relu_backward with negative_slope={slope}")
    return ctx.add_node("Mul", grad, ctx.add_node("Max", _add_positive_mask(ctx, x), ctx.get_name(slope, out.dtype)))


def _convert_convolution(
    ctx: Translator, out: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any
) -> str:
    """Forward pass on small batches only. On large ones, PyTorch's faster kernels outweigh its dispatch overhead."""
    strides, padding, dilations, transposed, _, groups = options
    if transposed or out.numel() * weight[0].numel() > _MAX_CONVOLUTION_MULTIPLICATIONS:
        raise UnsupportedOperationError("a large or transposed convolution")
    operands = (ctx.get_name(tensor) for tensor in (x, weight, bias) if tensor is not None)
    return ctx.add_node(
        "Conv", *operands, strides=strides, pads=[*padding, *padding], dilations=dilations, group=groups
    )


def _convert_argmax(ctx: Translator, out: Tensor, x: Tensor, dim: int | None = None, keepdim: bool = False) -> str:
    if dim is None:
        raise UnsupportedOperationError("argmax with dim=None")
    return ctx.add_node("ArgMax", x, axis=dim % x.dim(), keepdims=keepdim)


def _convert_sort(ctx: Translator, out: Any, x: Tensor, dim: int = -1, descending: bool = False) -> list[str]:
    return ctx.graph.add_multi_output_node(
        2, "TopK", ctx.get_name(x), ctx.graph.add_integers([x.shape[dim]]), axis=dim, largest=descending
    )


_ELEMENTWISE = {op.lower(): op for op in ("Abs", "Div", "Exp", "Floor", "Log", "Mul", "Neg", "Reciprocal", "Sqrt")}
_ELEMENTWISE |= {op.lower(): op for op in ("Relu", "Sigmoid", "Sign", "Tanh")}
_ELEMENTWISE |= {"sgn": "Sign", "minimum": "Min", "maximum": "Max"}
_ELEMENTWISE |= {f"{prefix}_{op.lower()}": op for prefix in ("logical", "bitwise") for op in ("And", "Or", "Not")}
_COMPARISONS = {"eq": "Equal", "gt": "Greater", "ge": "GreaterOrEqual", "lt": "Less", "le": "LessOrEqual"}
_REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}

OPERATORS: dict[str, Converter] = {
    **{name: _create_elementwise_converter(op) for name, op in _ELEMENTWISE.items()},
    **{name: _create_comparison_converter(op) for name, op in _COMPARISONS.items()},
    **{name: _create_reduction_converter(op) for name, op in _REDUCTIONS.items()},
    **dict.fromkeys(("view", "_unsafe_view", "squeeze", "unsqueeze"), _convert_reshape),
    **dict.fromkeys(("expand", "clone", "_to_copy", "detach", "alias"), _convert_expand),
    **dict.fromkeys(("split", "split_with_sizes", "unsafe_split"), _convert_split),
    **dict.fromkeys(("t", "transpose"), _convert_transpose),
    **dict.fromkeys(("mm", "bmm"), _convert_matmul),
    "addmm": lambda ctx, out, bias, a, b: _convert_matmul(ctx, out, a, b, bias),
    "add": _create_additive_converter("Add"),
    "sub": _create_additive_converter("Sub"),
    "rsub": lambda ctx, out, a, b: ctx.add_node("Sub", ctx.get_name(b, out.dtype), ctx.get_name(a, out.dtype)),
    "argmax": _convert_argmax,
    "cat": _convert_cat,
    "clamp": _convert_clamp,
    "convolution": _convert_convolution,
    "copy": lambda ctx, out, _destination, source, *_: _convert_expand(ctx, out, source),
    "gather": lambda ctx, out, x, dim, index, **_: ctx.add_node("GatherElements", x, index, axis=dim),
    "index_select": lambda ctx, out, x, dim, index: ctx.add_node("Gather", x, index, axis=dim % x.dim()),
    "leaky_relu": lambda ctx, out, x, slope=0.01: ctx.add_node("LeakyRelu", x, alpha=float(slope)),
    "leaky_relu_backward": _convert_leaky_relu_backward,
    "native_layer_norm": _convert_layer_norm,
    "native_layer_norm_backward": _convert_layer_norm_backward,
    "permute": lambda ctx, out, x, order: ctx.add_node("Transpose", x, perm=[dim % x.dim() for dim in order]),
    "pow": _convert_power,
    "scatter_add": lambda ctx, out, x, dim, index, values: ctx.add_node(
        "ScatterElements", x, index, values, axis=dim, reduction="add"
    ),
    "select": lambda ctx, out, x, dim, index: ctx.add_node(
        "Gather", x, ctx.get_name(index % x.shape[dim], torch.int64), axis=dim % x.dim()
    ),
    "slice": _convert_slice,
    "sort": _convert_sort,
    "threshold_backward": _convert_relu_backward,
    "where": lambda ctx, out, mask, a, b: ctx.add_node(
        "Where", mask, ctx.get_name(a, out.dtype), ctx.get_name(b, out.dtype)
    ),
    "_log_softmax": lambda ctx, out, x, dim, _: ctx.add_node("LogSoftmax", x, axis=dim),
    "_softmax": lambda ctx, out, x, dim, _: ctx.add_node("Softmax", x, axis=dim),
}
