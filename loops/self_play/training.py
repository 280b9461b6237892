"""Training against past versions of the other teams."""

from collections.abc import Callable, Collection
from functools import cache
from math import inf
from typing import Any

import numpy as np

from unigym.algorithms.model import Model, copy_policy_weights
from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.core.settings import SelfPlaySettings
from unigym.core.types import NO_ROWS, Actions, Rows, Step, Steps, strip_team_id
from unigym.loops.agent import Agent
from unigym.loops.runners import Runner, SamplingRunner, sample_random_actions
from unigym.loops.self_play.league import Game, OpponentProvider
from unigym.loops.self_play.pool import OpponentKey, PolicyWeights
from unigym.loops.self_play.wrapper import OpponentWrapper
from unigym.settings.config import Config

_MAX_WAIT_STEPS = 10_000  # for episodes to end, and for a second team to appear


def create_settings_lookup(config: Config) -> Callable[[str], SelfPlaySettings | None]:
    """Return a cached function from a behavior's name, with or without a team id, to its `self_play` settings."""
    return cache(lambda behavior: config.get_behavior_config(strip_team_id(behavior)).settings.self_play)


class OpponentPolicy(Agent):
    """Plays a hidden behavior with weights from its pool."""

    def __init__(self, model: Model, provider: OpponentProvider) -> None:
        super().__init__(SamplingRunner(model))
        assert model.settings.self_play
        self.model, self.provider, self.settings = model, provider, model.settings.self_play
        self.key: OpponentKey = None
        self.step_count = 0  # decisions with the current weights
        self._runners: dict[str, Runner] = {"": self.runner}  # the model's, and the fixed opponents' by name

    def update_weights(self) -> None:
        if not 0 < self.step_count < self.settings.swap_steps:
            self._set_policy(self.provider.sample_opponent(self.model.behavior))

    def act(self, rows: Rows) -> Actions:
        self.step_count += rows.size
        actions, rng = super().act(rows), self.provider.rng
        if not (probability := self.settings.blunders):
            return actions
        random_actions = sample_random_actions(self.runner.spec, rows, rng)
        is_random = rng.random((rows.size, 1)) < probability
        return Actions(*(np.where(is_random, *pair) for pair in zip(random_actions, actions)))

    def state_dict(self) -> dict[str, Any]:
        return {
            "key": self.key,
            "weights": copy_policy_weights(self.model.algorithm.state_dict()),
            "step_count": self.step_count,
            "runners": {name: runner.state_dict() for name, runner in self._runners.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, saved in state["runners"].items():
            self._get_runner(name).load_state_dict(saved)
        self._set_policy(PolicyWeights(state["key"], state["weights"]))
        self.step_count = state["step_count"]

    def _set_policy(self, policy: PolicyWeights) -> None:
        self.model.algorithm.load_state_dict(policy.weights, strict=False)
        self.runner = self._get_runner(policy.key if isinstance(policy.key, str) else "")
        self.key, self.step_count = policy.key, 0

    def _get_runner(self, name: str) -> Runner:
        if name not in self._runners:
            source = self.provider.sources[name]
            self._runners[name] = source.create_runner(self.model.behavior, self.model.spec, is_stochastic=True)
        return self._runners[name]


class SelfPlayWrapper(OpponentWrapper):
    """The teams take turns to learn. Teams with the same behavior name share one model and one pool."""

    def __init__(self, env: Environment, config: Config, provider: OpponentProvider) -> None:
        super().__init__(env)
        self.provider, self.get_settings = provider, create_settings_lookup(config)
        self.opponents: dict[str, OpponentPolicy] = {}
        # Since the last team change.
        self._team_change_intervals: dict[str, int] = {}  # of the behaviors that have been learning
        self._decision_count = 0

    def get_exposed_name(self, behavior: str) -> str | None:
        return strip_team_id(behavior) if self.get_settings(behavior) else None

    def reset(self) -> Steps:
        self.team_change_count = self.provider.team_change_count
        for opponent in self.opponents.values():
            opponent.step_count = 0
        return super().reset()

    def change_team(self) -> Steps:
        self.provider.team_change_count += 1
        self._team_change_intervals, self._decision_count = {}, 0
        return self.reset()

    def send(self, actions: dict[str, Actions]) -> None:
        for name in actions:
            if settings := self.get_settings(name):
                self.provider.update_snapshots(name)
                self._team_change_intervals[name] = settings.team_change
                self._decision_count += len(actions[name].discrete)
        super().send(actions)

    def should_change_team(self) -> bool:
        intervals = self._team_change_intervals
        has_waited = self._decision_count >= _MAX_WAIT_STEPS and self.step_count >= _MAX_WAIT_STEPS // 100
        if has_waited and len(self.team_ids) < 2:
            raise UsageError(
                f"Self-play needs two teams, and all of {', '.join(intervals)} are on one. In Unity, give the "
                "opponents another Team Id in their Behavior Parameters."
            )
        # A change discards the open episodes, so most must have had time to end.
        if self.episode_count < max(2 * self.agent_count, 1) and self.step_count < _MAX_WAIT_STEPS:
            return False
        is_due = self._decision_count >= min(intervals.values(), default=inf)
        return is_due or all(map(self.provider.is_finished, intervals))

    def get_opponent(self, behavior: str) -> Agent:
        opponent = self._get_or_create_opponent(behavior)
        opponent.update_weights()
        return opponent

    def record_result(self, behaviors: Collection[str], result: float) -> None:
        opponents = [(each.model.behavior, each.key) for each in self.opponents.values() if each.step_count]
        self.provider.record_game(Game(list(behaviors), result, opponents))

    def state_dict(self) -> Any:
        if not (env_state := self.env.state_dict()):
            return None
        return {
            "env": env_state,
            "counts": [self.agent_count, self.episode_count, self.step_count, self._decision_count],
            "team_change_intervals": self._team_change_intervals,
            "outcomes": {team_id: tracker.state_dict() for team_id, tracker in self.outcome_trackers.items()},
            "opponents": {behavior: opponent.state_dict() for behavior, opponent in self.opponents.items()},
        }

    def load_state_dict(self, state: Any) -> Steps | None:
        if not (steps := self.env.load_state_dict(state["env"])):
            return None
        self.team_change_count = self.provider.team_change_count
        self.agent_count, self.episode_count, self.step_count, self._decision_count = state["counts"]
        self._team_change_intervals = dict(state["team_change_intervals"])
        for team_id, saved in state["outcomes"].items():
            self.outcome_trackers[team_id].load_state_dict(saved)
        for behavior, saved in state["opponents"].items():
            self._get_or_create_opponent(behavior).load_state_dict(saved)
        # In a turn-based game only the opponents may be deciding, and an empty result would mean failure.
        return self.split_steps(steps) or dict.fromkeys(self.specs, Step(NO_ROWS, NO_ROWS))

    def _get_or_create_opponent(self, behavior: str) -> OpponentPolicy:
        if behavior not in self.opponents:
            model = self.provider.create_opponent_model(strip_team_id(behavior), self.env.specs[behavior])
            self.opponents[behavior] = OpponentPolicy(model, self.provider)
        return self.opponents[behavior]
