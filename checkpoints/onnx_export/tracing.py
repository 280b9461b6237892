"""Traces a function of batched tensors into an opset 9 graph."""

import math
from collections.abc import Mapping
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from unigym.capture.tracing import RollbackTracer, TensorFunction, Tensors, UnsupportedOperationError
from unigym.checkpoints.onnx_export.decompositions import DECOMPOSITIONS
from unigym.checkpoints.onnx_export.graph import ExportGraph
from unigym.checkpoints.onnx_export.operators import OPERATORS
from unigym.checkpoints.onnx_export.translator import ExportTranslator, iterate_tensors

Shapes = Mapping[str, tuple[int, ...]]


class _AxisSizeRecorder(RollbackTracer):
    def __init__(self) -> None:
        super().__init__()
        self.sizes: set[int] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        self.sizes.update(size for tensor in iterate_tensors([args, result]) for size in tensor.shape if size)
        return result


class _ConversionGuard(TorchFunctionMode):
    """Rejects conversions that bypass the dispatcher, and so would freeze a traced value into the graph."""

    def __init__(self, translator: ExportTranslator) -> None:
        super().__init__()
        self.translator = translator

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.numpy, Tensor.tolist, Tensor.__array__) and self.translator.is_variable(args[0]):
            raise UnsupportedOperationError(f"Tensor.{function.__name__}")
        return function(*args, **kwargs or {})


def _create_inputs(shapes: Shapes, batch_size: int) -> Tensors:
    return {name: torch.zeros(batch_size, *shape) for name, shape in shapes.items()}


def _choose_batch_size(function: TensorFunction, shapes: Shapes) -> int:
    """Return the smallest batch size that shares no factor with the size of any static axis."""
    recorder = _AxisSizeRecorder()
    with torch.inference_mode(False), torch.no_grad(), recorder:
        function(_create_inputs(shapes, 2))
    sizes = recorder.sizes.union(size for shape in shapes.values() for size in shape if size)
    return next(candidate for candidate in count(7) if math.gcd(candidate, math.prod(sizes)) == 1)


def trace_graph(function: TensorFunction, shapes: Shapes) -> ExportGraph:
    """Trace `function`, which maps named float32 batches to named batches.

    Args:
        function: Must not branch on tensor values.
        shapes: The shape of each input, without the batch axis.

    Raises:
        UnsupportedOperationError: An output depends on an operator that has no translation. The message names it.
    """
    # Inference mode keeps composite operators such as `linear` and `matmul` undecomposed, which preserves ranks.
    with torch.random.fork_rng([]), torch.inference_mode():
        batch_size = _choose_batch_size(function, shapes)
        inputs = _create_inputs(shapes, batch_size)
        translator = ExportTranslator(OPERATORS, DECOMPOSITIONS, inputs, batch_size)
        with translator, _ConversionGuard(translator):
            outputs = function(inputs)
        translator.graph.declare_outputs(outputs, [translator.get_name(tensor) for tensor in outputs.values()])
    used_names = {name for node in translator.graph.model.graph.node for name in node.input}
    if unsupported := [description for key, description in translator.placeholders.items() if key in used_names]:
        raise UnsupportedOperationError(", ".join(dict.fromkeys(unsupported)))
    return translator.graph
