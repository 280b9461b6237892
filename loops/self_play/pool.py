"""A behavior's past policies and their Elo ratings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from unigym.algorithms.model import Model, copy_policy_weights
from unigym.core.settings import SelfPlaySettings
from unigym.loops.progress import BehaviorProgress

_FIXED_OPPONENT_PROBABILITY = 0.5  # among the opponents other than the current policy

Weights = dict[str, torch.Tensor]
OpponentKey = int | str | None  # a snapshot's number, a fixed opponent's name, or None for the current policy


class PolicyWeights(NamedTuple):
    key: OpponentKey
    weights: Weights  # empty for a fixed opponent


def compute_expected_score(rating: float, opponent_rating: float) -> float:
    return 1 / (1 + 10 ** ((opponent_rating - rating) / 400))


class OpponentPool:
    """Snapshots of `model`, and policies from outside the run.

    Attributes:
        snapshots: By number, oldest first.
        ratings: Also of the snapshots that have left the pool, since games against them may still be in progress.
    """

    def __init__(
        self, model: Model, progress: BehaviorProgress, settings: SelfPlaySettings, fixed_names: Sequence[str]
    ) -> None:
        self.model, self.progress, self.settings, self.fixed_names = model, progress, settings, fixed_names
        self.ratings: dict[OpponentKey, float] = dict.fromkeys([None, *fixed_names], settings.initial_elo)
        self.snapshots: dict[int, Weights] = {}
        self._add_snapshot()

    @property
    def rating(self) -> float:
        """That of the current policy."""
        return self.ratings[None]

    def copy_current_weights(self) -> Weights:
        return copy_policy_weights(self.model.algorithm.state_dict())

    def update_snapshots(self) -> None:
        if self.progress.step_count >= self.snapshot_step + self.settings.save_steps:
            self._add_snapshot()

    def sample(self, rng: np.random.Generator) -> PolicyWeights:
        if rng.random() < self.settings.latest:
            return PolicyWeights(None, self.copy_current_weights())
        if self.fixed_names and rng.random() < _FIXED_OPPONENT_PROBABILITY:
            return PolicyWeights(self.fixed_names[int(rng.integers(len(self.fixed_names)))], {})
        return PolicyWeights(*list(self.snapshots.items())[rng.integers(len(self.snapshots))])

    def get_fixed_ratings(self) -> dict[str, float]:
        return {name: self.ratings[name] for name in self.fixed_names}

    def state_dict(self) -> dict[str, Any]:
        return {
            "rating": self.rating,
            "snapshots": [{"rating": self.ratings[key], "weights": weights} for key, weights in self.snapshots.items()],
            "snapshot_step": self.snapshot_step,
            "fixed_ratings": self.get_fixed_ratings(),
            "retired_ratings": [self.ratings[key] for key in range(min(self.snapshots))],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ratings[None], self.snapshot_step = state["rating"], state["snapshot_step"]
        retired_ratings, self.snapshots = state.get("retired_ratings", []), {}
        self.ratings.update(enumerate(retired_ratings))
        self.ratings.update(state.get("fixed_ratings", {}))
        for key, saved in enumerate(state["snapshots"], len(retired_ratings)):
            # The weights are copied, or they would keep the checkpoint file mapped.
            self.snapshots[key], self.ratings[key] = copy_policy_weights(saved["weights"]), saved["rating"]

    def _add_snapshot(self) -> None:
        key = max(self.snapshots, default=-1) + 1
        self.snapshots[key], self.ratings[key] = self.copy_current_weights(), self.rating
        self.snapshots = dict(list(self.snapshots.items())[-self.settings.window :])
        self.snapshot_step = self.progress.step_count
