"""Translates the ATen operators of one call into an ONNX graph.

It is hand-written because `torch.onnx.export` does not fit a replay: that exporter takes seconds per function, and
copies the weights into the model. Here the graph includes the backward pass and the in-place optimizer step, binds the
weights by address, and takes its random numbers from PyTorch's generator.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from unigym.capture.graph import Graph, get_element_type
from unigym.capture.tracing import RollbackTracer, UnsupportedOperationError, get_storage_address

# Takes the translator, the operator's result and its arguments. Adds nodes, and returns the name of each result.
Converter = Callable[..., Any]

CONSTANT_OPERATORS = {"arange", "scalar_tensor"} | {
    pattern.format(fill) for fill in ("zeros", "ones", "full") for pattern in ("{}", "{}_like", "new_{}")
}
_RANDOM_FILL_METHODS = {"rand": "uniform_", "rand_like": "uniform_", "randn": "normal_", "randn_like": "normal_"}


def _get_layout(tensor: Tensor) -> tuple[Any, ...]:
    strides = tuple(stride if size > 1 else 0 for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.storage_offset(), tensor.shape, strides


class Translator(RollbackTracer):
    """Identifies a tensor by its storage and layout. Tensors that no operator produced, such as weights, become inputs.

    Args:
        operators: Converters, by ATen operator name.
        decompositions: Implementations in other ATen operators, by name. They take precedence over `operators`.

    Attributes:
        intermediates: Operator results, by storage address. Keeping them alive keeps the addresses unique.
        mutated_tensors: The view of each storage that was written in place, by storage address.
        random_fills: Each refills one random input of the graph from PyTorch's generator, so that seeds apply.
        zero_constants: The names of the constants that are all zero.
    """

    def __init__(self, operators: Mapping[str, Converter], decompositions: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__()
        self.operators, self.decompositions, self.graph = operators, decompositions, Graph()
        self.intermediates: dict[int, Tensor] = {}
        self.mutated_tensors: dict[int, Tensor] = {}
        self.random_fills: list[Callable[[], Any]] = []
        self.zero_constants: set[str] = set()
        self._names: dict[int, dict[Any, str]] = defaultdict(dict)  # by storage address and layout
        self._reshape_sources: dict[str, str] = {}

    def get_name(self, value: Any, dtype: torch.dtype | None = None) -> str:
        """Return the graph's name for a tensor or scalar cast to `dtype`, adding it to the graph if necessary."""
        if not isinstance(value, Tensor):
            return self.graph.add_constant(torch.tensor(value, dtype=dtype))
        name = self.find_name(value) or self._add_untraced_tensor(value)
        self.register_name(value, name)
        return name if dtype in (None, value.dtype) else self.graph.add_node("Cast", name, to=get_element_type(dtype))

    def register_name(self, tensor: Tensor, name: str) -> None:
        self._names[get_storage_address(tensor)][_get_layout(tensor)] = name

    def find_name(self, tensor: Tensor) -> str | None:
        return self._names[get_storage_address(tensor)].get(_get_layout(tensor))

    def add_node(self, op: str, *inputs: str | Tensor, **attributes: Any) -> str:
        return self.graph.add_node(op, *(x if isinstance(x, str) else self.get_name(x) for x in inputs), **attributes)

    def add_reshape(self, name: str, like: Tensor) -> str:
        """Add a Reshape to the shape of `like`, merged with the one that produced `name`, if any."""
        source = self._reshape_sources.get(name, name)
        name = self.graph.add_node("Reshape", source, self.graph.add_integers(like.shape))
        self._reshape_sources[name] = source
        return name

    def run_operator(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        op_name = op.overloadpacket.__name__
        if op._schema.is_mutable:
            return self._run_in_place(op_name, args, kwargs)
        if op_name in self.decompositions:
            with self:
                return self.decompositions[op_name](*args, **kwargs)
        result = op(*args, **kwargs)
        results = list(result) if isinstance(result, list | tuple) else [result]
        if all(not tensor.numel() or self.find_name(tensor) for tensor in results) or op_name == "lift_fresh":
            return result
        names = self._convert_operator(op_name, result, args, kwargs)
        for tensor, name in zip(results, [names] if isinstance(names, str) else names):
            self.register_name(tensor, name)
            if not op.is_view:
                self.intermediates[get_storage_address(tensor)] = tensor
        return result

    def _convert_operator(self, op_name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> str | list[str]:
        if op_name in _RANDOM_FILL_METHODS:
            random_input = torch.empty(result.shape, dtype=result.dtype)
            self.random_fills.append(getattr(random_input, _RANDOM_FILL_METHODS[op_name]))
            return self.graph.add_input(random_input)
        has_empty_operand = any(isinstance(argument, Tensor) and not argument.numel() for argument in args)
        if op_name in CONSTANT_OPERATORS or has_empty_operand:  # such as a sum over zero action dimensions
            name = self.graph.add_constant(result)
            if not result.any():
                self.zero_constants.add(name)
            return name
        if op_name not in self.operators:
            raise UnsupportedOperationError(op_name)
        return self.operators[op_name](self, result, *args, **kwargs)

    def _run_in_place(self, op_name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """Translate the operator's functional variant, and bind the target tensor to its result."""
        target, functional_name = args[0], op_name[:-1]
        if not op_name.endswith("_") or not (
            functional_name in self.operators or functional_name in self.decompositions
        ):
            raise UnsupportedOperationError(op_name)
        if not target.numel():
            return target
        with self:
            value = getattr(torch.ops.aten, functional_name)(*args, **kwargs)
        address, layout = get_storage_address(target), _get_layout(target)
        if _get_layout(self.mutated_tensors.setdefault(address, target)) != layout:
            raise UnsupportedOperationError("in-place writes to two views of one tensor")
        self._names[address] = {layout: self.get_name(value, target.dtype)}
        return target.copy_(value)

    def _add_untraced_tensor(self, tensor: Tensor) -> str:
        base = self.mutated_tensors.get(get_storage_address(tensor))
        if base is None and tensor.is_contiguous() and get_storage_address(tensor) not in self.intermediates:
            return self.graph.add_input(tensor)
        # One layer's weights, read after the optimizer has updated the flat parameter vector.
        if base is not None and base.dim() == 1 and base.is_contiguous() and tensor.is_contiguous():
            start = int(tensor.storage_offset() - base.storage_offset())
            if start >= 0 and start + tensor.numel() <= len(base):
                bounds = self.graph.add_integers([start]), self.graph.add_integers([start + tensor.numel()])
                return self.add_reshape(self.graph.add_node("Slice", self.get_name(base), *bounds), tensor)
        raise UnsupportedOperationError("a view that was created outside the trace")
