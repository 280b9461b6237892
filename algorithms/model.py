"""One behavior's algorithm, with its device, thread count and capture mode."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from unigym.algorithms import algorithms
from unigym.algorithms.user_code import find_uncapturable_code
from unigym.buffers.batches import make_observation_sampler
from unigym.buffers.storage import LinkedStorage, compute_row_bytes
from unigym.capture import ArrayAdapter, ArrayFunction, CapturedFunction
from unigym.capture.tracing import TensorFunction
from unigym.core import machine
from unigym.core.errors import DivergenceError, UsageError
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.images import image_encoders

log = logging.getLogger("unigym")


def _check_spec(behavior: str, spec: Spec, algorithm: str) -> None:
    if not (spec.continuous or spec.branches) or not any(all(sensor.shape) for sensor in spec.sensors):
        raise UsageError(f"{behavior} needs at least one observation and one action, but has: {spec}.")
    action_type = "hybrid" if spec.continuous and spec.branches else "continuous" if spec.continuous else "discrete"
    if action_type not in algorithms[algorithm].actions:
        options = ", ".join(name for name in ("ppo", "sac", "td3", "dqn") if action_type in algorithms[name].actions)
        raise UsageError(f"{algorithm} cannot take the {action_type} actions of {behavior}. Try {options}.")


class Model:
    """An algorithm's networks for one behavior.

    Args:
        algorithm_name: A key of the `algorithms` registry.
        device: A PyTorch device, or `auto` to choose by the model's size.
        thread_count: The intra-op thread count for updates on the CPU, or None to choose by the model's size.
        is_capture_enabled: If false, every function runs eagerly.

    Attributes:
        distribute_update: With several learners, takes a model and an `Update`, and returns a function that runs it on
            all ranks.
        min_window_count: The windows that a batch needs for `distribute_update` to split it.
    """

    distribute_update: Callable[["Model", Any], TensorFunction] | None = None
    min_window_count = 0

    def __init__(
        self,
        behavior: str,
        spec: Spec,
        algorithm_name: str,
        settings: ModelSettings,
        device: str = "auto",
        thread_count: int | None = None,
        is_capture_enabled: bool = True,
    ) -> None:
        _check_spec(behavior, spec, algorithm_name)
        image_encoders.check_name(settings.image_encoder)
        self.behavior, self.spec, self.algorithm_name, self.settings = behavior, spec, algorithm_name, settings
        self.is_capture_enabled = is_capture_enabled
        self._function_caches: list[dict[int, ArrayFunction]] = []
        self._logged_messages: set[str] = set()
        create_algorithm = algorithms[algorithm_name].create_for_behavior
        self.algorithm = create_algorithm(spec, settings)
        multiplication_count = settings.batch_size * self._count_multiplications()
        self.device = machine.choose_device(device, multiplication_count)
        is_eager = self.algorithm.encoder.image_encoder is not None
        self.thread_count = thread_count or machine.choose_thread_count(multiplication_count, is_eager=is_eager)
        if self.device.type != "cpu":
            # Moving the module would separate its weights from their optimizer's flat vector.
            with self.device:
                self.algorithm = create_algorithm(spec, settings)

    @property
    def memory_size(self) -> int:
        return self.algorithm.encoder.memory_size

    @property
    def row_bytes(self) -> int:
        """The size in bytes of one storage row."""
        return compute_row_bytes(self.spec, self.memory_size)

    def create_function_cache(self) -> dict[int, ArrayFunction]:
        """Return a dict for captured functions, which `clear_function_caches` empties."""
        self._function_caches.append({})
        return self._function_caches[-1]

    def clear_function_caches(self) -> None:
        """Call this when the weights move in memory, since a captured function holds their addresses."""
        for cache in self._function_caches:
            cache.clear()

    def capture(
        self, function: TensorFunction, thread_count: int = 1, networks: Sequence[torch.nn.Module] = ()
    ) -> ArrayAdapter:
        """Return `function` as a function of NumPy arrays, which is captured at its first call.

        Args:
            function: Maps named tensors on the model's device to named tensors. See `CapturedFunction`.
            thread_count: The intra-op thread count of a replay on the CPU.
            networks: The modules that `function` calls, by default the algorithm. User code in them disables capture.

        Returns:
            The adapter. Its `function` attribute takes and returns tensors.
        """
        is_enabled = self.is_capture_enabled and not self._find_uncapturable_code(networks)
        warn = partial(self._log_once, logging.WARNING)
        return ArrayAdapter(CapturedFunction(function, self.device, thread_count, is_enabled=is_enabled, warn=warn))

    def log_eager_code(self, reward_modules: Iterable[torch.nn.Module]) -> None:
        """Log the user code that prevents capture, in the algorithm and in `reward_modules`."""
        names = {*self._find_uncapturable_code(()), *find_uncapturable_code(reward_modules)}
        for name in sorted(names) if self.is_capture_enabled else ():
            self._log_once(
                logging.INFO,
                f"{name} is user code, so it runs eagerly. If it keeps all its state in tensors that it updates in "
                "place, set `capturable = True` on it to run faster.",
            )

    def update_normalizers(self, storage: LinkedStorage, rows: np.ndarray) -> None:
        """Update the observation statistics from the row indices `rows`, if `normalize` is set."""
        if self.settings.normalize and len(rows):
            self.algorithm.encoder.update_normalizers(make_observation_sampler(storage, rows))

    def copy_weights(self) -> dict[str, torch.Tensor]:
        """Return a CPU copy of the algorithm's `state_dict`, or raise if it is not finite."""
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in self.algorithm.state_dict().items()}
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise DivergenceError(self.behavior)
        return weights

    def _find_uncapturable_code(self, networks: Sequence[torch.nn.Module]) -> set[str]:
        if networks:
            return find_uncapturable_code(networks)
        # A team member's `algorithm` is a built-in module, even if the registered class is the user's.
        return find_uncapturable_code([self.algorithm], algorithms[self.algorithm_name])

    def _log_once(self, level: int, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log.log(level, "%s: %s", self.behavior, message)

    def _count_multiplications(self) -> int:
        """Estimate the count per sample over all trained networks. A convolution reuses each weight many times."""
        weights = {weight for weight in self.algorithm.parameters() if weight.requires_grad}
        weights.update(self.algorithm.encoder.parameters())  # frozen layers run too
        pixel_count = sum(sensor.shape[0] * sensor.shape[1] for sensor in self.spec.sensors if sensor.kind == "image")
        return sum(weight.numel() * (max(pixel_count // 100, 4) if weight.dim() == 4 else 1) for weight in weights)


def copy_policy_weights(weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return CPU copies of the encoder and actor entries of an algorithm's `state_dict`."""
    return {name: weights[name].to("cpu", copy=True) for name in weights if name.startswith(("encoder.", "actor."))}
