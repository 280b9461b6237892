"""Tracking each agent's team and member index, and each team's cumulative group reward."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from unigym.core.types import Rows, grow_for_slots

_MEMBER_FIELDS = {
    "team": int,
    "member_index": int,
    "group_id": int,
    "group_return": float,
    "is_synchronized": bool,
    "is_registered": bool,
}
_MEMBER_DTYPE = np.dtype(list(_MEMBER_FIELDS.items()))


@dataclass
class _Team:
    key: Hashable
    members: dict[tuple[int, int], int] = field(default_factory=dict)  # (role, slot) to member index, oldest first
    occupied: set[tuple[int, int]] = field(default_factory=set)  # (role, member index)


class TeamRegistry:
    """Assigns small, reused indices to teams and their members. A team's episode ends with its last member's.

    Each member reports the group reward since its own previous row, so the sum of any one member's reports is the
    group return. A member that joins late misses earlier rewards, and is synchronized once it requests a decision in
    the same step as a synchronized member. Dicts of `Rows` are keyed by role index.

    Attributes:
        member_counts: For each role, the most members that a team has had.
        group_returns: For each team index, the group reward so far in its episode.
    """

    def __init__(self, member_counts: Sequence[int]) -> None:
        self.member_counts = list(member_counts)
        self.group_returns = np.zeros(1)
        self._members = [np.zeros(1, _MEMBER_DTYPE) for _ in member_counts]  # by role and slot
        self._teams: dict[int, _Team] = {}
        self._team_indices: dict[Hashable, int] = {}
        self._free_team_indices: list[int] = []

    def get_positions(self, role: int, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's team index and member index."""
        members = self._members[role][rows.slot]
        return members["team"], members["member_index"]

    def is_registered(self, role: int, rows: Rows) -> np.ndarray:
        self._members[role] = grow_for_slots(self._members[role], rows.slot)
        return self._members[role]["is_registered"][rows.slot]

    def register_members(self, deciding: dict[int, Rows]) -> tuple[dict[int, np.ndarray], list[int]]:
        """Register unknown agents. Return a mask of their rows for each role, and the indices of the new teams."""
        for role, rows in deciding.items():
            # An agent that left without a terminal step, as in a reset, leaves its old team in an unknown state.
            is_stale = self.is_registered(role, rows) & (
                rows.first | (self._members[role]["group_id"][rows.slot] != _get_group_ids(rows))
            )
            self.remove_teams(role, rows.slot[is_stale])
        is_new = {role: ~self._members[role]["is_registered"][rows.slot] for role, rows in deciding.items()}
        new_teams: set[int] = set()
        for role, rows in deciding.items():
            slots, group_ids = rows.slot[is_new[role]], _get_group_ids(rows)[is_new[role]]
            for slot, group_id in sorted(zip(slots.tolist(), group_ids.tolist())):
                self._add_member(role, slot, group_id, new_teams)
        return is_new, sorted(new_teams)

    def remove_teams(self, role: int, slots: np.ndarray | slice) -> None:
        """Drop the teams of the agents at `slots`. Their members start new teams at their next decisions."""
        members = self._members[role][slots]
        for team_index in set(members["team"][members["is_registered"]].tolist()):
            for member in list(self._teams[team_index].members):
                self._remove_member(*member)

    def unregister_members(self, ended: dict[int, Rows]) -> list[int]:
        """Return the indices of the teams that become empty."""
        affected = {self._remove_member(role, slot) for role, rows in ended.items() for slot in rows.slot.tolist()}
        for team_index in affected & self._teams.keys():
            members = self._teams[team_index].members
            if not any(self._members[role]["is_synchronized"][slot] for role, slot in members):
                role, slot = next(iter(members))
                self._members[role]["is_synchronized"][slot] = True
        return sorted(affected - self._teams.keys())

    def update_group_returns(self, reports: dict[int, Rows], *, is_deciding: bool) -> None:
        """Accumulate the group rewards in `reports`. Deciding members all report up to the same time."""
        reporters = {}
        for role, rows in reports.items():
            if rows.team:
                self._members[role]["group_return"][rows.slot] += rows.team.reward
                reporters[role] = self._members[role][rows.slot]
        if not reporters:
            return
        teams = np.concatenate([members["team"][members["is_synchronized"]] for members in reporters.values()])
        returns = np.concatenate([each["group_return"][each["is_synchronized"]] for each in reporters.values()])
        # A member that ended before the latest group reward reports a stale return, so the largest change is kept.
        order = abs(returns - self.group_returns[teams]).argsort()
        self.group_returns[teams[order]] = returns[order]
        for role, members in reporters.items():
            if is_deciding and not members["is_synchronized"].all():
                has_reference = np.isin(members["team"], teams)
                slots = reports[role].slot[has_reference]
                self._members[role]["group_return"][slots] = self.group_returns[members["team"][has_reference]]
                self._members[role]["is_synchronized"][slots] = True

    def state_dict(self) -> dict[str, Any]:
        return {
            "group_returns": self.group_returns,
            "members": [{name: members[name].copy() for name in _MEMBER_FIELDS} for members in self._members],
            "teams": {index: list(team.members) for index, team in self._teams.items()},
            "free_team_indices": self._free_team_indices,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.group_returns = np.asarray(state["group_returns"]).copy()
        self._free_team_indices = list(state["free_team_indices"])
        self._members = [np.zeros(len(columns["team"]), _MEMBER_DTYPE) for columns in state["members"]]
        for members, columns in zip(self._members, state["members"]):
            for name, column in columns.items():
                members[name] = np.asarray(column)
        for team_index, agents in state["teams"].items():
            indices = {(role, slot): int(self._members[role]["member_index"][slot]) for role, slot in agents}
            role, slot = agents[0]
            key = int(self._members[role]["group_id"][slot]) or (role, slot)
            occupied = {(role, member_index) for (role, _), member_index in indices.items()}
            self._teams[team_index], self._team_indices[key] = _Team(key, indices, occupied), team_index

    def _add_member(self, role: int, slot: int, group_id: int, new_teams: set[int]) -> None:
        key = group_id or (role, slot)
        if key not in self._team_indices:
            team_index = self._free_team_indices.pop() if self._free_team_indices else len(self._teams)
            self._team_indices[key], self._teams[team_index] = team_index, _Team(key)
            self.group_returns = grow_for_slots(self.group_returns, np.array([team_index]))
            self.group_returns[team_index] = 0
            new_teams.add(team_index)
        team = self._teams[team_index := self._team_indices[key]]
        member_index = next(index for index in count() if (role, index) not in team.occupied)
        team.occupied.add((role, member_index))
        team.members[role, slot] = member_index
        self.member_counts[role] = max(self.member_counts[role], member_index + 1)
        group_return = self.group_returns[team_index]
        self._members[role][slot] = team_index, member_index, group_id, group_return, team_index in new_teams, True

    def _remove_member(self, role: int, slot: int) -> int:
        team_index, member_index, *_ = self._members[role][slot].item()
        self._members[role]["is_registered"][slot] = False
        team = self._teams[team_index]
        team.occupied.remove((role, member_index))
        del team.members[role, slot]
        if not team.members:
            del self._team_indices[team.key], self._teams[team_index]
            self._free_team_indices.append(team_index)
        return team_index


def _get_group_ids(rows: Rows) -> np.ndarray:
    return rows.team.group if rows.team else np.zeros(rows.size, np.int64)
