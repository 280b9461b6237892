"""On-policy learning: a few epochs over each rollout, which is then discarded."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import Any, cast

import numpy as np
import torch

from unigym.algorithms.auxiliary.objectives import Objectives
from unigym.algorithms.base import OnPolicy
from unigym.algorithms.entropy_recovery import EntropyRecovery
from unigym.algorithms.model import Model
from unigym.buffers import batches
from unigym.buffers.returns import compute_advantages, compute_discounted_sums
from unigym.buffers.rollout import RolloutBuffer
from unigym.buffers.storage import LinkedStorage
from unigym.buffers.tensor_storage import upload_images
from unigym.capture import Arrays, get_output, wrap_eager
from unigym.capture.tracing import Tensors
from unigym.core import arrays
from unigym.core.arrays import Array
from unigym.core.batch import Batch
from unigym.core.settings import OnPolicySettings
from unigym.loops.learners.base import Learner
from unigym.loops.learners.kl_controller import KlController
from unigym.loops.learners.metrics import compute_explained_variance
from unigym.loops.learners.updates import create_update
from unigym.loops.progress import BehaviorProgress
from unigym.nets.layers import evaluation_mode, may_depend_on_mode

_VALUE_BATCH_LIMITS = {True: (2**22, 2**12), False: (2**26, 2**18)}  # bytes and rows, by whether on the CPU
_VISIT_DISCOUNT = 0.9


def _split_array(array: Array, size: int) -> list[Array]:
    return [array[start : start + size] for start in range(0, len(array), size)]


class OnPolicyLearner(Learner):
    buffer: RolloutBuffer

    def __init__(
        self, model: Model, objectives: Objectives, progress: BehaviorProgress, rng: np.random.Generator
    ) -> None:
        self.algorithm, self.settings = cast(OnPolicy, model.algorithm), cast(OnPolicySettings, model.settings)
        super().__init__(model, RolloutBuffer(model.spec, model.memory_size, self.settings), objectives, progress, rng)
        self.entropy_recovery = EntropyRecovery()
        self._update = create_update(model, self.metrics)
        self._evaluate_rows = wrap_eager(self._compute_values, model.device)
        max_bytes, max_row_count = _VALUE_BATCH_LIMITS[model.device.type == "cpu"]
        self._value_batch_size = min(max_bytes // model.row_bytes + 1, max_row_count)
        self._mode_dependent_networks = [self.algorithm] if may_depend_on_mode(self.algorithm) else []

    def run_pretraining(self) -> None:
        storage = self.buffer.storage
        self.model.update_normalizers(storage, storage.get_indices_since(0))
        self.objectives.run_pretraining(storage)
        storage.clear_links()  # the warm-up actions are not the policy's

    def is_update_due(self, step_count: int) -> bool:
        return self.buffer.is_full()

    def get_segment_length(self, env_count: int) -> int:
        return ceil((self.buffer.min_transition_count - self.buffer.storage.transition_count) / env_count)

    def iterate_updates(self, step_count: int) -> Iterator[None]:
        self._prepare_rewards()
        rollout = self.buffer.pop_rollout()
        indices = rollout.find_transitions()
        # This changes the policy, but the stored log-probabilities keep the ratios correct.
        self.model.update_normalizers(rollout, indices)
        return self._iterate_epochs(rollout, indices)

    def compute_targets(self, rollout: LinkedStorage, indices: Array) -> Arrays:
        """Return each row's advantage and value target, both standardized over the transitions at `indices`."""
        settings, return_normalizer = self.settings, self.algorithm.returns
        xp, parts = arrays.get_namespace(indices), _split_array(rollout.get_indices_since(0), self._value_batch_size)
        with evaluation_mode(*self._mode_dependent_networks):
            outputs = [self._evaluate_rows(batches.gather_decisions(rollout, part, 1)[1]) for part in parts]
        values, ratios = xp.concat([get_output(output, "value", indices) for output in outputs]), None
        if settings.vtrace:
            log_probs = xp.concat([get_output(output, "log_prob", indices) for output in outputs])
            ratios = xp.exp((log_probs - rollout.log_prob[: len(rollout)]).clip(max=0))
        advantage = compute_advantages(rollout, values, settings.gamma, settings.gae_lambda, settings.horizon, ratios)
        target = values + (advantage if ratios is None else ratios * advantage)
        return_normalizer.update(torch.as_tensor(target[indices]))
        explained_variance = compute_explained_variance(values[indices], target[indices])
        self.latest_results["critic"] = {"policy/explained_variance": explained_variance}
        is_recovering = xp.zeros(len(rollout), dtype=bool, device=indices.device)
        if settings.entropy_recovery:
            advantage = self.entropy_recovery.adjust_advantages(advantage, rollout, indices)
            if arrays.may_be_true(is_active := self.entropy_recovery.is_active):
                is_recovering |= is_active
                self.latest_results["entropy recovery"] = {"policy/entropy_recovery": is_recovering[:1] * 1.0}
        advantage = (advantage - advantage[indices].mean()) / (xp.std(advantage[indices], correction=0) + 1e-8)
        self.visit_counter.add_rows(rollout, rollout.next_indices[indices])
        if self.visit_counter.is_enabled:
            advantage += self._compute_visit_advantages(rollout, indices)
        target = arrays.convert_like(return_normalizer(torch.as_tensor(target, device=self.model.device)), indices)
        names = self.buffer.log_prob_columns if settings.vtrace and self.algorithm.recenters_clipping else ()
        columns = {name: xp.concat([get_output(output, name, indices) for output in outputs]) for name in names}
        return columns | {"advantage": advantage, "target": target, "is_recovering_entropy": is_recovering}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "entropy_recovery": self.entropy_recovery.state_dict(),
            "learning_rate_factor": float(self.algorithm.learning_rate_factor),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.entropy_recovery = EntropyRecovery(**state["entropy_recovery"])
        self.algorithm.learning_rate_factor.fill_(state["learning_rate_factor"])

    def _compute_visit_advantages(self, rollout: LinkedStorage, indices: Array) -> Array:
        """Return the bonuses of the next few steps. They bypass the critic, whose errors would exceed them."""
        links, bonuses = rollout.next_indices[: len(rollout)], np.zeros(len(rollout), np.float32)
        bonuses[indices] = self.visit_counter.compute_bonuses(rollout, links[indices])
        return compute_discounted_sums(bonuses, _VISIT_DISCOUNT, links)

    def _prepare_rewards(self) -> None:
        """Change each reward once, before unfinished trajectories move to the next rollout with their rewards."""
        storage = self.buffer.storage
        indices = storage.find_transitions()
        if "is_rewarded" in storage.columns:
            indices = indices[storage.columns["is_rewarded"][indices] == 0]
        if not len(indices):
            return
        if self.settings.has_normalized_rewards:
            next_indices = storage.next_indices[indices]
            self.reward_normalizer.clip_outlier(storage, next_indices)
            self.reward_normalizer.scale_by_rewards(storage, next_indices)
            storage.reward[next_indices] *= self.reward_normalizer.scale
        self.objectives.add_rewards(storage, indices)
        if self.settings.whole_trajectories:
            storage.get_or_add_column("is_rewarded")[indices] = 1

    def _iterate_epochs(self, rollout: LinkedStorage, indices: Array) -> Iterator[None]:
        window = self.settings.window
        columns = {name: rollout.columns[name] for name in self.buffer.log_prob_columns}
        is_uploaded = self.model.device.type == "cuda" and not self.visit_counter.is_enabled
        source = upload_images(rollout, self.model.device) if is_uploaded else rollout
        columns |= yield from self.executor.call_function(self.compute_targets, source, indices)

        def gather(starts: Array) -> Arrays:
            rows, batch = batches.gather_decisions(source, starts, window)
            return batch | {name: column[rows] for name, column in columns.items()}

        starts = indices[arrays.find_true(rollout.age[indices] % window == 0)] if window > 1 else indices
        if update_on_rollout := getattr(self.algorithm, "update_on_rollout", None):
            update = wrap_eager(lambda tensors: update_on_rollout(Batch(tensors)), self.model.device)
            self.latest_results["rollout"] = update(gather(starts))
        # Capture needs minibatches of one size, so an epoch may omit a few rows or repeat a few.
        minibatch_count = max(round(len(starts) / self.windows_per_batch), 1)
        factor, target_kl = self.algorithm.learning_rate_factor, getattr(self.settings, "target_kl", None)
        controller = KlController(factor, target_kl, minibatch_count) if target_kl else None
        for minibatch in self._iterate_minibatches(gather, starts, minibatch_count):
            results = yield from self.executor.call_function(self._update, minibatch)
            self.latest_results["minibatch"] = results
            self.complete_update(rollout)
            if (
                controller
                and "policy/kl" in results
                and controller.add_estimate(get_output(results, "policy/kl", starts))
            ):
                break
            yield
        if controller and controller.estimates:
            controller.adapt_factor(1 - 0.9 * self.scheduled_fraction if self.model.spec.continuous else 1)
            self.latest_results["learning rate"] = {
                "policy/learning_rate_factor": arrays.convert_like(factor.clone(), starts)
            }

    def _iterate_minibatches(self, gather: Callable[[Array], Arrays], starts: Array, count: int) -> Iterator[Arrays]:
        """Yield `count` minibatches for each epoch."""
        for _ in range(self.settings.epochs):
            shuffled = arrays.resize_vector(arrays.shuffle_vector(starts, self.rng), count * self.windows_per_batch)
            for group in _split_array(shuffled.reshape(count, -1), self.batches_per_gather):
                yield from batches.iterate_batches(batches.split_into_batches(gather(group.ravel()), len(group)))

    @torch.no_grad()
    def _compute_values(self, tensors: Tensors) -> Tensors:
        algorithm, batch = self.algorithm, Batch(tensors)
        outputs = {"value": algorithm.returns.denormalize(algorithm.predict_masked_values(batch.seen, batch.mask))}
        if self.settings.vtrace:
            outputs |= algorithm.compute_log_probs(batch)
        return outputs
