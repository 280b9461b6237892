"""Behavioral cloning alongside any algorithm, as separate gradient steps on that algorithm's policy."""

from typing import Any

import numpy as np
import torch
from torch import nn

from unigym.algorithms.base import Algorithm
from unigym.algorithms.model import Model
from unigym.buffers import batches
from unigym.buffers.demonstrations import Demonstrations
from unigym.capture import ArrayOutputs
from unigym.capture.tracing import Tensors
from unigym.core.batch import Batch
from unigym.nets.imitation import compute_imitation_loss
from unigym.nets.optimizer import Adam, compute_flat_gradient, get_flat_vectors, list_parameters


class BehavioralCloning:
    """Trains `model`'s policy on demonstrations, with its own Adam moments.

    Args:
        owner: The algorithm whose optimizers hold the policy's parameters: `model`'s own, or its team's.
    """

    def __init__(self, model: Model, owner: Algorithm, rng: np.random.Generator) -> None:
        assert model.settings.cloning
        self.algorithm, self.settings, self.rng = model.algorithm, model.settings.cloning, rng
        self.batch_size = self.settings.batch_size or model.settings.batch_size
        policy_parameters = set(list_parameters([self.algorithm.encoder, self.algorithm.actor]))
        # A linear schedule at progress `1 - strength` multiplies the learning rate by the strength.
        self._schedule_progress = torch.zeros((), device=model.device)
        linear_settings = model.settings.model_copy(update={"learning_rate_schedule": "linear"})
        vectors = [vector for vector in get_flat_vectors(owner) if not policy_parameters.isdisjoint(vector[0])]
        with model.device:
            self.optimizers = [Adam((), linear_settings, self._schedule_progress, vector) for vector in vectors]
        self._captured_update = model.capture(self._update_policy, model.thread_count)

    def get_strength(self) -> float:
        """Return `cloning.strength`, decayed linearly to zero over `cloning.steps` decisions."""
        settings = self.settings
        return settings.strength * (max(1 - float(self.algorithm.steps) / settings.steps, 0) if settings.steps else 1)

    def run_update(self, demos: Demonstrations, strength: float) -> ArrayOutputs:
        """Take one gradient step, at `strength` times the algorithm's learning rate."""
        self._schedule_progress.fill_(1 - strength)
        starts = demos.sample_starts(max(self.batch_size // demos.window, 1), self.rng)
        return self._captured_update(batches.gather_decisions(demos.storage, starts, demos.window)[1])

    def state_dict(self) -> dict[str, Any]:
        return dict(nn.ModuleList(self.optimizers).state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        nn.ModuleList(self.optimizers).load_state_dict(state)

    def _update_policy(self, tensors: Tensors) -> Tensors:
        batch, algorithm = Batch(tensors), self.algorithm
        loss = batch.mean(
            compute_imitation_loss(algorithm.actor, algorithm.encoder(batch.seen), batch.mask, batch.action)
        )
        gradients = [compute_flat_gradient(loss, optimizer.weights, retain_graph=True) for optimizer in self.optimizers]
        for optimizer, flat_gradient in zip(self.optimizers, gradients):
            optimizer.step(flat_gradient)
        return {"loss/cloning": loss}
