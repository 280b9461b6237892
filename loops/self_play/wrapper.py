"""An environment that exposes one team id, and plays the other teams internally."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection
from typing import Any

from unigym.core.environment import Environment, Interface
from unigym.core.types import Actions, Spec, Steps, strip_team_id
from unigym.loops.agent import Agent
from unigym.loops.self_play.outcomes import OutcomeTracker, iterate_results
from unigym.wrappers.base import Wrapper


def get_team_id(behavior: str) -> str:
    return behavior.partition("?team=")[2]


class OpponentWrapper(Wrapper):
    """The exposed team changes only with a reset, so no episode is played by two policies.

    Attributes:
        team_change_count: How often the exposed team has changed.
        hidden_steps: The latest steps of the opponents, by the inner environment's behavior names.
        agent_count: Since the last reset, the most exposed agents that decided in one step.
        episode_count: Since the last reset, their completed episodes.
        step_count: Since the last reset, the steps of the environment.
    """

    def __init__(self, env: Environment) -> None:
        super().__init__(env)
        self.team_change_count = 0
        self.team_ids: list[str] = []
        self.exposed_team_id: str | None = None
        self.hidden_steps: Steps = {}
        self.agent_count = self.episode_count = self.step_count = 0
        self._outer_names: dict[str, str | None] = {}  # by inner name
        self._inner_names: dict[str, str] = {}  # by outer name
        self.outcome_trackers: dict[str, OutcomeTracker] = defaultdict(OutcomeTracker)  # by team id
        self._is_changing_team = False

    @abstractmethod
    def get_exposed_name(self, behavior: str) -> str | None:
        """Return the name under which `behavior` is exposed, or None if it is never an opponent."""

    @abstractmethod
    def get_opponent(self, behavior: str) -> Agent:
        """Return the agent that plays the hidden `behavior` in this step."""

    @abstractmethod
    def record_result(self, behaviors: Collection[str], result: float) -> None:
        """Record one game of an exposed team. `result` is 1 for a win, 0.5 for a draw and 0 for a loss."""

    @abstractmethod
    def should_change_team(self) -> bool: ...

    @property
    def specs(self) -> dict[str, Spec]:  # type: ignore[override]
        specs = self.env.specs
        inner_names = {self.get_exposed_name(behavior) or behavior: behavior for behavior in specs} | self._inner_names
        return {name: specs[behavior] for name, behavior in inner_names.items()}

    def get_interfaces(self) -> dict[str, Interface]:
        interfaces = self.env.get_interfaces()
        return {strip_team_id(behavior): interface for behavior, interface in interfaces.items()} | interfaces

    def reset(self) -> Steps:
        self.agent_count = self.episode_count = self.step_count = 0
        self.exposed_team_id = None
        self.outcome_trackers.clear()
        return self.split_steps(self.env.reset())

    def send(self, actions: dict[str, Actions]) -> None:
        self.step_count += 1
        self._is_changing_team = self.should_change_team() and len(self.team_ids) > 1
        if not self._is_changing_team:
            all_actions = {self._inner_names[name]: own for name, own in actions.items()}
            for behavior, step in self.hidden_steps.items():
                opponent = self.get_opponent(behavior)
                opponent.observe(step)
                if step.deciding.size:
                    all_actions[behavior] = opponent.act(step.deciding)
            self.env.send(all_actions)

    def receive(self) -> Steps:
        return self.change_team() if self._is_changing_team else self.split_steps(self.env.receive())

    def change_team(self) -> Steps:
        self.team_change_count += 1
        return self.reset()

    def state_dict(self) -> Any:
        """Open episodes can be restored only by a subclass that saves its opponents."""
        return None

    def split_steps(self, steps: Steps) -> Steps:
        """Return the exposed part of the inner environment's `steps`, and record the games that they end."""
        if not steps.keys() <= self._outer_names.keys():
            self._outer_names = {behavior: self.get_exposed_name(behavior) for behavior in self.env.specs}
            self.team_ids = sorted({get_team_id(behavior) for behavior, name in self._outer_names.items() if name})
        if self.exposed_team_id is None and self.team_ids:
            self.exposed_team_id = self.team_ids[self.team_change_count % len(self.team_ids)]
        self.hidden_steps, exposed = {}, {}
        for behavior, step in steps.items():
            name = self._outer_names[behavior]
            if name and get_team_id(behavior) != self.exposed_team_id:
                self.hidden_steps[behavior] = step
                continue
            exposed[name or behavior], self._inner_names[name or behavior] = step, behavior
            if name:
                self.agent_count = max(self.agent_count, step.deciding.size)
                self.episode_count += step.ended.size
        self._record_results(steps)
        return exposed

    def _record_results(self, steps: Steps) -> None:
        outcomes = {
            team_id: self.outcome_trackers[team_id].update(
                {behavior: step for behavior, step in steps.items() if get_team_id(behavior) == team_id}
            )
            for team_id in self.team_ids
        }
        if self.exposed_team_id is not None and (own_outcomes := outcomes.pop(self.exposed_team_id)):
            for behaviors, result in iterate_results(own_outcomes, list(outcomes.values())):
                self.record_result([name for each in behaviors if (name := self._outer_names[each])], float(result))
