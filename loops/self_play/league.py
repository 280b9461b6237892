"""The learner's side of self-play: the pools of all behaviors, their ratings, and the opponents of evaluations."""

from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import numpy as np

from unigym.algorithms.model import Model, copy_policy_weights
from unigym.core.errors import UsageError
from unigym.core.types import Spec
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.models import check_spec, create_model
from unigym.loops.policy_sources import PolicySource
from unigym.loops.self_play.pool import OpponentKey, OpponentPool, PolicyWeights, Weights, compute_expected_score
from unigym.settings.config import BehaviorConfig
from unigym.settings.run import RunSettings

_ELO_K_FACTOR = 16
_EVALUATION_SNAPSHOT_COUNT = 2


class Game(NamedTuple):
    """A learning team's result: 1 for a win, 0.5 for a draw, 0 for a loss. Behaviors are named without a team id."""

    behaviors: list[str]
    result: float
    opponents: list[tuple[str, OpponentKey]]


class OpponentProvider(Protocol):
    """What a training environment needs for self-play: the `League`, or a rollout worker's proxy of it."""

    sources: Mapping[str, PolicySource]  # the fixed opponents, by name
    rng: np.random.Generator
    team_change_count: int

    def create_opponent_model(self, behavior: str, spec: Spec) -> Model: ...

    def sample_opponent(self, behavior: str) -> PolicyWeights: ...

    def update_snapshots(self, behavior: str) -> None:
        """Called whenever `behavior` acts for the learning team."""

    def is_finished(self, behavior: str) -> bool:
        """Return whether `behavior` has used up its `max_steps`."""

    def record_game(self, game: Game) -> None: ...


def create_similar_model(model: Model, run: RunSettings) -> Model:
    """Return a new model with the networks of `model`, on its device."""
    run = run.model_copy(update={"device": str(model.device)})
    return create_model(model.behavior, model.spec, BehaviorConfig(model.algorithm_name, model.settings), run)


class League:
    """Has one pool for each behavior name, which all teams with that name share.

    Args:
        get_specs: Returns the specs of the collector.

    Attributes:
        evaluation_snapshots: Earlier weights by behavior, oldest first, against which evaluations play.
    """

    def __init__(
        self, learners: LearnerGroup, sources: Mapping[str, PolicySource], get_specs: Callable[[], dict[str, Spec]]
    ) -> None:
        self.learners, self.sources, self.get_specs = learners, sources, get_specs
        self.pools: dict[str, OpponentPool] = {}
        self.rng = np.random.default_rng([learners.config.seed, 1])
        self.team_change_count = 0
        self.evaluation_snapshots: list[dict[str, Weights]] = []
        self._evaluation_snapshot_step = 0

    def get_pool(self, behavior: str) -> OpponentPool:
        if behavior not in self.pools:
            learner = self.learners.get(behavior) or self.learners.get_or_create_learner(behavior, self.get_specs())
            assert learner.model.settings.self_play
            fixed_names = self._find_fixed_opponents(behavior)
            self.pools[behavior] = OpponentPool(
                learner.model, learner.progress, learner.model.settings.self_play, fixed_names
            )
        return self.pools[behavior]

    def create_opponent_model(self, behavior: str, spec: Spec) -> Model:
        model = self.get_pool(behavior).model
        check_spec(behavior, model.spec, spec)
        return create_similar_model(model, self.learners.config.run)

    def sample_opponent(self, behavior: str) -> PolicyWeights:
        return self.get_pool(behavior).sample(self.rng)

    def update_snapshots(self, behavior: str) -> None:
        self.get_pool(behavior).update_snapshots()

    def is_finished(self, behavior: str) -> bool:
        return self.get_pool(behavior).progress.is_finished

    def record_game(self, game: Game) -> None:
        """A game against one's own current policy changes no rating."""
        opponents = [
            (self.get_pool(behavior).ratings, key)
            for behavior, key in game.opponents
            if key is not None or behavior not in game.behaviors
        ]
        for behavior in game.behaviors if opponents else ():
            pool, opponent_rating = self.get_pool(behavior), fmean(ratings[key] for ratings, key in opponents)
            change = _ELO_K_FACTOR * (game.result - compute_expected_score(pool.rating, opponent_rating))
            pool.ratings[None] += change
            for ratings, key in opponents:
                ratings[key] -= change / len(opponents)

    def get_evaluation_opponents(self) -> list[str | dict[str, Weights]]:
        """Return the names of the fixed opponents, or if there are none, `random` and `evaluation_snapshots`."""
        return [*self.sources] if self.sources else ["random", *self.evaluation_snapshots]

    def renew_evaluation_opponents(self, step_count: int) -> bool:
        """Add the current policies if `step_count` has doubled since the last time, and return whether it has."""
        first_step = min((pool.settings.save_steps for pool in self.pools.values()), default=0)
        if self.sources or step_count < max(first_step, 2 * self._evaluation_snapshot_step):
            return False
        self.evaluation_snapshots.append({name: pool.copy_current_weights() for name, pool in self.pools.items()})
        del self.evaluation_snapshots[:-_EVALUATION_SNAPSHOT_COUNT]
        self._evaluation_snapshot_step = step_count
        return True

    def state_dict(self) -> dict[str, Any]:
        return {
            "team_change_count": self.team_change_count,
            "pools": {name: pool.state_dict() for name, pool in self.pools.items()},
            "rng": self.rng.bit_generator.state,
            "evaluation_snapshots": self.evaluation_snapshots,
            "evaluation_snapshot_step": self._evaluation_snapshot_step,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.team_change_count, self.rng.bit_generator.state = state["team_change_count"], state["rng"]
        for name, saved in state["pools"].items():
            self.get_pool(name).load_state_dict(saved)
        self._evaluation_snapshot_step = state.get("evaluation_snapshot_step", 0)
        self.evaluation_snapshots = [
            {name: copy_policy_weights(weights) for name, weights in snapshot.items()}
            for snapshot in state.get("evaluation_snapshots", ())
        ]

    def _find_fixed_opponents(self, behavior: str) -> list[str]:
        """Return the `sources` that fit `behavior`. Each must fit one of the run's behaviors."""
        specs = {name: learner.model.spec for name, learner in self.learners.items()} | self.get_specs()
        names = []
        for name, source in self.sources.items():
            errors = {each: source.find_mismatch(each, spec) for each, spec in specs.items()}
            if all(errors.values()):
                raise UsageError(errors[behavior])
            if not errors[behavior]:
                names.append(name)
        return names
