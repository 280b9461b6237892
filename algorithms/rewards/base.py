"""Base classes of reward modules, which score transitions without access to the environment's rewards.

Whatever the task, a mostly positive reward biases an agent against termination, and a mostly negative one toward it.
`Novelty` and `Likeness` each remove that bias: adding a constant to their scores does not change the optimal policy.
"""

from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from unigym.algorithms.base import Metrics
from unigym.buffers import batches
from unigym.buffers.demonstrations import Demonstrations
from unigym.buffers.storage import LinkedStorage
from unigym.buffers.visit_counter import get_revisit_flags, mark_revisits
from unigym.capture import Arrays
from unigym.core.batch import Batch
from unigym.core.settings import LayerSizes, ModelSettings
from unigym.core.strict import StrictModel
from unigym.core.types import Spec
from unigym.nets.distributions import Branches
from unigym.nets.encoder import Encoder
from unigym.nets.layers import MLP
from unigym.nets.normalizer import Normalizer
from unigym.nets.optimizer import Adam

RevisitWindow = Annotated[int, Field(ge=0, le=4096)]


class RewardSettings(StrictModel):
    strength: float = 1
    """Coefficient of the module's rewards (`strength` in ML-Agents)."""
    learning_rate: PositiveFloat = 1e-3
    """Learning rate of the module's Adam optimizer."""
    batch_size: Annotated[int, Field(ge=2)] = 128
    """Transitions per update of the module."""
    every: NonNegativeInt = 1
    """Gradient steps of the algorithm per update of the module. 0 disables its updates during training."""
    pretrain: NonNegativeInt = 0
    """Updates of the module before training starts."""
    hidden: LayerSizes = [64, 64]  # noqa: RUF012  pydantic copies it
    """Widths of the module's hidden layers."""
    normalize: bool = True
    """Normalize observations by their running mean and standard deviation."""
    image_encoder: str | None = None
    """Encoder for image observations. The default is the algorithm's."""


class NoveltySettings(RewardSettings):
    strength: float = 0.003
    """Standard deviation of the module's rewards."""
    every: NonNegativeInt = 4
    features: PositiveInt = 32
    """Size of the observation embedding."""
    revisit_window: RevisitWindow = 0
    """An observation scores 0 if it equals one of this many before it in the episode."""


class CuriositySettings(NoveltySettings):
    revisit_window: RevisitWindow = 128


class Reward(nn.Module):
    """A reward module. `forward` runs in eval mode and `update` in train mode.

    A user's subclass runs eagerly, unless it sets `capturable = True` to have these two methods captured. Its batches
    hold one-step transitions: `seen`, `action`, `mask`, `next_seen`, `terminal` and `is_demonstration`.

    Args:
        settings: An instance of the class's `Settings`.
        model_settings: The algorithm's settings, from which the module's encoders and optimizers take their defaults.
    """

    Settings: ClassVar[type[RewardSettings]] = RewardSettings
    needs_demo: ClassVar[bool] = False
    on_policy_defaults: ClassVar[dict[str, Any]] = {}  # settings of an on-policy algorithm that uses the module
    settings: Any  # subclasses narrow it to their `Settings`

    def __init__(self, spec: Spec, settings: RewardSettings, model_settings: ModelSettings) -> None:
        super().__init__()
        self.spec, self.settings, self.branches = spec, settings, Branches(spec.branches)
        self.action_size = spec.continuous + self.branches.size
        overrides = settings.model_dump(include={"learning_rate", "normalize", "image_encoder"}, exclude_none=True)
        overrides |= {"memory": None, "goal_conditioning": "none", "learning_rate_schedule": "constant"}
        self.model_settings = model_settings.model_copy(update=overrides | {"max_grad_norm": None})

    def forward(self, batch: Batch) -> Tensor:
        """Return a score for each transition, of shape (rows,)."""
        raise NotImplementedError

    def update(self, batch: Batch) -> Metrics:
        """Take one gradient step on a batch from `sample_batch`, and return the metrics to log."""
        return {}

    def sample_batch(self, storage: LinkedStorage, rng: np.random.Generator) -> Arrays | None:
        """Return the batch for one update, or None if `storage` has no transitions yet."""
        indices = batches.sample_indices(storage, self.settings.batch_size, 1, rng)
        return batches.gather_single_steps(storage, indices, is_demonstration=False) if len(indices) else None

    def set_demonstrations(self, demos: Demonstrations) -> None:
        """Receive the demonstrations. This is the first call, and on a resume it precedes loading the weights."""
        self.demos = demos
        self.update_normalizers(demos.storage, np.arange(len(demos.storage)))

    def observe_rows(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        """Receive the agents' new rows, once each and in chronological order."""
        self.update_normalizers(storage, indices)

    def compute_rewards(self, scores: np.ndarray, storage: LinkedStorage, indices: np.ndarray) -> np.ndarray:
        """Convert the `scores` of the transitions that start at `indices` to rewards, before `strength` applies."""
        return scores

    def update_normalizers(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        for child in self.children():
            if isinstance(child, Encoder) and self.settings.normalize:
                child.update_normalizers(batches.make_observation_sampler(storage, indices))

    def create_encoder(self) -> Encoder:
        return Encoder(self.spec, self.model_settings)

    def create_mlp(self, input_size: int, output_size: int) -> MLP:
        return MLP(input_size, self.settings.hidden, output_size, "relu")

    def adam(self, *modules: nn.Module) -> Adam:
        """Create an optimizer for `modules`, like `Algorithm.adam`."""
        return Adam(modules, self.model_settings, torch.zeros(()))

    def encode_actions(self, batch: Batch) -> Tensor:
        """Return the continuous actions followed by the one-hot discrete ones, of shape (rows, action_size)."""
        return torch.cat([batch.action.continuous, self.branches.one_hot(batch.action.discrete).flatten(1)], 1)


class Novelty(Reward):
    """An intrinsic reward. Scores are centered, so terminating has the same value as continuing at average novelty."""

    Settings: ClassVar[type[RewardSettings]] = NoveltySettings

    def __init__(self, spec: Spec, settings: NoveltySettings, model_settings: ModelSettings) -> None:
        super().__init__(spec, settings, model_settings)
        self.score_normalizer = Normalizer()  # covers the whole run, so that rewards decay with the prediction errors

    def observe_rows(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        super().observe_rows(storage, indices)
        if self.settings.revisit_window:
            mark_revisits(storage, indices, self.settings.revisit_window)

    def compute_rewards(self, scores: np.ndarray, storage: LinkedStorage, indices: np.ndarray) -> np.ndarray:
        if window := self.settings.revisit_window:  # else the agent stays at the most novel observation that it finds
            scores = scores * (1 - get_revisit_flags(storage, window)[storage.next_indices[indices]])
        centered = scores - scores.mean()
        self.score_normalizer.update(torch.from_numpy(centered))
        return centered * float(self.score_normalizer.scale)


class Likeness(Reward):
    """An imitation reward. A termination is an absorbing state that repeats its score (Kostrikov et al. 2019)."""

    needs_demo = True

    def compute_rewards(self, scores: np.ndarray, storage: LinkedStorage, indices: np.ndarray) -> np.ndarray:
        is_terminal = storage.terminal[storage.next_indices[indices]]
        return np.where(is_terminal, scores / max(1 - self.model_settings.gamma, 1e-3), scores)
