"""Playing one run against others, and counting the results."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.loops.agent import Agent
from unigym.loops.episodes import EpisodeTracker
from unigym.loops.runners import Runner
from unigym.loops.self_play.wrapper import OpponentWrapper, get_team_id

_GAMES_PER_TEAM = 10

log = logging.getLogger("unigym")


class MatchWrapper(OpponentWrapper):
    """Exposes each team in turn.

    Args:
        opponent_names: Runs, or `random`. They are distributed over the hidden teams.
        create_runner: Takes a behavior and the name of an opponent's run.
    """

    def __init__(
        self, env: Environment, opponent_names: list[str], create_runner: Callable[[str, str], Runner]
    ) -> None:
        super().__init__(env)
        self.opponent_names, self.create_runner = opponent_names, create_runner
        self.results: Counter[float] = Counter()
        self._agents: dict[tuple[str, str], Agent] = {}
        self._trackers: dict[str, EpisodeTracker] = {}
        self._return_sums: dict[str, float] = defaultdict(float)  # by opponent
        self._episode_counts: Counter[str] = Counter()

    def get_exposed_name(self, behavior: str) -> str:
        return behavior

    def get_opponent(self, behavior: str) -> Agent:
        hidden_ids = [team_id for team_id in self.team_ids if team_id != self.exposed_team_id]
        name = self.opponent_names[hidden_ids.index(get_team_id(behavior)) % len(self.opponent_names)]
        if (behavior, name) not in self._agents:
            self._agents[behavior, name] = Agent(self.create_runner(behavior, name))
            self._trackers.setdefault(behavior, EpisodeTracker(behavior))
        if episodes := self._trackers[behavior].update(self.hidden_steps[behavior]):
            self._return_sums[name] += episodes.returns.sum()
            self._episode_counts[name] += len(episodes.returns)
        return self._agents[behavior, name]

    def record_result(self, behaviors: Collection[str], result: float) -> None:
        self.results[result] += 1

    def should_change_team(self) -> bool:
        if self.episode_count and len(self.team_ids) < 2:
            raise UsageError("--against needs two teams. In Unity, give the opponents another Team Id.")
        return self.episode_count >= max(_GAMES_PER_TEAM * self.agent_count, 1)

    def report_results(self) -> dict[str, int]:
        wins, draws, losses = (self.results[result] for result in (1, 0.5, 0))
        log.info("%d wins (%.1f%%), %d draws, %d losses", wins, 100 * wins / (self.results.total() or 1), draws, losses)
        for name, episode_count in self._episode_counts.items():
            log.info("Against it, %s had a mean return of %.4g.", name, self._return_sums[name] / episode_count)
        return {"wins": wins, "draws": draws, "losses": losses}
