"""Replay by ONNX Runtime, which reads the weights directly from PyTorch's memory."""

from unigym.capture.decompositions import DECOMPOSITIONS
from unigym.capture.graph import Graph, get_element_type
from unigym.capture.operators import OPERATORS
from unigym.capture.segments import compile_segments
from unigym.capture.tracing import TensorFunction, Tensors, UnsupportedOperationError
from unigym.capture.translator import Translator


class EagerPreferredError(UnsupportedOperationError):
    """The function is deliberately not translated, because a replay would not be faster."""


class _Session:
    def __init__(self, graph: Graph, thread_count: int) -> None:
        self._bound_tensors = graph.inputs, graph.outputs  # kept alive, since the runtime holds only their addresses
        self._session = graph.create_session(thread_count)
        self._binding = self._session.io_binding()
        for bind, tensors in ((self._binding.bind_input, graph.inputs), (self._binding.bind_output, graph.outputs)):
            for name, tensor in tensors.items():
                bind(name, "cpu", 0, get_element_type(tensor.dtype), tuple(tensor.shape), tensor.data_ptr())

    def run_graph(self) -> None:
        self._session.run_with_iobinding(self._binding)


class OnnxReplay:
    """`run_graph` reads the static tensors `inputs` and overwrites `outputs`. Unused inputs are omitted."""

    def __init__(self, function: TensorFunction, inputs: Tensors, thread_count: int) -> None:
        translator = Translator(OPERATORS, DECOMPOSITIONS)
        graph = translator.graph
        try:
            outputs = translator.trace_call(function, inputs)
        except UnsupportedOperationError as reason:
            if "convolution" in translator.operator_names:  # its gradient is up to 1.8x slower in ONNX Runtime
                raise EagerPreferredError(str(reason)) from reason
            raise
        self.outputs = {
            name: graph.add_output(translator.get_name(tensor), tensor) if tensor.numel() else tensor.detach()
            for name, tensor in outputs.items()
        }
        # New weights go to a staging buffer, since the runtime may read the old ones at any point of a run.
        self._state_updates = [
            (tensor.detach().numpy(), graph.add_output(translator.get_name(tensor), tensor).numpy())
            for address, tensor in translator.mutated_tensors.items()
            if address not in translator.intermediates
        ]
        if not graph.outputs:
            raise UnsupportedOperationError("a function with no outputs and no side effects")
        self.inputs = {
            name: tensor for name, tensor in inputs.items() if translator.find_name(tensor) and tensor.numel()
        }
        self._random_fills = translator.random_fills
        self._calls = compile_segments(graph, lambda segment: _Session(segment, thread_count).run_graph)

    def run_graph(self) -> None:
        for fill_random_input in self._random_fills:
            fill_random_input()
        for call in self._calls:
            call()
        for state, new_state in self._state_updates:
            state[...] = new_state
