"""Calls a function of tensors with NumPy arrays."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch

from unigym.capture.function import CapturedFunction
from unigym.capture.tracing import TensorFunction, Tensors
from unigym.core.arrays import Array, convert_like

Arrays = dict[str, Array]  # NumPy arrays, or tensors on the function's device
ArrayOutputs = Mapping[str, np.ndarray]
ArrayFunction = Callable[[Arrays], ArrayOutputs]


class LazyHostArrays(Mapping[str, np.ndarray]):
    """Copies a tensor to the host only when it is read, since the copy synchronizes with the device."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = {name: tensor.detach() for name, tensor in tensors.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self.tensors[name].cpu().numpy()

    def __contains__(self, name: object) -> bool:
        return name in self.tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)


def get_output(outputs: ArrayOutputs, name: str, like: Array) -> Array:
    """Return one output as the same kind of array as `like`. A tensor stays on its device."""
    return convert_like(outputs.tensors[name] if isinstance(outputs, LazyHostArrays) else outputs[name], like)


def wrap_eager(function: TensorFunction, device: torch.device) -> ArrayFunction:
    """Return `function` as a function of arrays, which converts its inputs to tensors on `device` at every call."""

    def convert_array(array: Array) -> torch.Tensor:
        if isinstance(array, torch.Tensor):  # from a buffer on the device
            return array
        return torch.as_tensor(array if array.flags.writeable else array.copy(), device=device)

    return lambda arrays: LazyHostArrays(function({name: convert_array(array) for name, array in arrays.items()}))


class ArrayAdapter:
    """Calls a `CapturedFunction` with named arrays, and returns named arrays that are valid until the next call.

    A replay on the CPU is read and written through NumPy views of its static tensors, which avoids PyTorch's dispatch.
    """

    def __init__(self, function: CapturedFunction) -> None:
        self.function = function
        self._call_with_tensors = wrap_eager(function, function.device)
        self._run_graph: Callable[[], None] | None = None

    @property
    def is_captured(self) -> bool:
        return self.function.is_captured

    def __call__(self, arrays: Arrays) -> ArrayOutputs:
        if self._run_graph is None:
            results = self._call_with_tensors(arrays)
            self._bind_replay()
            return results
        for name, view in self._input_views:
            view[...] = arrays[name]
        self._run_graph()
        return self._output_views

    def _bind_replay(self) -> None:
        if (replay := self.function.replay) is None:
            return
        if self.function.device.type == "cpu":
            self._input_views = [(name, tensor.numpy()) for name, tensor in replay.inputs.items()]
            self._output_views = {name: tensor.numpy() for name, tensor in replay.outputs.items()}
            self._run_graph = replay.run_graph
        else:  # host tensors are copied directly into the static inputs
            self._call_with_tensors = wrap_eager(self.function, torch.device("cpu"))
