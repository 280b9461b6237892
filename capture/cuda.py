"""Replay as a CUDA graph."""

import torch

from unigym.capture.tracing import RollbackTracer, TensorFunction, Tensors

_WARMUP_RUN_COUNT = 3


class CudaReplay:
    """`run_graph` reads the static tensors `inputs` and overwrites `outputs`."""

    def __init__(self, function: TensorFunction, inputs: Tensors) -> None:
        self.inputs = inputs
        # cuBLAS and cuDNN initialize on first use, which must happen on a side stream and before the capture.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARMUP_RUN_COUNT):
                RollbackTracer().trace_call(function, inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.outputs = {name: tensor.detach() for name, tensor in function(inputs).items()}

    def run_graph(self) -> None:
        self.graph.replay()
