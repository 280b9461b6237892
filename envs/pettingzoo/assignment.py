"""Assignment of PettingZoo agents to behaviors and teams."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from unigym.core.errors import UsageError
from unigym.envs.gym.spaces import describe_space, reorder_keys


def assign_agents(
    env: Any, role_patterns: dict[str, str], team_patterns: list[list[str]], needs_team_ids: bool
) -> dict[Any, tuple[str, int]]:
    """Return each agent's behavior name and team id. With several teams the name ends in `?team=<id>`."""
    if not len(getattr(env, "possible_agents", ())):
        raise UsageError("The environment must list every agent that may appear in `possible_agents`.")
    roles = _assign_roles(env, role_patterns)
    team_ids = _assign_teams(roles, team_patterns, needs_team_ids)
    if len(set(team_ids.values())) > 1:
        roles = {agent: f"{role}?team={team_ids[agent]}" for agent, role in roles.items()}
    return {agent: (role, team_ids[agent]) for agent, role in roles.items()}


def _match_agents(pattern: str, agents: Iterable[Any], setting: str) -> list[Any]:
    matches = [agent for agent in agents if str(agent) == pattern or fnmatchcase(str(agent), pattern)]
    if not matches:
        raise UsageError(f"pettingzoo.{setting}: {pattern!r} matches none of the agents {_format_agents(agents)}.")
    return matches


def _format_agents(agents: Iterable[Any]) -> str:
    names = [str(agent) for agent in agents]
    return ", ".join(names if len(names) < 10 else [*names[:8], "...", names[-1]])


def _assign_roles(env: Any, role_patterns: dict[str, str]) -> dict[Any, str]:
    agents = env.possible_agents
    explicit_roles: dict[Any, str] = {}
    for pattern, role in role_patterns.items():  # the first matching pattern takes precedence
        explicit_roles = {**dict.fromkeys(_match_agents(pattern, agents, "roles"), role), **explicit_roles}
    roles = {agent: explicit_roles.get(agent) or re.sub(r"[-_ ]?\d+$", "", str(agent)) or "agent" for agent in agents}
    for role in dict.fromkeys(roles.values()):
        members = [agent for agent in roles if roles[agent] == role]
        getters = env.observation_space, env.action_space
        key_orders = [describe_space(get_space(members[0])) for get_space in getters]  # compare regardless of order
        descriptions = [
            [describe_space(reorder_keys(get_space(agent), order)) for get_space, order in zip(getters, key_orders)]
            for agent in members
        ]
        if descriptions.count(descriptions[0]) == len(descriptions):
            continue
        if role in role_patterns.values():
            raise UsageError(f"pettingzoo.roles: {_format_agents(members)} cannot share {role!r}: their spaces differ.")
        # Split the role by spaces, and name each part after its first agent.
        roles.update({agent: str(members[descriptions.index(spaces)]) for agent, spaces in zip(members, descriptions)})
    return roles


def _assign_teams(roles: dict[Any, str], team_patterns: list[list[str]], needs_team_ids: bool) -> dict[Any, int]:
    if team_patterns:
        team_ids: dict[Any, int] = {}
        for team_id, patterns in enumerate(team_patterns):
            for agent in (agent for pattern in patterns for agent in _match_agents(pattern, roles, "teams")):
                if team_ids.setdefault(agent, team_id) != team_id:
                    raise UsageError(f"pettingzoo.teams: {agent} is in two teams.")
        if unassigned := [agent for agent in roles if agent not in team_ids]:
            raise UsageError(f"pettingzoo.teams: no team contains {_format_agents(unassigned)}.")
        return team_ids
    if not needs_team_ids:
        return dict.fromkeys(roles, 0)
    if len(roles) == 2:
        return {agent: team_id for team_id, agent in enumerate(roles)}
    role_names = list(dict.fromkeys(roles.values()))
    if len(role_names) < 2:
        raise UsageError(f"Set pettingzoo.teams to define the opposing teams. The agents are {_format_agents(roles)}.")
    return {agent: role_names.index(role) for agent, role in roles.items()}
