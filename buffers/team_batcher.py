"""Assembling the rows of team members into one row per team."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unigym.buffers.batches import Arrays
from unigym.buffers.storage import ACTION_COLUMNS
from unigym.buffers.team_registry import TeamRegistry
from unigym.core.batch import ACTION_LOG_PROBS
from unigym.core.teams import ACTING, ALIVE, SPAWNED, RoleSpec, TeamSpec
from unigym.core.types import NO_ROWS, Rows, Spec, grow_for_slots


class MemberRows(NamedTuple):
    """One role's rows in one step."""

    rows: Rows
    outputs: Arrays  # the action columns, `memory` from before the step, and `next_memory`


class TeamBatcher:
    """Keeps each member's latest data in one table per role, whose arrays have shape (teams, members, ...).

    Args:
        specs: One per role, as is `memory_sizes`.
        shares_rewards: Whether each member receives the sum of all members' individual rewards.
        per_action: Whether to store a log-probability per action dimension and branch.
    """

    def __init__(
        self,
        specs: Sequence[Spec],
        memory_sizes: Sequence[int],
        team_spec: TeamSpec,
        *,
        shares_rewards: bool,
        per_action: bool = False,
    ) -> None:
        self.specs, self.shares_rewards = specs, shares_rewards
        self.registry = TeamRegistry([role.member_count for role in team_spec.roles])
        self._tables = [_create_table(spec, size, per_action) for spec, size in zip(specs, memory_sizes)]
        self._global_state = np.zeros((1, team_spec.state_size), np.float32)
        self._emitted_group_returns = np.zeros(1)  # the part of `registry.group_returns` that is already in rows

    @property
    def team_spec(self) -> TeamSpec:
        return TeamSpec(tuple(map(RoleSpec, self.specs, self.registry.member_counts)), self._global_state.shape[1])

    def add_ended(self, members: dict[int, MemberRows]) -> tuple[Rows, Arrays]:
        """Remove `members` (by role index), and return the final rows and outputs of the teams that become empty.

        Truncated members are marked alive in a final row, so that the critic bootstraps from their observations.
        """
        positions = {}
        for role, member_rows in members.items():
            positions[role] = self._write_members(role, member_rows, np.zeros(member_rows.rows.size, bool))
            self._tables[role]["flags"][positions[role]] = 0
            self._tables[role]["truncated"][positions[role]] = ~member_rows.rows.terminal
        ended = {role: member_rows.rows for role, member_rows in members.items()}
        self.registry.update_group_returns(ended, is_deciding=False)
        empty_teams = np.array(self.registry.unregister_members(ended), np.int64)
        if not len(empty_teams):
            return NO_ROWS, {}
        is_team_truncated = np.zeros(len(self._emitted_group_returns), bool)
        for role, (teams, member_indices) in positions.items():
            is_truncated = ~ended[role].terminal & np.isin(teams, empty_teams)
            self._tables[role]["flags"][teams[is_truncated], member_indices[is_truncated], :SPAWNED] = 1
            is_team_truncated[teams[is_truncated]] = True
        rows, outputs = self._emit_rows(empty_teams, np.zeros(len(empty_teams), bool))
        rows.terminal[:] = ~is_team_truncated[empty_teams, None]
        return rows, outputs

    def add_deciding(self, members: dict[int, MemberRows]) -> tuple[Rows, Arrays]:
        """Return the rows and outputs of the teams in which any of `members` (by role index) requests a decision."""
        deciding = {role: member_rows.rows for role, member_rows in members.items()}
        is_new, new_teams = self.registry.register_members(deciding)
        self._grow_tables()
        is_first, is_deciding = np.zeros((2, len(self._emitted_group_returns)), bool)
        is_first[new_teams], self._emitted_group_returns[new_teams] = True, 0
        for table in self._tables:
            table["flags"][:, :, ACTING:] = 0
            if new_teams:
                table["flags"][new_teams] = table["reward"][new_teams] = table["truncated"][new_teams] = 0
        positions = {role: self._write_members(role, members[role], is_new[role]) for role in members}
        for role, (teams, member_indices) in positions.items():
            flags = self._tables[role]["flags"]
            flags[teams, member_indices, ALIVE] = flags[teams, member_indices, ACTING] = is_deciding[teams] = 1
            flags[teams, member_indices, SPAWNED] = deciding[role].first
        self.registry.update_group_returns(deciding, is_deciding=True)
        teams = np.flatnonzero(is_deciding)
        rows, outputs = self._emit_rows(teams, is_first[teams])
        for role, member_rows in members.items():
            self._tables[role]["truncated"][positions[role]] = False
            if "next_memory" in member_rows.outputs:
                self._tables[role]["memory"][positions[role]] = member_rows.outputs["next_memory"]
        return rows, outputs

    def state_dict(self) -> dict[str, Any]:
        """Return the open episodes."""
        return {
            "registry": self.registry.state_dict(),
            "tables": self._tables,
            "global_state": self._global_state,
            "emitted_group_returns": self._emitted_group_returns,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.registry.load_state_dict(state["registry"])
        self._tables = [{name: np.asarray(array).copy() for name, array in table.items()} for table in state["tables"]]
        self._global_state = np.asarray(state["global_state"]).copy()
        self._emitted_group_returns = np.asarray(state["emitted_group_returns"]).copy()

    def _write_members(self, role: int, member_rows: MemberRows, is_new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (rows, outputs), table = member_rows, self._tables[role]
        positions = self.registry.get_positions(role, rows)
        for index, array in enumerate(rows.obs):
            table[f"obs{index}"][positions] = array
        table["mask"][positions] = rows.mask
        for name in outputs.keys() & table.keys():
            table[name][positions] = outputs[name]
        # The reward in a member's first row follows no action of that member.
        table["reward"][positions] += (rows.reward - rows.team.reward if rows.team else rows.reward) * ~is_new
        if rows.team and rows.team.state.size:
            if not self._global_state.size:
                self._global_state = np.zeros((len(self._global_state), rows.team.state.shape[1]), np.float32)
            self._global_state[positions[0]] = rows.team.state
        return positions

    def _emit_rows(self, teams: np.ndarray, is_first: np.ndarray) -> tuple[Rows, Arrays]:
        """Build the rows of `teams`, and reset their accumulated rewards."""
        roles = [{name: array[teams] for name, array in table.items()} for table in self._tables]
        obs: list[np.ndarray] = []
        for spec, role, table in zip(self.specs, roles, self._tables):
            obs += [role[f"obs{index}"] for index in range(len(spec.sensors))]
            obs += [role["flags"], np.concatenate([role["continuous"], role["discrete"]], 2, dtype=np.float32)]
            table["reward"][teams] = 0

        def concatenate_roles(name: str) -> np.ndarray:
            parts = [role[name].reshape(len(teams), role[name].size // len(teams)) for role in roles]
            return np.concatenate(parts, 1) if len(parts) > 1 else parts[0]

        reward, group_returns = concatenate_roles("reward"), self.registry.group_returns[teams]
        if self.shares_rewards:
            reward[:] = reward.sum(1, keepdims=True)
        reward += (group_returns - self._emitted_group_returns[teams])[:, None]
        self._emitted_group_returns[teams] = group_returns
        # A terminated member's return excludes the individual rewards of the new member that reuses its index.
        is_spawned = np.concatenate([role["flags"][:, :, SPAWNED] for role in roles], 1) > 0
        terminal = is_spawned & ~(concatenate_roles("truncated") | self.shares_rewards)
        rows = Rows(teams, (*obs, self._global_state[teams]), reward, is_first, terminal, concatenate_roles("mask"))
        return rows, {name: concatenate_roles(name) for name in (*ACTION_COLUMNS, "memory") if name in roles[0]}

    def _grow_tables(self) -> None:
        team_count = len(self.registry.group_returns)
        for table, member_count in zip(self._tables, self.registry.member_counts):
            padding = team_count - table["flags"].shape[0], member_count - table["flags"].shape[1]
            if any(padding):
                for name, array in table.items():
                    table[name] = np.pad(array, [(0, padding[0]), (0, padding[1]), *[(0, 0)] * (array.ndim - 2)])
        last_team = np.array([team_count - 1])
        self._emitted_group_returns = grow_for_slots(self._emitted_group_returns, last_team)
        self._global_state = grow_for_slots(self._global_state, last_team)


def _create_table(spec: Spec, memory_size: int, per_action: bool) -> Arrays:
    layout = {f"obs{index}": (sensor.shape, sensor.dtype) for index, sensor in enumerate(spec.sensors)} | {
        "flags": ((3,), "float32"),
        "mask": ((sum(spec.branches),), "bool"),
        "truncated": ((), "bool"),  # the last member at this index was, so it bootstraps from the next one's value
        "memory": ((memory_size,), "float32"),
        "reward": ((), "float32"),  # individual reward since the team's last row
        "continuous": ((spec.continuous,), "float32"),
        "discrete": ((len(spec.branches),), "int64"),
        "log_prob": ((), "float32"),
    }
    if per_action:
        sizes = spec.continuous, len(spec.branches)
        layout |= {name: ((size,), "float32") for name, size in zip(ACTION_LOG_PROBS, sizes)}
    return {name: np.zeros((1, 1, *shape), dtype) for name, (shape, dtype) in layout.items()}
