"""Traces the ATen operators of one call, and rolls back its side effects."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Tensors = dict[str, Tensor]
TensorFunction = Callable[[Tensors], Tensors]


class UnsupportedOperationError(Exception):
    """The traced function uses an operation that a static graph cannot represent. The message names it."""


def get_storage_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


@cache
def _get_mutated_arguments(op: Any) -> list[tuple[int, str]]:
    """Return the index and name of each argument that `op` writes. Batch norm's schema omits its running statistics."""
    return [
        (index, argument.name)
        for index, argument in enumerate(op._schema.arguments)
        if (argument.alias_info and argument.alias_info.is_write and torch.Tag.inplace_view not in op.tags)
        or argument.name in ("running_mean", "running_var")
    ]


class RollbackTracer(TorchDispatchMode):
    """Intercepts every operator below autograd, and backs up the tensors that it mutates."""

    def __init__(self) -> None:
        super().__init__()
        self.operator_names: set[str] = set()
        self._backups: list[tuple[Tensor, Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping TorchDynamo imports it, which takes a second

    def trace_call(self, function: TensorFunction, inputs: Tensors) -> Tensors:
        """Call `function`, and then restore the mutated tensors and the random state."""
        try:
            with torch.random.fork_rng([value.device for value in inputs.values() if value.is_cuda][:1]), self:
                return function(inputs)
        finally:
            for tensor, backup in reversed(self._backups):
                tensor.data.copy_(backup)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is torch.ops.aten._local_scalar_dense.default:
            raise UnsupportedOperationError("reading a tensor's value")
        self.operator_names.add(op.overloadpacket.__name__)
        for index, name in _get_mutated_arguments(op):
            value = args[index] if index < len(args) else (kwargs or {}).get(name)
            mutated = value if isinstance(value, list | tuple) else [value]
            self._backups += [(tensor, tensor.clone()) for tensor in mutated if tensor is not None]
        return self.run_operator(op, args, kwargs or {})

    def run_operator(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return op(*args, **kwargs)
