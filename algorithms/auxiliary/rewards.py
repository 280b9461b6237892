"""Training and evaluating one behavior's reward modules."""

from functools import partial
from typing import Any

import numpy as np
import torch

from unigym.algorithms.model import Model
from unigym.algorithms.rewards import reward_modules
from unigym.algorithms.rewards.base import Reward
from unigym.buffers import batches
from unigym.buffers.demonstrations import Demonstrations
from unigym.buffers.storage import LinkedStorage, compute_row_bytes
from unigym.capture import ArrayFunction, ArrayOutputs
from unigym.capture.tracing import Tensors
from unigym.core import interrupts
from unigym.core.batch import Batch
from unigym.core.errors import UsageError
from unigym.nets.layers import evaluation_mode

_SCORE_BATCH_BYTES = 2**22


class RewardModuleGroup:
    """The modules that `model.settings.rewards` enables, by name in `modules`."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.modules: dict[str, Reward] = {}
        for name, values in model.settings.rewards.items():
            if values is not None:
                module_class = reward_modules[name]
                settings = module_class.Settings.model_validate(values)
                with model.device:
                    self.modules[name] = module_class(model.spec, settings, model.settings)
        self._demo_storage: LinkedStorage | None = None
        self._latest_results: dict[str, ArrayOutputs] = {}
        self._update_functions = {
            name: model.capture(partial(self._update_module, name), model.thread_count, [module])
            for name, module in self.modules.items()
        }
        self._score_functions: dict[int, ArrayFunction] = {}  # by batch size, a power of two
        self._max_batch_size = 1 << min((_SCORE_BATCH_BYTES // compute_row_bytes(model.spec, 0)).bit_length(), 9)

    def set_demonstrations(self, demos: Demonstrations) -> None:
        self._demo_storage = demos.storage
        for module in self.modules.values():
            module.set_demonstrations(demos)

    def run_pretraining(self, storage: LinkedStorage) -> None:
        for name, module in self.modules.items():
            for _ in range(module.settings.pretrain):
                interrupts.raise_if_pending()
                self._run_update(name, storage)

    def observe_rows(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        """Pass new rows to the modules. Call this before `compute_rewards` on any of them."""
        for module in self.modules.values():
            module.observe_rows(storage, indices)

    def run_updates(self, storage: LinkedStorage, update_count: int) -> None:
        for name, module in self.modules.items():
            if module.settings.every and update_count % module.settings.every == 0:
                self._run_update(name, storage)

    def compute_rewards(self, storage: LinkedStorage, indices: np.ndarray) -> np.ndarray:
        """Return the sum of the modules' rewards for the transitions that start at `indices`, of shape (rows,)."""
        is_demo, row_count = storage is self._demo_storage, len(indices)
        batch_size = min(1 << (row_count - 1).bit_length(), self._max_batch_size)
        if batch_size not in self._score_functions:
            networks = list(self.modules.values())
            self._score_functions[batch_size] = self.model.capture(
                self._compute_scores, self.model.thread_count, networks
            )
        compute_scores, parts = self._score_functions[batch_size], []
        for batch_indices in np.resize(indices, (-(-row_count // batch_size), batch_size)):
            outputs = compute_scores(batches.gather_single_steps(storage, batch_indices, is_demonstration=is_demo))
            parts.append({name: outputs[name].copy() for name in outputs})
        scores, total = batches.concatenate_batches(parts), np.zeros(row_count, np.float32)
        for name, module in self.modules.items():
            rewards = module.settings.strength * module.compute_rewards(scores[name][:row_count], storage, indices)
            total += rewards
            if not is_demo:
                self._latest_results[f"{name} reward"] = {f"{name}/reward_size": np.abs(rewards)}
        return total

    def pop_results(self) -> list[ArrayOutputs]:
        results, self._latest_results = self._latest_results, {}
        return list(results.values())

    def state_dict(self) -> dict[str, Any]:
        return {name: dict(module.state_dict()) for name, module in self.modules.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, module in self.modules.items():
            try:
                module.load_state_dict(state[name])
            except (KeyError, RuntimeError):
                raise UsageError(
                    f"The checkpoint of {self.model.behavior} has no matching weights for the reward module {name!r}. "
                    f"Restore the saved value of rewards.{name}, or start a new run with --load."
                ) from None

    def _run_update(self, name: str, storage: LinkedStorage) -> None:
        if arrays := self.modules[name].sample_batch(storage, self.rng):
            self._latest_results[name] = self._update_functions[name](arrays)

    def _update_module(self, name: str, tensors: Tensors) -> Tensors:
        return {f"{name}/{key}": value for key, value in self.modules[name].update(Batch(tensors)).items()}

    @torch.no_grad()
    def _compute_scores(self, tensors: Tensors) -> Tensors:
        with evaluation_mode(*self.modules.values()):
            return {name: module(Batch(tensors)) for name, module in self.modules.items()}
