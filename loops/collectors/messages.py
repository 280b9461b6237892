"""The messages between the remote collector and its rollout workers."""

from typing import NamedTuple, Self

import numpy as np
import torch

from unigym.algorithms.model import Model, copy_policy_weights
from unigym.buffers.chunks import Chunk
from unigym.core.environment import Interface
from unigym.core.parameters import ParameterValue
from unigym.core.settings import Warmup
from unigym.core.types import Spec
from unigym.diagnostics.recorder import Recording
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.self_play.remote import LeagueReport, LeagueUpdate


def _get_schedule_steps(model: Model) -> torch.Tensor:
    """A team member's Q-network follows the counter of its team, instead of its own model's."""
    return getattr(model.algorithm.actor, "steps", model.algorithm.steps)


class PolicyState(NamedTuple):
    """Everything that acting depends on. Arrays pickle faster than tensors."""

    weights: dict[str, np.ndarray]
    steps: float  # this and `progress` drive the exploration schedule
    progress: float
    warmup: Warmup  # which sets the initial epsilon. `load` changes it in the learner's settings only

    @classmethod
    def from_model(cls, model: Model) -> Self:
        algorithm = model.algorithm
        weights = {name: tensor.numpy() for name, tensor in copy_policy_weights(algorithm.state_dict()).items()}
        return cls(weights, float(_get_schedule_steps(model)), float(algorithm.progress), model.settings.warmup)

    def copy_to(self, model: Model) -> None:
        algorithm, tensors = model.algorithm, model.algorithm.state_dict()
        for name, array in self.weights.items():
            tensors[name].numpy()[...] = array
        _get_schedule_steps(model).fill_(self.steps)
        algorithm.progress.fill_(self.progress)
        model.settings.warmup = self.warmup


class SampleRequest(NamedTuple):
    step_count: int
    policies: dict[str, PolicyState]  # only those that changed. A behavior warms up until it gets its first
    parameters: dict[str, ParameterValue]
    reset_count: int  # when this increases, all episodes restart
    lesson_count: int
    league: LeagueUpdate | None


class SampleResult(NamedTuple):
    step_count: int
    chunks: dict[str, Chunk]
    episodes: list[CompletedEpisodes]
    statistics: dict[str, float]
    specs: dict[str, Spec]  # of the behaviors that are new to this worker
    interfaces: dict[str, Interface]
    recordings: dict[str, list[Recording]]
    league: LeagueReport | None
