"""Fixed policies, which act without learning: in inference, as opponents and as experts."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unigym.capture import ArrayOutputs
from unigym.checkpoints.files import SavedModels, complete_spec
from unigym.checkpoints.schema import Checkpoint
from unigym.core.environment import Interface
from unigym.core.errors import UsageError
from unigym.core.types import Rows, Spec
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.learners.base import create_behavior_rng
from unigym.loops.models import check_spec, load_model
from unigym.loops.runners import PolicyRunner, RandomRunner, Runner, SamplingRunner
from unigym.settings.run import RunSettings

if TYPE_CHECKING:
    from unigym.checkpoints.onnx_model import OnnxModel

log = logging.getLogger("unigym")


def is_onnx_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


class PolicySource(ABC):
    """Provides a policy for each behavior.

    Attributes:
        curriculum_state: That of the run at the time of its policies, if it is known.
        frame_count: The frames that they stack, if it is known.
    """

    curriculum_state: dict[str, Any] | None = None
    frame_count: int | None = None

    def __init__(self, run: RunSettings) -> None:
        self.run = run

    @abstractmethod
    def create_runner(self, behavior: str, spec: Spec, *, is_stochastic: bool) -> Runner:
        """Raise `UsageError` if there is no policy for `behavior` that fits `spec`."""

    def get_interfaces(self, behaviors: Iterable[str]) -> dict[str, Interface]:
        return {}

    def create_curriculum(self, seed: int) -> CurriculumManager:
        """Return a curriculum at the policies' lessons, unless the setting `lesson` selects others."""
        curriculum = CurriculumManager(self.run, seed)
        if self.curriculum_state and self.run.lesson is None:
            curriculum.load_state_dict(self.curriculum_state)
        return curriculum

    def log_policy(self, behavior: str) -> None:  # noqa: B027
        """Tell the user which policy controls `behavior`."""

    def find_mismatch(self, behavior: str, spec: Spec) -> str | None:
        """Return why `create_runner` would fail, if it would."""
        try:
            self.create_runner(behavior, spec, is_stochastic=True)
        except UsageError as error:
            return str(error)
        return None


class ModelSource(PolicySource):
    """One checkpoint, for every behavior."""

    def __init__(self, run: RunSettings, checkpoint: Checkpoint) -> None:
        super().__init__(run)
        self.checkpoint = checkpoint
        self.curriculum_state, self.frame_count = checkpoint.curriculum, checkpoint.spec.sensors[0].frames

    def select_checkpoint(self, behavior: str, spec: Spec) -> Checkpoint:
        return complete_spec(self.checkpoint, spec)

    def create_runner(self, behavior: str, spec: Spec, *, is_stochastic: bool) -> Runner:
        checkpoint = self.select_checkpoint(behavior, spec)
        check_spec(checkpoint.behavior, checkpoint.spec, spec)
        return (SamplingRunner if is_stochastic else PolicyRunner)(load_model(checkpoint, self.run))

    def get_interfaces(self, behaviors: Iterable[str]) -> dict[str, Interface]:
        return dict.fromkeys(behaviors, self.checkpoint.interface)


class RunSource(ModelSource):
    def __init__(self, run: RunSettings, models: SavedModels) -> None:
        super().__init__(run, next(iter(models.values())))
        self.models = models

    def select_checkpoint(self, behavior: str, spec: Spec) -> Checkpoint:
        return self.models.select(behavior, spec)

    def get_interfaces(self, behaviors: Iterable[str]) -> dict[str, Interface]:
        return self.models.get_interfaces(behaviors)

    def log_policy(self, behavior: str) -> None:
        checkpoint = self.models.select(behavior)
        log.info("%s plays %s as it was at step %s.", behavior, self.models.source, f"{checkpoint.steps:,}")
        if not checkpoint.trained:
            log.warning("That run stopped before its first update, so %s has learned nothing.", behavior)


class RandomSource(PolicySource):
    def create_runner(self, behavior: str, spec: Spec, *, is_stochastic: bool) -> Runner:
        return RandomRunner(behavior, spec, create_behavior_rng(self.run.seed or 0, behavior))


class OnnxSource(PolicySource):
    def __init__(self, run: RunSettings, path: Path) -> None:
        super().__init__(run)
        self.path = path

    def create_runner(self, behavior: str, spec: Spec, *, is_stochastic: bool) -> Runner:
        from unigym.checkpoints.onnx_model import OnnxModel  # keeps onnx out of start-up

        model = OnnxModel(self.path, behavior, spec, is_stochastic=is_stochastic, seed=self.run.seed or 0)
        return OnnxRunner(behavior, model)

    def log_policy(self, behavior: str) -> None:
        log.info("%s plays %s.", behavior, self.path)


class OnnxRunner(Runner):
    def __init__(self, behavior: str, model: "OnnxModel") -> None:
        super().__init__(behavior, model.spec)
        self.model = model
        if model.memory_size:
            self.recurrent_state["memory"] = np.zeros((1, model.memory_size), np.float32)

    def compute_actions(self, rows: Rows) -> ArrayOutputs:
        outputs = self.model.compute_actions(rows, self.get_memory(rows))
        for name, table in self.recurrent_state.items():
            table[rows.slot] = outputs[name]
        return outputs


def open_policy_source(path: Path, run: RunSettings) -> PolicySource:
    """Open a run directory, a checkpoint or an ONNX file."""
    return OnnxSource(run, path) if is_onnx_file(path) else RunSource(run, SavedModels(path))
