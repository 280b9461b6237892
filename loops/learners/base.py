"""The learner interface. A learner decides when a behavior's model is updated, and from which batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any
from zlib import crc32

import numpy as np

from unigym.algorithms.auxiliary.objectives import Objectives
from unigym.algorithms.model import Model
from unigym.buffers.base import Buffer, TransitionWriter
from unigym.buffers.reward_normalizer import RewardNormalizer
from unigym.buffers.storage import LinkedStorage
from unigym.buffers.visit_counter import VisitCounter
from unigym.capture import ArrayOutputs
from unigym.loops.agent import BudgetWriter
from unigym.loops.learners.executor import UpdateExecutor
from unigym.loops.learners.metrics import UpdateMetrics
from unigym.loops.progress import BehaviorProgress

_GATHER_BYTES = 2**20


def create_behavior_rng(seed: int, behavior: str) -> np.random.Generator:
    return np.random.default_rng([seed, crc32(behavior.encode())])


class BehaviorLearner(ABC):
    """What the trainer sees of one behavior's learning, whether it learns alone or in a team.

    Attributes:
        writer: Receives the behavior's transitions.
        update_count: Gradient steps so far.
        rng: Samples the batches and the warm-up actions.
    """

    writer: TransitionWriter
    update_count: int

    def __init__(
        self, model: Model, objectives: Objectives, progress: BehaviorProgress, rng: np.random.Generator
    ) -> None:
        self.model, self.objectives, self.progress, self.rng = model, objectives, progress, rng

    @property
    def teammates(self) -> list[str]:
        """The behaviors that learn together with this one, itself included."""
        return [self.model.behavior]

    @property
    @abstractmethod
    def has_rows(self) -> bool:
        """Whether the buffer holds rows, to which open episodes can link."""

    @abstractmethod
    def run_updates(self, should_pause: Callable[[], bool]) -> None:
        """Run the updates that are due, until `should_pause` returns true."""

    @abstractmethod
    def end_warm_up(self) -> None: ...

    @abstractmethod
    def collect_metrics(self) -> dict[str, float]:
        """Return the mean metrics of the updates since the last call, if there were any. This waits for the device."""

    def get_team_weights(self) -> dict[str, Any] | None:
        """Return the weights that the behavior shares with its team."""
        return None

    def inherit_training(self, update_count: int, team_weights: dict[str, Any] | None) -> None:
        """Continue from the run whose weights the model has just loaded."""
        self.update_count = update_count

    def state_dict(self) -> dict[str, Any]:
        return {"progress": self.progress.state_dict(), "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.progress.load_state_dict(state["progress"])
        self.rng.bit_generator.state = state["rng"]


class Learner(BehaviorLearner):
    """Updates a model from a buffer. An iteration's updates are an iterator, so they can pause for the environment."""

    visit_bonus_steps = 60_000

    def __init__(
        self,
        model: Model,
        buffer: Buffer,
        objectives: Objectives,
        progress: BehaviorProgress,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(model, objectives, progress, rng)
        self.buffer, self.writer = buffer, BudgetWriter(buffer, progress)
        self.update_count = 0
        self.reward_normalizer = RewardNormalizer(model.algorithm.reward_statistics.numpy())
        self.latest_results: dict[str | bool, ArrayOutputs] = {}  # by kind of update
        self.metrics = UpdateMetrics(model)
        settings = model.settings
        self.executor = UpdateExecutor(model)
        self.visit_counter = VisitCounter(buffer.storage, settings.effective_visit_bonus, self.visit_bonus_steps)
        self.windows_per_batch = max(settings.batch_size // settings.window, 1)
        self.batches_per_gather = _GATHER_BYTES // (model.row_bytes * settings.batch_size) + 1
        self.scheduled_fraction = 0.0  # the value of `algorithm.progress`, which may be on a device
        self._pending_updates: Iterator[None] = iter(())

    @abstractmethod
    def run_pretraining(self) -> None:
        """Learn from the warm-up and the demonstrations."""

    @abstractmethod
    def is_update_due(self, step_count: int) -> bool:
        """Return whether an iteration should start, `step_count` decisions after the warm-up."""

    @abstractmethod
    def iterate_updates(self, step_count: int) -> Iterator[None]:
        """Take the iteration's data from the buffer now, and return an iterator that runs one update per item."""

    @abstractmethod
    def get_segment_length(self, env_count: int) -> int:
        """Return how many steps of `env_count` environments to collect before the next call of `run_updates`."""

    def move_buffer(self, env_count: int) -> None:
        """Keep the buffer and the reward statistics on the model's device. Call this before any state is loaded."""
        algorithm = self.model.algorithm
        self.buffer.move_to_device(self.model.device, env_count)
        algorithm.reward_statistics = algorithm.reward_statistics.to(self.model.device)
        self.reward_normalizer = RewardNormalizer(algorithm.reward_statistics)
        self.visit_counter.is_enabled = False

    @property
    def has_rows(self) -> bool:
        return bool(len(self.buffer.storage))

    def run_updates(self, should_pause: Callable[[], bool]) -> None:
        progress = self.progress
        if progress.warmup_end_step is None:
            if self.count_remaining_warmup_steps() <= 0 or progress.is_finished:
                self.end_warm_up()
            return
        if self.is_update_due(step_count := progress.step_count - progress.warmup_end_step):
            for _ in self._pending_updates:  # iterations never overlap
                self.executor.wait_for_call(lambda: False)
            self.model.algorithm.steps.fill_(step_count)
            self._set_fraction(progress.get_fraction())
            self._pending_updates = self.iterate_updates(step_count)
        for _ in self._pending_updates:
            if self.executor.wait_for_call(should_pause):
                break

    def end_warm_up(self) -> None:
        if self.progress.warmup_end_step is None:
            self.run_pretraining()  # first, so that a resume repeats it if it is interrupted
            self.progress.warmup_end_step = self.progress.step_count

    def complete_update(self, storage: LinkedStorage) -> None:
        """Count an update on `storage`, and run the auxiliary updates that follow it."""
        self.update_count += 1
        self.objectives.run_updates(storage, self.update_count)

    def collect_metrics(self) -> dict[str, float]:
        latest, self.latest_results = [*self.latest_results.values(), *self.objectives.pop_results()], {}
        return self.metrics.collect_means(latest)

    def state_dict(self) -> dict[str, Any]:
        algorithm = self.model.algorithm
        return super().state_dict() | {
            "update_count": self.update_count,
            "schedule": [float(algorithm.steps), float(algorithm.progress)],
            "buffer": self.buffer.state_dict(),
            "objectives": self.objectives.state_dict(),
            "visit_counter": self.visit_counter.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.update_count = state["update_count"]
        self.model.algorithm.steps.fill_(state["schedule"][0])
        self._set_fraction(state["schedule"][1])
        if state["buffer"]:
            self.buffer.load_state_dict(state["buffer"])
        self.objectives.load_state_dict(state["objectives"])
        self.visit_counter.load_state_dict(state["visit_counter"])

    def count_remaining_warmup_steps(self) -> int:
        settings = self.model.settings
        if settings.fill_in:
            return settings.batch_size - self.buffer.storage.transition_count
        return settings.warmup_steps - self.progress.step_count

    def _set_fraction(self, fraction: float) -> None:
        self.scheduled_fraction = float(np.float32(fraction))
        self.model.algorithm.progress.fill_(fraction)
