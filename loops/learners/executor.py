"""Runs long updates on a background thread, so that the loop can keep serving an asynchronous simulator.

Only the computation leaves the main thread, on inputs that were gathered there, so buffers need no lock. Agents may act
on weights from two consecutive updates. That is harmless: an action's log-probability comes from the same forward pass.
"""

from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from time import perf_counter
from typing import Any, TypeVar

from torch import nn

from unigym.algorithms.model import Model
from unigym.core import wakeup
from unigym.core.registry import is_defined_in
from unigym.nets.layers import NoisyDense

_MIN_BACKGROUND_SECONDS = 0.001  # a shorter call delays the simulator less than switching threads would
_MODE_DEPENDENT_TYPES = (NoisyDense, nn.modules.dropout._DropoutNd, nn.modules.batchnorm._NormBase)

T = TypeVar("T")
_thread_pool = ThreadPoolExecutor(1, "learner")


def wait_for_background_updates() -> None:
    """Return once no update is running, so that the weights can be copied or replaced."""
    _thread_pool.submit(int).result()


def _is_thread_safe(module: nn.Module) -> bool:
    """Acting switches the networks to eval mode, which must not affect a concurrent update."""
    is_builtin = is_defined_in(type(module), "unigym") or is_defined_in(type(module), "torch")
    return is_builtin and not isinstance(module, _MODE_DEPENDENT_TYPES)


class UpdateExecutor:
    """Calls one learner's updates. They stay inline until the simulator has once asked for a pause."""

    def __init__(self, model: Model) -> None:
        # A GPU already runs its kernels asynchronously.
        self._is_supported = model.device.type == "cpu" and all(map(_is_thread_safe, model.algorithm.modules()))
        self._is_enabled = False
        self._seconds: dict[Callable[..., Any], float] = {}  # of each function's last call
        self._future: Future | None = None

    def call_function(self, function: Callable[..., T], *arguments: Any) -> Generator[None, None, T]:
        """Use as `result = yield from call_function(...)`. It yields while the call is in the background."""
        if not self._is_enabled or self._seconds.get(function, 0) < _MIN_BACKGROUND_SECONDS:
            return self._time_call(function, *arguments)
        future = self._future = _thread_pool.submit(self._time_call, function, *arguments)
        future.add_done_callback(lambda _: wakeup.notify_waiters())
        while not future.done():
            yield
        self._future = None
        return future.result()

    def wait_for_call(self, should_pause: Callable[[], bool]) -> bool:
        """Wait until the background call is done or `should_pause` is true, and return whether to pause."""
        if future := self._future:
            wakeup.wait_until(lambda: future.done() or should_pause())
        if is_paused := should_pause():
            self._is_enabled = self._is_supported
        return is_paused

    def _time_call(self, function: Callable[..., T], *arguments: Any) -> T:
        start_time = perf_counter()
        result = function(*arguments)
        self._seconds[function] = perf_counter() - start_time
        return result
