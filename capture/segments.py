"""Graph breaks: a function that ONNX Runtime cannot run, such as an all-reduce, runs between segments of a replay."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode

from unigym.capture.graph import Graph
from unigym.capture.translator import Translator

_BREAK_OPERATOR = "GraphBreak"


def call_outside_graph(function: Callable[[Tensor], None], tensor: Tensor) -> Tensor:
    """Return `tensor` after `function` has changed it in place. `tensor` must be a contiguous temporary.

    A trace for ONNX Runtime does not call `function`, but each replay does. CUDA graphs are not supported.
    """
    translator = _get_current_dispatch_mode()
    if isinstance(translator, Translator):
        name = translator.add_node(_BREAK_OPERATOR, tensor)
        translator.graph.break_functions[name] = function
        translator.register_name(tensor, translator.add_node("Identity", name))  # which may become a graph output
    else:
        function(tensor)
    return tensor


def compile_segments(graph: Graph, compile_graph: Callable[[Graph], Callable[[], None]]) -> list[Callable[[], None]]:
    """Return the calls that replay `graph`: those of its segments, and of the break functions between them.

    Args:
        compile_graph: Returns a function that runs a graph without breaks on its input and output tensors.
    """
    if not graph.break_functions:
        return [compile_graph(graph)]
    graph.prune_nodes(graph.outputs)
    nodes, tensors, start = list(graph.model.graph.node), graph.inputs | graph.outputs, 0
    calls: list[Callable[[], None]] = []
    for end in [*(index for index, node in enumerate(nodes) if node.op_type == _BREAK_OPERATOR), len(nodes)]:
        live_names = {*graph.outputs, *(name for node in nodes[end:] for name in node.input)}
        if start < end:
            calls.append(compile_graph(_extract_segment(graph, nodes[start:end], live_names, tensors)))
        if end < len(nodes):
            (argument,), (result,) = nodes[end].input, nodes[end].output
            tensors[result] = tensors[argument]
            calls.append(partial(graph.break_functions[result], tensors[result]))
        start = end + 1
    return calls


def _extract_segment(graph: Graph, nodes: list[Any], live_names: set[str], tensors: dict[str, Tensor]) -> Graph:
    """Return a graph of `nodes` whose outputs are in `live_names`, and add the new ones to `tensors`."""
    segment = Graph()
    definition, read_names = segment.model.graph, {name for node in nodes for name in node.input}
    written_names = [name for node in nodes for name in node.output]
    definition.node.extend(nodes)
    definition.initializer.extend(value for value in graph.model.graph.initializer if value.name in read_names)
    for name in sorted(read_names.difference(written_names).intersection(tensors)):
        segment.inputs[name] = tensors[name]
        definition.input.add(name=name, type=segment.describe_type(tensors[name]))
    output_names = [name for name in written_names if name in live_names]
    for name in output_names:
        definition.output.add(name=name)
    if new_names := [name for name in output_names if name not in tensors]:
        tensors |= _evaluate_values(segment, new_names)
    segment.outputs = {name: tensors[name] for name in output_names}
    return segment


def _evaluate_values(graph: Graph, names: list[str]) -> dict[str, Tensor]:
    """Run `graph` once, since it does not record the shapes and dtypes of its intermediate values."""
    values = graph.create_session(1).run(names, {name: x.detach().numpy() for name, x in graph.inputs.items()})
    return {name: torch.tensor(value) for name, value in zip(names, values)}
