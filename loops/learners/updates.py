"""Creates the function that a learner calls for each batch, on one rank or on several."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from unigym.algorithms.model import Model
from unigym.capture import ArrayAdapter, CapturedFunction
from unigym.capture.tracing import Tensors
from unigym.core.batch import Batch
from unigym.loops.learners.metrics import UpdateMetrics, find_optimizers


@dataclass(frozen=True)
class Update:
    """A picklable call of an algorithm's `update`, which adds the gradient norms to its metrics."""

    arguments: tuple[Any, ...]
    returns_errors: bool

    def __call__(self, algorithm: Any, tensors: Tensors) -> Tensors:
        optimizers = find_optimizers(algorithm)
        for optimizer in optimizers.values():
            optimizer.gradient_norm = None
        outputs = algorithm.update(Batch(tensors), *self.arguments)
        outputs = {name: value for name, value in outputs.items() if name != "error" or self.returns_errors}
        for prefix, optimizer in optimizers.items():
            if optimizer.gradient_norm is not None:
                outputs[f"{prefix}gradient_norm"] = optimizer.gradient_norm
        return outputs


def create_update(model: Model, metrics: UpdateMetrics, *arguments: Any, returns_errors: bool = False) -> ArrayAdapter:
    """Return a function that updates `model` on a batch, and adds the update's metrics to `metrics`.

    Args:
        *arguments: Follow the batch in the call of the algorithm's `update`.
        returns_errors: Whether the function returns the per-row `error`, besides `policy/kl`.
    """
    update = Update(arguments, returns_errors)
    if model.distribute_update is None:
        return model.capture(metrics.accumulate_metrics(partial(update, model.algorithm)), model.thread_count)
    # Each rank captures the update of its own shard, and moves that shard to its own device.
    function = metrics.accumulate_metrics(model.distribute_update(model, update))
    return ArrayAdapter(CapturedFunction(function, torch.device("cpu"), is_enabled=False))
