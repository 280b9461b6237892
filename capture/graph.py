"""A builder for ONNX graphs."""

import importlib.util
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from importlib.machinery import PathFinder
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unigym.capture.tracing import UnsupportedOperationError

_ELEMENT_TYPES = {torch.float32: 1, torch.uint8: 2, torch.int32: 6, torch.int64: 7, torch.bool: 9, torch.float64: 11}


def get_element_type(dtype: torch.dtype) -> int:
    if dtype not in _ELEMENT_TYPES:
        raise UnsupportedOperationError(str(dtype))
    return _ELEMENT_TYPES[dtype]


@cache
def _load_protobuf_module() -> Any:
    """Load only ONNX's protobuf classes, since importing the `onnx` package takes most of a second."""
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Graph:
    """An ONNX model under construction. The `add_*` methods return the name of the new value, except `add_output`."""

    def __init__(self) -> None:
        opsets = [{"domain": "", "version": 18}, {"domain": "com.microsoft", "version": 1}]
        self.model = _load_protobuf_module().ModelProto(ir_version=8, opset_import=opsets, graph={"name": "replay"})
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.break_functions: dict[str, Callable[[Tensor], None]] = {}  # by result name; see `segments`
        self._constant_names: dict[Any, str] = {}

    def add_input(self, tensor: Tensor) -> str:
        name = f"input{len(self.inputs)}"
        self.inputs[name] = tensor
        self.model.graph.input.add(name=name, type=self.describe_type(tensor))
        return name

    def add_output(self, value: str, like: Tensor) -> Tensor:
        """Return a tensor with the shape and dtype of `like`, which each run fills with `value`."""
        name = value if value.startswith("value") and value not in self.outputs else self.add_node("Identity", value)
        self.outputs[name] = torch.empty(like.shape, dtype=like.dtype)
        self.model.graph.output.add(name=name, type=self.describe_type(like))
        return self.outputs[name]

    def add_constant(self, tensor: Tensor) -> str:
        data = tensor.detach().numpy().tobytes()
        key = (tensor.dtype, tensor.shape, data)
        if key not in self._constant_names:
            name = self._constant_names[key] = f"constant{len(self._constant_names)}"
            data_type = get_element_type(tensor.dtype)
            self.model.graph.initializer.add(name=name, dims=tensor.shape, data_type=data_type, raw_data=data)
        return self._constant_names[key]

    def add_integers(self, values: Sequence[int]) -> str:
        return self.add_constant(torch.from_numpy(np.array(values, np.int64)))

    def add_node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add_multi_output_node(1, op, *inputs, **attributes)[0]

    def add_multi_output_node(self, output_count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        """`op` may be prefixed with its domain, as in `com.microsoft.FusedMatMul`."""
        names = [f"value{len(self.model.graph.node)}_{index}" for index in range(output_count)]
        domain, _, op = op.rpartition(".")
        node = self.model.graph.node.add(op_type=op, domain=domain, input=inputs, output=names)
        for name, value in attributes.items():
            if isinstance(value, str):
                node.attribute.add(name=name, type="STRING", s=value.encode())
            elif isinstance(value, float):
                node.attribute.add(name=name, type="FLOAT", f=value)
            elif isinstance(value, int):
                node.attribute.add(name=name, type="INT", i=int(value))
            else:
                node.attribute.add(name=name, type="INTS", ints=value)
        return names

    @staticmethod
    def get_first_output(name: str) -> str:
        """Return the name of the first output of the node that outputs the value `name`."""
        return name.rpartition("_")[0] + "_0"

    def create_session(self, thread_count: int) -> Any:
        """Return an ONNX Runtime session on the CPU, without the nodes that no output depends on."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count, 3
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.force_spinning_stop", "1")  # spinning would starve the environments
        self.prune_nodes(output.name for output in self.model.graph.output)
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options, ["CPUExecutionProvider"])

    def prune_nodes(self, outputs: Iterable[str]) -> None:
        """Remove the nodes that none of `outputs` depends on."""
        graph, live_values = self.model.graph, set(outputs)
        for index in reversed(range(len(graph.node))):
            if live_values.isdisjoint(graph.node[index].output):
                del graph.node[index]
            else:
                live_values.update(graph.node[index].input)

    @staticmethod
    def describe_type(tensor: Tensor) -> dict[str, Any]:
        shape = {"dim": [{"dim_value": size} for size in tensor.shape]}
        return {"tensor_type": {"elem_type": get_element_type(tensor.dtype), "shape": shape}}
