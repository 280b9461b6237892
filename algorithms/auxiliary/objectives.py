"""The objectives that are trained alongside an algorithm's own loss: reward modules and behavioral cloning."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from unigym.algorithms.auxiliary.cloning import BehavioralCloning
from unigym.algorithms.auxiliary.rewards import RewardModuleGroup
from unigym.algorithms.base import Offline
from unigym.algorithms.model import Model
from unigym.buffers.demonstrations import Demonstrations
from unigym.buffers.storage import LinkedStorage
from unigym.capture import ArrayOutputs
from unigym.core import interrupts
from unigym.nets.layers import evaluation_mode


class Objectives(ABC):
    """A learner's interface to the auxiliary objectives of one behavior or one team.

    Attributes:
        demos: Demonstrations with `model`'s spec, which an off-policy learner mixes into its batches.
        reward_group: The reward modules in `model`'s settings, which an off-policy learner applies when it samples.
    """

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.rng = model, rng
        self.demos: Demonstrations | None = None
        self.reward_group = RewardModuleGroup(model, rng)
        model.log_eager_code(self.reward_group.modules.values())

    def set_demonstrations(self, demos: Demonstrations) -> None:
        """Call this before the warm-up ends and before `load_state_dict`."""
        self.demos = demos
        self.reward_group.set_demonstrations(demos)
        if isinstance(self.model.algorithm, Offline):
            self.model.algorithm.dataset_size.fill_(len(demos.transition_indices))

    @abstractmethod
    def run_pretraining(self, storage: LinkedStorage) -> None:
        """Pretrain on the demonstrations and on the warm-up rows in `storage`."""

    @abstractmethod
    def run_updates(self, storage: LinkedStorage, update_count: int) -> None:
        """Run the updates that follow the algorithm's gradient step number `update_count` on `storage`."""

    @abstractmethod
    def add_rewards(self, rollout: LinkedStorage, indices: np.ndarray) -> None:
        """Add the reward modules' output to `rollout.reward`, for the transitions that start at `indices`."""

    @abstractmethod
    def pop_results(self) -> list[ArrayOutputs]:
        """Return the latest metrics of each kind of update that has run since the last call."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class AuxiliaryObjectives(Objectives):
    """One behavior's reward modules and behavioral cloning."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        super().__init__(model, rng)
        self.cloning = BehavioralCloning(model, model.algorithm, rng) if model.settings.cloning else None
        self._cloning_results: list[ArrayOutputs] = []

    def run_pretraining(self, storage: LinkedStorage) -> None:
        if self.demos:
            self.model.update_normalizers(self.demos.storage, np.arange(len(self.demos.storage)))
        self.reward_group.run_pretraining(storage)
        for update_count in range(self.cloning.settings.warm_start if self.cloning else 0):
            interrupts.raise_if_pending()
            self._run_cloning_update(1)
            self._refresh_demo_memory(update_count)

    def run_updates(self, storage: LinkedStorage, update_count: int) -> None:
        self.reward_group.run_updates(storage, update_count)
        if self.cloning:
            self._run_cloning_update(self.cloning.get_strength())
        self._refresh_demo_memory(update_count)

    def add_rewards(self, rollout: LinkedStorage, indices: np.ndarray) -> None:
        if self.reward_group.modules:
            self.reward_group.observe_rows(rollout, np.arange(len(rollout)))
            rollout.reward[rollout.next_indices[indices]] += self.reward_group.compute_rewards(rollout, indices)

    def pop_results(self) -> list[ArrayOutputs]:
        cloning_results, self._cloning_results = self._cloning_results, []
        return self.reward_group.pop_results() + cloning_results

    def state_dict(self) -> dict[str, Any]:
        return {name: component.state_dict() for name, component in self._get_components().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, component in self._get_components().items():
            if name in state:
                component.load_state_dict(state[name])

    def _get_components(self) -> dict[str, Any]:
        components = {"demos": self.demos, "reward_modules": self.reward_group, "cloning": self.cloning}
        return {name: component for name, component in components.items() if component}

    def _run_cloning_update(self, strength: float) -> None:
        if self.cloning and self.demos and strength:
            self._cloning_results = [self.cloning.run_update(self.demos, strength)]

    def _refresh_demo_memory(self, update_count: int) -> None:
        """Recompute the demonstrations' recurrent states about once per epoch over them."""
        if self.demos and self.model.settings.memory:
            interval = len(self.demos.storage) // self.model.settings.batch_size + 8
            if update_count % interval == 0:
                with evaluation_mode(self.model.algorithm.encoder):
                    self.demos.propagate_memory(self.model.algorithm.encoder.step, self.model.device)
