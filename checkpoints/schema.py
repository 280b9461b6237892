"""The schema of a checkpoint file."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from unigym.core.environment import Interface
from unigym.core.trees import map_leaves
from unigym.core.types import Spec

FORMAT_VERSION = 2


@dataclass
class Checkpoint:
    """One behavior at one step. Each field is a key of the stored dict, so renaming one needs a migration.

    Attributes:
        algorithm: The registered name.
        settings: The model settings, as JSON values.
        weights: The algorithm's `state_dict`, which includes optimizers, targets and normalizers.
        steps: Decisions so far, over all behaviors.
        updates: The behavior's gradient steps so far.
        trained: Whether it has learned anything, by updates or by cloning.
        curriculum: The `CurriculumManager`'s state.
        task: The settings that scores depend on. Format 1 did not record them.
        team: The weights of a centralized algorithm, critics included.
        score: In `best.pt`, the mean return, or None if it holds the latest model, which has no score.
        score_error: The standard error of `score`.
        latest_score: The mean return in the last evaluation before this step, if any.
        learner_state: This and the following fields are empty in `best.pt`, since only a resume needs them.
        agent_state: The collector's recurrent state and open episode sums.
        trainer_state: The counters, random state, environment and callbacks of the whole run. Only the first of
            `saved_behaviors` has it.
        saved_behaviors: The behaviors that were saved at this step, in the order in which they are restored.
    """

    behavior: str
    algorithm: str
    spec: Spec
    settings: dict[str, Any]
    weights: dict[str, torch.Tensor]
    interface: Interface
    steps: int
    updates: int
    trained: bool
    curriculum: dict[str, Any]
    task: str | None = None
    team: dict[str, Any] | None = None
    score: float | None = None
    score_error: float = 0
    latest_score: float | None = None
    learner_state: dict[str, Any] = field(default_factory=dict)
    agent_state: dict[str, Any] | None = None
    trainer_state: dict[str, Any] = field(default_factory=dict)
    saved_behaviors: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return tensors and plain values only. NumPy's types would make `weights_only` reject the file."""
        values = {"format": FORMAT_VERSION} | vars(self) | {"spec": asdict(self.spec)}
        return map_leaves(map_leaves(values, np.ndarray, torch.from_numpy), np.generic, np.generic.item)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """`values` must be in the current format."""
        fields = {key: value for key, value in values.items() if key != "format"}
        fields["spec"] = Spec.from_dict(values["spec"])
        return cls(**fields)

    def extract_model(self) -> Self:
        """Drop the training state. Tensors are copied, or they would keep the checkpoint file mapped."""
        model = replace(self, learner_state={}, agent_state=None, trainer_state={}, saved_behaviors=[])
        return type(self)(**map_leaves(vars(model), torch.Tensor, torch.clone))
