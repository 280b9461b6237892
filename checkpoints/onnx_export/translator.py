"""Translates ATen operators into an opset 9 graph with constant weights and a dynamic batch axis.

It is hand-written because opset 9 is the only one that every Unity inference engine is known to import. PyTorch's
current exporter starts at opset 18, and the TorchScript exporter, which can write opset 9, is deprecated.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from unigym.capture.tracing import Tensors, UnsupportedOperationError, get_storage_address
from unigym.capture.translator import CONSTANT_OPERATORS, Converter, Translator
from unigym.checkpoints.onnx_export.graph import ExportGraph


def iterate_tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iterate_tensors(item)


class ExportTranslator(Translator):
    """An axis is dynamic if and only if `batch_size` divides its size. Input-independent values become constants."""

    graph: ExportGraph

    def __init__(
        self,
        operators: Mapping[str, Converter],
        decompositions: Mapping[str, Callable[..., Any]],
        inputs: Tensors,
        batch_size: int,
    ) -> None:
        super().__init__(operators, decompositions)
        self.graph, self.batch_size = ExportGraph(), batch_size
        self.placeholders: dict[str, str] = {}  # descriptions of unsupported operators, by node input name
        self._composites: list[str] = []  # the operators being decomposed, outermost first
        self._permutations: dict[str, tuple[str, list[int]]] = {}
        self._batch_source = next(tensor for tensor in inputs.values() if tensor.numel())
        for name, tensor in inputs.items():
            self.graph.declare_input(name, tensor)
            self.register_name(tensor, name)

    def get_name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        if not isinstance(value, Tensor) or self.is_variable(value):
            return super().get_name(value, dtype)
        value = value.to(dtype or value.dtype)
        return (
            self._broadcast_constant(value) if -1 in self._get_dynamic_shape(value) else self.graph.add_constant(value)
        )

    def add_reshape(self, name: str, like: Tensor) -> str:
        shape = self._get_dynamic_shape(like)
        if shape.count(-1) > 1:
            raise UnsupportedOperationError("a shape with several axes that depend on the batch size")
        return self.graph.add_node("Reshape", name, self.graph.add_integers(shape))

    def permute_axes(self, name: str, order: list[int]) -> str:
        """Add a Transpose, merged with the one that produced `name`, if any."""
        source, previous = self._permutations.get(name, (name, sorted(order)))
        order = [previous[axis] for axis in order]
        if order == sorted(order):
            return source
        name = self.graph.add_node("Transpose", source, perm=order)
        self._permutations[name] = source, order
        return name

    def get_static_axis(self, tensor: Tensor, axis: int) -> int:
        """Return `axis` as a non-negative index, or raise if its size depends on the batch size."""
        if self._get_dynamic_shape(tensor)[axis] == -1:
            raise UnsupportedOperationError("along the batch axis")
        return axis % tensor.dim()

    def add_placeholder(self, description: str) -> str:
        """Add a node in place of an unsupported result, which is an error only if an output depends on it."""
        key = f"placeholder{len(self.placeholders)}"
        self.placeholders[key] = " -> ".join([*self._composites[:1], description])
        return self.graph.add_node("Identity", key)

    def run_operator(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op_name = op.overloadpacket.__name__
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        has_variable = any(map(self.is_variable, iterate_tensors([args, *kwargs.values()])))
        if op_name in CONSTANT_OPERATORS or not (has_variable or is_random):
            return op(*args, **kwargs)
        if op_name not in self.operators and op_name not in self.decompositions:
            self._composites.append(op_name)
            with self:
                result = op.decompose(*args, **kwargs)
            self._composites.pop()
            if result is not NotImplemented:
                return result
        if any(isinstance(argument, Tensor) and not argument.numel() for argument in args):
            return op(*args, **kwargs)  # such as a sum over zero action dimensions
        if torch.Tag.inplace_view in op.tags:
            with self:  # registers a name for the target's new layout
                getattr(torch.ops.aten, op_name[:-1])(*args, **kwargs)
            return op(*args, **kwargs)
        if not any("Tensor" in str(result.type) for result in op._schema.returns):
            raise UnsupportedOperationError(op_name)
        return super().run_operator(op, args, kwargs)

    def _convert_operator(self, op_name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> str | list[str]:
        description = op_name
        if op_name in self.operators:
            try:
                return self.operators[op_name](self, result, *args, **kwargs)
            except UnsupportedOperationError as error:
                description = f"{op_name} ({error})"
        return [self.add_placeholder(description) for _ in iterate_tensors(result)]

    def _run_in_place(self, op_name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        self.mutated_tensors.clear()  # nothing is written back, so several views of a storage may be mutated
        return super()._run_in_place(op_name, args, kwargs)

    def _add_untraced_tensor(self, tensor: Tensor) -> str:
        raise UnsupportedOperationError("an in-place write to a slice or view")

    def is_variable(self, tensor: Tensor) -> bool:
        return bool(tensor.numel() and self._names.get(get_storage_address(tensor)))

    def _get_dynamic_shape(self, tensor: Tensor) -> list[int]:
        return [size if size % self.batch_size else -1 for size in tensor.shape]

    def _broadcast_constant(self, value: Tensor) -> str:
        """Repeat one row for the whole batch by adding it to a column of zeros, since Barracuda mishandles Expand."""
        if len(value) != self.batch_size or -1 in self._get_dynamic_shape(value[0]) or (value != value[:1]).any():
            raise UnsupportedOperationError("a constant that depends on the batch size")
        with self:
            zeros = self._batch_source.flatten(1)[:, :1].clamp(0, 0).reshape(-1, *[1] * (value.dim() - 1))
            rows = (zeros + value[:1].float()).to(value.dtype)
        return self.get_name(rows)
