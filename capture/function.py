"""`CapturedFunction` chooses between a graph replay and eager execution."""

import logging
from collections.abc import Callable

import torch

from unigym.capture.cuda import CudaReplay
from unigym.capture.runtime import EagerPreferredError, OnnxReplay
from unigym.capture.tracing import TensorFunction, Tensors

log = logging.getLogger("unigym")


class CapturedFunction:
    """Captures `function` at the first call and replays it, or runs it eagerly if it cannot be captured.

    Args:
        function: Maps named tensors on `device` to named tensors.
        thread_count: The intra-op thread count of a replay on the CPU.
        is_enabled: If false, no capture is attempted.
        warn: Receives the message about an unexpected capture failure.

    Attributes:
        replay: The captured graph with its static tensors. None before the first call, and in eager mode.
    """

    def __init__(
        self,
        function: TensorFunction,
        device: torch.device,
        thread_count: int = 1,
        *,
        is_enabled: bool = True,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        self.function, self.device, self.thread_count, self.is_enabled = function, device, thread_count, is_enabled
        self.replay: CudaReplay | OnnxReplay | None = None
        self._warn, self._is_first_call = warn, True

    @property
    def is_captured(self) -> bool:
        return self.replay is not None

    def __call__(self, inputs: Tensors) -> Tensors:
        """Return detached outputs on `device`, valid until the next call. Input shapes and dtypes must not change."""
        if self._is_first_call:
            return self._run_first_call(inputs)
        if self.replay is None:
            return {name: tensor.detach() for name, tensor in self.function(inputs).items()}
        for name, static_input in self.replay.inputs.items():
            static_input.copy_(inputs[name].detach(), non_blocking=True)
        self.replay.run_graph()
        return self.replay.outputs

    def _run_first_call(self, inputs: Tensors) -> Tensors:
        self._is_first_call, failure = False, None
        if self.is_enabled and self.device.type in ("cpu", "cuda"):
            try:
                self.replay = self._capture_graph(inputs)
            except EagerPreferredError as reason:
                log.debug("Running eagerly because of %s", reason)
            except Exception as error:
                first_line = str(error).strip().partition("\n")[0]
                failure = f"{type(error).__name__}: {first_line:.200}"
        outputs = self(inputs)  # before the warning: an error in `function` itself is raised again here
        if failure:
            self._warn(f"Graph capture failed ({failure}). The function runs eagerly, which is correct but slower.")
        return outputs

    def _capture_graph(self, inputs: Tensors) -> CudaReplay | OnnxReplay:
        static_inputs = {name: x.detach().clone(memory_format=torch.contiguous_format) for name, x in inputs.items()}
        if self.device.type == "cuda":
            return CudaReplay(self.function, static_inputs)
        return OnnxReplay(self.function, static_inputs, self.thread_count)
