"""An ONNX graph in opset 9, with named inputs and outputs whose first axis is the batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unigym.capture.graph import Graph, get_element_type

_OPSET = 9  # the only one that every Unity engine is known to import
_IR_VERSION = 4


def _describe_type(tensor: Tensor, *, is_batched: bool) -> dict[str, Any]:
    axes: list[dict[str, Any]] = [{"dim_value": size} for size in tensor.shape]
    if is_batched:
        axes[0] = {"dim_param": "batch"}
    return {"tensor_type": {"elem_type": get_element_type(tensor.dtype), "shape": {"dim": axes}}}


class ExportGraph(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.model = type(self.model)(
            ir_version=_IR_VERSION,
            opset_import=[{"version": _OPSET}],
            producer_name="pytorch",
            producer_version=str(torch.__version__),
            graph={"name": "policy"},
        )
        self._node_outputs: dict[str, list[str]] = {}

    def add_multi_output_node(self, output_count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        """Add a node unless an equal one exists: greedy and sampled actions share most of their computation."""
        key = repr((op, inputs, attributes))
        if key not in self._node_outputs or op.startswith("Random"):
            self._node_outputs[key] = super().add_multi_output_node(output_count, op, *inputs, **attributes)
        return self._node_outputs[key]

    def declare_input(self, name: str, tensor: Tensor) -> None:
        self.model.graph.input.add(name=name, type=_describe_type(tensor, is_batched=True))

    def declare_outputs(self, outputs: Mapping[str, Tensor], values: Sequence[str]) -> None:
        """Rename `values` to the keys of `outputs`, and remove what they do not depend on. No node may follow."""
        renames: dict[str, str] = {}
        for (name, tensor), value in zip(outputs.items(), values):
            renames[self.add_node("Identity", value) if value in renames else value] = name
            self.model.graph.output.add(name=name, type=_describe_type(tensor, is_batched=True))
        for node in self.model.graph.node:
            node.name = f"{node.op_type}_{node.output[0]}"
            for names in (node.input, node.output):
                names[:] = [renames.get(name, name) for name in names]
        self.prune_nodes(outputs)
        self._copy_initializers_per_use()

    def declare_constant_output(self, name: str, tensor: Tensor) -> None:
        """Barracuda looks these up among the initializers, and Sentis among the outputs."""
        graph, data = self.model.graph, tensor.numpy().tobytes()
        graph.initializer.add(name=name, dims=tensor.shape, data_type=get_element_type(tensor.dtype), raw_data=data)
        graph.output.add(name=name, type=_describe_type(tensor, is_batched=False))

    def _copy_initializers_per_use(self) -> None:
        """Barracuda's importer fails on weights shared through `Identity`, so no two nodes share one at all."""
        graph = self.model.graph
        originals, original_count = {tensor.name: tensor for tensor in graph.initializer}, len(graph.initializer)
        for node in graph.node:
            for index, name in enumerate(node.input):
                if name in originals:
                    graph.initializer.append(originals[name])
                    node.input[index] = graph.initializer[-1].name = f"{node.name}_input{index}"
        del graph.initializer[:original_count]
