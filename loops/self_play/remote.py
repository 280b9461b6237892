"""Self-play on rollout workers. The league stays with the learner, and each request carries a sample of its pools."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from unigym.algorithms.model import Model
from unigym.core.types import Spec
from unigym.loops.policy_sources import PolicySource
from unigym.loops.self_play.league import Game, League
from unigym.loops.self_play.pool import PolicyWeights


class LeagueUpdate(NamedTuple):
    """From the learner to a worker."""

    opponents: dict[str, PolicyWeights]  # by behavior: the one to take at the next swap
    finished_behaviors: list[str]

    @classmethod
    def from_league(cls, league: League) -> Self:
        opponents = {name: league.sample_opponent(name) for name in league.pools}
        return cls(opponents, list(filter(league.is_finished, league.pools)))


class LeagueReport(NamedTuple):
    """From a worker to the learner: what has happened since its last report."""

    games: list[Game]
    team_change_count: int

    def apply_to(self, league: League) -> None:
        league.team_change_count += self.team_change_count
        for name, learner in league.learners.items():
            if learner.model.settings.self_play:
                league.update_snapshots(name)
        for game in self.games:
            league.record_game(game)


class LeagueProxy:
    """A rollout worker's `OpponentProvider`.

    Args:
        team_change_count: Selects the team that learns first.
    """

    def __init__(
        self,
        sources: Mapping[str, PolicySource],
        team_change_count: int,
        seed: int,
        create_model: Callable[[str, Spec], Model],
    ) -> None:
        self.sources, self.rng, self._create_model = sources, np.random.default_rng([seed, 1]), create_model
        self.team_change_count = self._reported_change_count = team_change_count
        self.update = LeagueUpdate({}, [])
        self._games: list[Game] = []

    def create_opponent_model(self, behavior: str, spec: Spec) -> Model:
        return self._create_model(behavior, spec)

    def sample_opponent(self, behavior: str) -> PolicyWeights:
        """A behavior that the learner has not heard of yet plays with initial weights."""
        return self.update.opponents.get(behavior, PolicyWeights(None, {}))

    def update_snapshots(self, behavior: str) -> None:
        """The learner does this when it receives the behavior's steps."""

    def is_finished(self, behavior: str) -> bool:
        return behavior in self.update.finished_behaviors

    def record_game(self, game: Game) -> None:
        self._games.append(game)

    def pop_report(self) -> LeagueReport:
        report = LeagueReport(self._games, self.team_change_count - self._reported_change_count)
        self._games, self._reported_change_count = [], self.team_change_count
        return report
