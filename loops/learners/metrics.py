"""A learner's metrics: the means over its updates, and the current values of its schedules."""

from collections.abc import Iterable
from math import isfinite

import numpy as np
import torch

from unigym.algorithms.model import Model
from unigym.buffers.reward_normalizer import RewardNormalizer
from unigym.capture import ArrayOutputs
from unigym.capture.tracing import TensorFunction, Tensors
from unigym.core.arrays import Array, cast_array
from unigym.core.errors import DivergenceError
from unigym.nets.critics import QNetwork
from unigym.nets.optimizer import Adam
from unigym.nets.temperature import Temperature

_Layout = tuple[tuple[str, int], ...]  # the name and element count of each metric
_PER_UPDATE_OUTPUTS = ("error", "policy/kl")  # learners read these after each update


def compute_explained_variance(values: Array, targets: Array) -> Array:
    """Return 1 - Var[targets - values] / Var[targets], or 0 for constant targets."""
    variance, residual = (cast_array(x, "float64").var() for x in (targets, targets - values))
    return (variance - residual) / (variance + (variance == 0)) * (variance > 0)


def find_optimizers(algorithm: torch.nn.Module) -> dict[str, Adam]:
    """Key them by tag prefix: `optimizer/` for the attribute `optimizer`, `optimizer/actor_` for `actor_optimizer`."""
    return {
        f"optimizer/{name.removesuffix('optimizer').rstrip('_')}_".replace("/_", "/"): module
        for name, module in algorithm.named_children()
        if isinstance(module, Adam)
    }


class UpdateMetrics:
    """Sums the metrics inside the captured update, so that an update neither runs Python nor waits for the device."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._optimizers = find_optimizers(model.algorithm)
        self._sums: dict[_Layout, torch.Tensor] = {}  # each starts with the update count

    def accumulate_metrics(self, update: TensorFunction) -> TensorFunction:
        """Return a function that calls `update`, and adds its metrics to the sums."""

        def run_update(tensors: Tensors) -> Tensors:
            outputs = update(tensors)
            self._add_to_sums({name: value for name, value in outputs.items() if name != "error"})
            return {name: outputs[name] for name in _PER_UPDATE_OUTPUTS if name in outputs}

        return run_update

    def collect_means(self, latest_results: Iterable[ArrayOutputs]) -> dict[str, float]:
        """Return the means since the last call, and those of `latest_results` that are not accumulated."""
        means = {name: float(results[name].mean()) for results in latest_results for name in results if name != "error"}
        if accumulated := self._pop_means():
            means |= accumulated | self._read_schedules()
        if not all(isfinite(value) for name, value in means.items() if not name.endswith("gradient_norm")):
            raise DivergenceError(self.model.behavior)
        return means

    def _add_to_sums(self, metrics: Tensors) -> None:
        device = self.model.device
        parts = [value.detach().to(device, torch.float32).reshape(-1) for value in metrics.values()]
        layout = tuple((name, len(part)) for name, part in zip(metrics, parts))
        if layout not in self._sums:
            # A trace treats a tensor from NumPy as state, and the result of `torch.zeros` as a constant.
            zeros = np.zeros(1 + sum(map(len, parts)), np.float32)
            self._sums[layout] = torch.from_numpy(zeros).to(device)
        self._sums[layout].add_(torch.cat([torch.ones(1, device=device), *parts]))

    def _pop_means(self) -> dict[str, float]:
        """An update on another thread may write the old sums back, with their count. The next means then span more."""
        totals: dict[str, tuple[float, float]] = {}  # by name: the sum and the element count
        for layout, tensor in list(self._sums.items()):
            sums, start = tensor.cpu().numpy().astype(np.float64), 1
            tensor.zero_()
            for name, size in layout if sums[0] else ():
                total, count = totals.get(name, (0, 0))
                totals[name] = total + float(sums[start : start + size].sum()), count + size * float(sums[0])
                start += size
        return {name: total / count for name, (total, count) in totals.items() if count}

    def _read_schedules(self) -> dict[str, float]:
        algorithm, spec = self.model.algorithm, self.model.spec
        values = {f"{tag}learning_rate": float(adam.compute_learning_rate()) for tag, adam in self._optimizers.items()}
        if self.model.settings.has_normalized_rewards:
            values["reward/scale"] = RewardNormalizer(algorithm.reward_statistics.cpu().numpy()).scale
        if isinstance(temperature := getattr(algorithm, "temperature", None), Temperature):
            if spec.continuous:
                values["policy/temperature"] = float(temperature.log_continuous.detach().exp())
            if spec.branches:
                name = "policy/discrete_temperature" if spec.continuous else "policy/temperature"
                values[name] = float(temperature.log_discrete.detach().exp())
        actor = algorithm.actors[0] if algorithm.is_centralized else algorithm.actor  # type: ignore[index]
        if isinstance(actor, QNetwork):
            values["policy/epsilon"] = float(actor.compute_epsilon())
        return values
