"""Reduces the episode endings of individual agents to one result per team and game."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from unigym.core.types import Steps, grow_for_slots


class TeamOutcome(NamedTuple):
    behaviors: list[str]  # of all members, including those that terminated early
    reward_sign: float  # of the summed final rewards of the members that lasted longest
    truncated: bool


class OutcomeTracker:
    """Tracks one team id. A team is a group or an ungrouped agent, and its game ends with its last member's episode."""

    def __init__(self) -> None:
        self.groups: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(1, np.int64))  # by slot; 0 if none
        self.behaviors: dict[int, set[str]] = defaultdict(set)  # by group, of the members that have ended

    def update(self, steps: Steps) -> list[TeamOutcome]:
        """Return the outcomes of the games that end in `steps`: ungrouped agents by row, then groups by id."""
        outcomes = []
        endings: dict[int, list[tuple[float, bool]]] = defaultdict(list)
        for behavior, (ended, _) in steps.items():
            if not ended.size:
                continue
            table = self.groups[behavior] = grow_for_slots(self.groups[behavior], ended.slot)
            # The final row of an agent that was unregistered from its group has group 0.
            groups = np.maximum(table[ended.slot], ended.team.group if ended.team else 0)
            table[ended.slot] = 0
            for group, reward, terminal in zip(groups.tolist(), ended.reward.tolist(), ended.terminal.tolist()):
                if group:
                    endings[group].append((reward, terminal))
                    self.behaviors[group].add(behavior)
                else:
                    outcomes.append(TeamOutcome([behavior], np.sign(reward), not terminal))
        if endings:
            active_groups = set(np.concatenate([*self.groups.values()]).tolist())
            for group in sorted(endings.keys() - active_groups):
                # At a time limit, a member that terminates in the same step does not decide the game.
                survivor_rewards = [reward for reward, terminal in endings[group] if not terminal]
                total = sum(survivor_rewards or [reward for reward, _ in endings[group]])
                outcomes.append(TeamOutcome(sorted(self.behaviors.pop(group)), np.sign(total), bool(survivor_rewards)))
        for behavior, (_, deciding) in steps.items():
            if deciding.size and (deciding.team or behavior in self.groups):
                table = self.groups[behavior] = grow_for_slots(self.groups[behavior], deciding.slot)
                table[deciding.slot] = deciding.team.group if deciding.team else 0
        return outcomes

    def state_dict(self) -> dict[str, Any]:
        return {"groups": self.groups, "behaviors": {group: sorted(names) for group, names in self.behaviors.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.groups.update({behavior: np.asarray(table).copy() for behavior, table in state["groups"].items()})
        self.behaviors.update({group: set(names) for group, names in state["behaviors"].items()})


def iterate_results(
    outcomes: Sequence[TeamOutcome], opposing_teams: Sequence[Sequence[TeamOutcome]]
) -> Iterator[tuple[list[str], float]]:
    """Yield each outcome's behaviors and result: 1 for a win, 0.5 for a draw, 0 for a loss.

    A truncated game is a draw unless an opponent's `reward_sign` differs, since a time penalty applies to all teams.
    Simultaneous games are paired by index if both teams report equally many, and otherwise all are compared.
    """
    yield from ((outcome.behaviors, (outcome.reward_sign + 1) / 2) for outcome in outcomes if not outcome.truncated)
    truncated = [outcome for outcome in outcomes if outcome.truncated]
    teams = [[outcome for outcome in team if outcome.truncated] or team for team in opposing_teams]
    for index, outcome in enumerate(truncated):
        opponents = (other for team in teams for other in ([team[index]] if len(team) == len(truncated) else team))
        is_decided = any(other.reward_sign != outcome.reward_sign for other in opponents)
        yield outcome.behaviors, (outcome.reward_sign * is_decided + 1) / 2
