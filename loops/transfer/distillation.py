"""Policy distillation (Rusu et al. 2016, arXiv:1511.06295) on the warm-up, in which the teacher acts.

It needs no second environment, so it also works in the Unity editor. Its updates run eagerly, since they are few.
"""

import logging
from math import inf

import numpy as np
import torch
from torch import Tensor

from unigym.algorithms.model import Model
from unigym.buffers import batches
from unigym.buffers.storage import LinkedStorage
from unigym.capture import ArrayOutputs, wrap_eager
from unigym.capture.tracing import Tensors
from unigym.core.batch import Batch, EncoderInput
from unigym.core.settings import OffPolicySettings
from unigym.core.types import Rows
from unigym.loops.callbacks.base import Callback
from unigym.loops.learners.base import BehaviorLearner
from unigym.loops.learners.executor import wait_for_background_updates
from unigym.loops.runners import PolicyRunner
from unigym.loops.state import TrainerState
from unigym.nets.imitation import compute_policy_outputs
from unigym.nets.layers import evaluation_mode
from unigym.nets.optimizer import Adam, list_parameters
from unigym.nets.transfer.networks import reset_targets

_BATCH_SIZE, _IMAGE_BATCH_SIZE = 128, 32
_LEARNING_RATE = 2e-3
_STEPS_PER_UPDATE = 4
_GREEDY_LOGIT = 5  # a teacher without a distribution prefers its greedy action by this margin
_MEMORY_REFRESH_INTERVAL = 100  # in updates
_ANCHOR_UPDATE_COUNT = 6000  # of the learner
_ANCHOR_INTERVAL = 2
_LABELS = ("greedy", "noise", "sampled", "probs")

log = logging.getLogger("unigym")


def compute_action_error(action: Tensor, target: Tensor) -> Tensor:
    """Return the squared error, (rows,). An action beyond a bound counts as that bound, if the target is there."""
    is_saturated = (target.abs() >= 1) & (action * target > 1)
    return torch.where(is_saturated, 0, action - target).square().sum(1)


class _TeacherRunner(PolicyRunner):
    """Explores, and also returns the labels. An action under known noise determines the standard deviation."""

    def select_action(self, features: Tensor, inputs: Tensors) -> Tensors:
        actor, mask = self.model.algorithm.actor, inputs["mask"]
        noise = torch.randn(len(features), self.spec.continuous, device=features.device)
        with evaluation_mode(actor):
            greedy, categorical = compute_policy_outputs(actor, features, mask)
            action, _ = actor.explore(features, mask, noise)
        probs = categorical.probs
        if not actor.is_stochastic:
            probs = (actor.branches.one_hot(categorical.mode()) * _GREEDY_LOGIT + categorical.mask_penalty).softmax(2)
        sampled = action.continuous.clamp(-1, 1)
        labels = dict(zip(_LABELS, (greedy.clamp(-1, 1), noise, sampled, probs.flatten(1))))
        return {"continuous": sampled, "discrete": action.discrete} | labels


class Distillation:
    """Lets `teacher` act during the warm-up of `learner`, and then fits the learner's policy to it.

    Off-policy, the fit then continues at a decaying rate, since untrained Q-values would otherwise undo it.

    Args:
        teacher: A model with the learner's spec.
        is_fitted: Whether the learner's policy already equals the teacher's.
    """

    def __init__(self, learner: BehaviorLearner, teacher: Model, *, is_fitted: bool) -> None:
        self.learner, self.model, self.is_fitted = learner, learner.model, is_fitted
        self.is_finished = False
        self._runner = _TeacherRunner(teacher)
        self._storage = LinkedStorage(self.model.spec, self.model.memory_size, 1024, ring=False)
        self._anchored_update_count = self._first_update_count = 0
        algorithm, settings = self.model.algorithm, self.model.settings
        weights = list_parameters([algorithm.encoder, algorithm.actor])
        changes = {"learning_rate": 1, "learning_rate_schedule": "constant", "max_grad_norm": 1, "weight_decay": 0}
        with self.model.device:
            # The weights are views of other optimizers' vectors, so this one accumulates its step in a vector of zeros.
            steps = torch.zeros(sum(weight.numel() for weight in weights))
            self._optimizer = Adam((), settings.model_copy(update=changes), torch.zeros(()), (weights, steps))
        self._compute_step = wrap_eager(self._minimize_loss, self.model.device)
        learner.progress.select_warmup_actions = self._select_actions

    def run_updates(self, *, is_last_call: bool = False) -> None:
        """Fit the policy once the warm-up is over, or the run is. Afterwards, follow the learner's updates."""
        learner = self.learner
        if learner.progress.is_warming_up and not is_last_call:
            return
        if learner.progress.select_warmup_actions:
            learner.progress.select_warmup_actions = None
            self._anchored_update_count = self._first_update_count = learner.update_count
        if not len(self._storage):
            self.is_finished = True
        elif not self.is_fitted:
            self._fit_policy()
            self.is_fitted, self.is_finished = True, not isinstance(self.model.settings, OffPolicySettings)
        while not self.is_finished and self._anchored_update_count + _ANCHOR_INTERVAL <= learner.update_count:
            done_count = self._anchored_update_count - self._first_update_count
            self._update_policy(self.model.settings.learning_rate * (1 - done_count / _ANCHOR_UPDATE_COUNT))
            self._anchored_update_count += _ANCHOR_INTERVAL
            self.is_finished = done_count + _ANCHOR_INTERVAL >= _ANCHOR_UPDATE_COUNT

    def _select_actions(self, rows: Rows) -> ArrayOutputs:
        self._runner.reset_recurrent_state(rows)
        outputs, storage = self._runner.compute_actions(rows), self._storage
        storage.add(rows, None, ended=False)
        for name in _LABELS:
            storage.get_or_add_column(name, outputs[name].shape[1:])[storage.last_indices] = outputs[name]
        return {name: outputs[name] for name in ("continuous", "discrete")}

    def _fit_policy(self) -> None:
        model, row_count = self.model, len(self._storage)
        log.info("%s: distilling the saved policy from %s decisions.", model.behavior, f"{row_count:,}")
        model.update_normalizers(self._storage, np.arange(row_count))
        update_count = max(model.settings.distillation_steps // _STEPS_PER_UPDATE, 1)
        losses = [self._update_policy(_LEARNING_RATE * (1 - index / update_count)) for index in range(update_count)]
        reset_targets(model.algorithm)
        log.info("%s: the distillation loss fell from %.3g to %.3g.", model.behavior, losses[0], np.mean(losses[-20:]))

    def _update_policy(self, learning_rate: float) -> float:
        wait_for_background_updates()
        storage, window, optimizer = self._storage, self.model.settings.window, self._optimizer
        if storage.memory_size and int(optimizer.steps) % _MEMORY_REFRESH_INTERVAL == 0:
            self._refresh_memory()
        has_images = any(sensor.kind == "image" for sensor in storage.spec.sensors)
        window_count = max((_IMAGE_BATCH_SIZE if has_images else _BATCH_SIZE) // window, 2)
        starts = self.learner.rng.choice(np.flatnonzero(storage.age[: len(storage)] % window == 0), window_count)
        indices, arrays = batches.gather_decisions(storage, starts, window)
        arrays |= {name: storage.columns[name][indices] for name in _LABELS}
        loss = self._compute_step(arrays | {"weight": (indices >= 0).astype(np.float32)})["loss"]
        for weight, step in zip(optimizer.weights, optimizer.flat.split([w.numel() for w in optimizer.weights])):
            weight.data.add_(step.view_as(weight), alpha=learning_rate)
        optimizer.flat.zero_()
        return float(loss)

    def _minimize_loss(self, tensors: Tensors) -> Tensors:
        batch, actor = Batch(tensors), self.model.algorithm.actor
        features = self.model.algorithm.encoder(batch.seen)
        greedy, categorical = compute_policy_outputs(actor, features, batch.mask)
        probs = tensors["probs"].view_as(categorical.log_probs)
        divergence = (torch.xlogy(probs, probs) - probs * categorical.log_probs).sum((1, 2))
        losses = compute_action_error(greedy, tensors["greedy"]) + divergence
        if actor.is_stochastic and actor.continuous_size:
            action, _ = actor.explore(features, batch.mask, tensors["noise"])
            losses = losses + compute_action_error(action.continuous, tensors["sampled"])
        self._optimizer.minimize(loss := batch.mean(losses))
        return {"loss": loss}

    @torch.no_grad()
    def _refresh_memory(self) -> None:
        """Unroll the student over the recorded episodes, since each window starts from its recurrent state."""
        storage, encoder, device = self._storage, self.model.algorithm.encoder, self.model.device
        indices = np.flatnonzero(storage.age[: len(storage)] == 0)
        while len(indices := indices[storage.next_indices[indices] >= 0]):
            arrays = *batches.gather_observations(storage, indices).values(), storage.memory[indices]
            *obs, memory = (torch.as_tensor(array, device=device) for array in arrays)
            with evaluation_mode(encoder):
                memory = encoder.step(EncoderInput(tuple(obs), memory))[1]
            indices = storage.next_indices[indices]
            storage.memory[indices] = memory.cpu().numpy()


class DistillationCallback(Callback):
    """Must precede the callbacks that evaluate and save, so that a run that stops in its warm-up keeps the policy."""

    def __init__(self) -> None:
        self.next_step = inf
        self._distillations: list[Distillation] = []

    def add_distillation(self, distillation: Distillation) -> None:
        self._distillations.append(distillation)
        self.next_step = 0

    def on_step(self, state: TrainerState) -> None:
        state.timer.start_phase("learning")
        for distillation in self._distillations:
            distillation.run_updates()
        state.timer.start_phase("logging")
        self._distillations = [each for each in self._distillations if not each.is_finished]
        self.next_step = 0 if self._distillations else inf

    def on_training_end(self, state: TrainerState) -> None:
        for distillation in self._distillations if state.stopped_by != "error" else ():
            distillation.run_updates(is_last_call=True)
