"""Graph capture: traces a function of tensors once, and then replays it without running Python.

A small network's update is hundreds of tiny operators, and PyTorch spends longer dispatching each than computing it.
The trace includes the backward pass and the optimizer step. It is replayed by ONNX Runtime on a CPU and as a CUDA graph
on a GPU, neither of which needs a compiler.

A captured function must run the same operators on every call: no `.item()`, no branch on a tensor's value, and all
state between calls in tensors that are updated in place.
"""

from unigym.capture.adapter import ArrayAdapter, ArrayFunction, ArrayOutputs, Arrays, get_output, wrap_eager
from unigym.capture.function import CapturedFunction

__all__ = ["ArrayAdapter", "ArrayFunction", "ArrayOutputs", "Arrays", "CapturedFunction", "get_output", "wrap_eager"]
