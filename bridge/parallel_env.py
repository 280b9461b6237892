"""Any scene as a PettingZoo parallel environment."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import Space
from pettingzoo import ParallelEnv

from unigym.bridge.base import UnityBridge
from unigym.bridge.scene import SceneSettings
from unigym.bridge.spaces import BehaviorSpaces
from unigym.core.errors import UsageError
from unigym.core.types import Actions, Rows, Steps

log = logging.getLogger("unigym")

_MAX_INSPECTION_STEPS = 50
_GROUP_ID_MASK = 2**32 - 1  # the higher bits distinguish players and resets

AgentDict = dict[str, Any]


@dataclass
class _Agent:
    """A live agent, whose latest record is `row` of `rows`, from the Unity step `last_step`."""

    name: str
    spaces: BehaviorSpaces
    rows: Rows
    row: int
    last_step: int
    is_done: bool = False
    is_reported: bool = False  # whether the record has been returned


class UnityParallelEnv(UnityBridge, ParallelEnv):
    """The result of `unigym.make_parallel_env`.

    An agent joins `agents` with its first decision step, and leaves with its terminal step. If Unity restarts it, it
    gets default actions until the next `reset`. `info["needs_action"]` is false while an agent requests no decision:
    its observation is then its last one, its reward is 0, and its action is ignored.
    """

    def __init__(
        self,
        settings: SceneSettings,
        seed: int | None,
        parameters: Mapping[str, Any] | None,
        log_directory: str | Path | None,
        max_agents: int,
        max_idle_steps: int,
    ) -> None:
        if settings.players > 1:
            raise UsageError(f"make_parallel_env runs one player, not {settings.players}. Call it once for each.")
        if not (isinstance(max_agents, int) and isinstance(max_idle_steps, int) and max_idle_steps > 0):
            raise UsageError("max_agents must be an integer, and max_idle_steps a positive integer.")
        self.metadata, self.render_mode = {"name": "unity", "render_modes": []}, None
        self.agents: list[str] = []
        self.possible_agents: list[str] = []
        self.observation_spaces: dict[str, Space[Any]] = {}
        self.action_spaces: dict[str, Space[Any]] = {}
        self._max_agents, self._max_idle_steps = max_agents, max_idle_steps
        self._spaces: dict[str, BehaviorSpaces] = {}  # by behavior
        self._names: dict[str, list[str]] = {}
        self._unused_names: dict[str, dict[str, None]] = {}  # an ordered set per behavior
        self._live_agents: dict[int, _Agent] = {}  # by Unity id
        self._episode_names: dict[int, str] = {}  # by Unity id, of the agents that have joined this episode
        self._previous_names: dict[int, str] = {}
        self._step_count, self._has_warned_of_limit = 0, False
        super().__init__(settings, seed, parameters, log_directory)

    def observation_space(self, agent: str) -> Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[AgentDict, AgentDict]:
        """Start an episode. A `seed` relaunches the build and seeds the action spaces. `options` are parameters."""
        self._prepare_reset(seed, options)
        if seed is not None:  # a script may seed only the spaces of `agents`, which lacks those that join later
            for index, space in enumerate(self.action_spaces.values()):
                space.seed(int(seed) + index)
        self._previous_names = self._episode_names if seed is None else {}  # a relaunch starts the ids again
        self._live_agents, self._episode_names = {}, {}
        self._unused_names = {behavior: dict.fromkeys(names) for behavior, names in self._names.items()}
        self._record_decisions(self._scenes[0].reset())
        observations, _, _, _, infos = self._build_results()
        return observations, infos

    def step(self, actions: AgentDict) -> tuple[AgentDict, AgentDict, AgentDict, AgentDict, AgentDict]:
        """Run until a live agent requests a decision, or none is left."""
        self._check_can_step()
        replies, scene = self._build_replies(actions), self._scenes[0]
        self._needs_reset = True
        while True:
            scene.send(replies)
            self._step_count += 1
            self._record_terminations(scene.receive())
            # Agents that spawn as the last one ends belong to the next episode.
            if all(agent.is_done for agent in self._live_agents.values()) or self._record_decisions(scene.steps):
                return self._build_results()
            replies = self._build_replies({})

    def _inspect_scenes(self) -> None:
        """Count the agents, until each of the first ones has been seen again."""
        scene, active_ids, counts = self._scenes[0], defaultdict[str, set[int]](set), defaultdict[str, int](int)
        awaited_ids = {agent_id for step in scene.reset().values() for agent_id in step.deciding.slot.tolist()}
        for step_index in range(_MAX_INSPECTION_STEPS):
            if step_index:
                scene.send(self._build_replies({}))
                scene.receive()
            for behavior, (ended, deciding) in scene.steps.items():
                ended_ids, deciding_ids = set(ended.slot.tolist()), set(deciding.slot.tolist())
                active_ids[behavior] = active_ids[behavior] - ended_ids | deciding_ids
                counts[behavior] = max(counts[behavior], len(active_ids[behavior]))
                awaited_ids -= ended_ids | deciding_ids if step_index else set()
            if not awaited_ids:
                break
        for behavior, count in counts.items():
            if count:
                self._add_possible_agents(behavior, count)

    def _get_spaces(self, behavior: str) -> BehaviorSpaces:
        if behavior not in self._spaces:
            self._spaces[behavior] = BehaviorSpaces(self._scenes[0].specs[behavior])
        return self._spaces[behavior]

    def _add_possible_agents(self, behavior: str, count: int) -> None:
        spaces, prefix = self._get_spaces(behavior), behavior.replace("?team=", "_team")
        names = self._names[behavior] = [f"{prefix}_{index}" for index in range(max(count, self._max_agents))]
        self._unused_names[behavior] = dict.fromkeys(names)
        self.possible_agents += names
        self.observation_spaces |= dict.fromkeys(names, spaces.create_observation_space())
        self.action_spaces |= {name: spaces.create_action_space() for name in names}  # each has its own generator

    def _build_replies(self, actions: AgentDict) -> dict[str, Actions]:
        replies = {}
        for behavior, (_, deciding) in self._scenes[0].steps.items():
            if not deciding.size:
                continue
            reply = replies[behavior] = self._get_spaces(behavior).create_default_actions(deciding.mask)
            for row, agent_id in enumerate(deciding.slot.tolist()):
                if (agent := self._live_agents.get(agent_id)) and not agent.is_done:
                    if agent.name not in actions:
                        raise UsageError(f"{agent.name!r} requests a decision, but `actions` has no entry for it.")
                    reply.continuous[row], reply.discrete[row] = agent.spaces.convert_actions(actions[agent.name], 1)
        return replies

    def _record_terminations(self, steps: Steps) -> None:
        for ended, _ in steps.values():
            for row, agent_id in enumerate(ended.slot.tolist()):
                if (agent := self._live_agents.get(agent_id)) and not agent.is_done:
                    self._live_agents[agent_id] = _Agent(agent.name, agent.spaces, ended, row, self._step_count, True)
        for agent in self._live_agents.values():  # Unity sends no terminal step for some agents that leave
            agent.is_done |= self._step_count - agent.last_step > self._max_idle_steps

    def _record_decisions(self, steps: Steps) -> bool:
        """Return whether a live agent requests a decision."""
        is_requested = False
        for behavior, (_, deciding) in steps.items():
            if deciding.first.any():
                self._add_agents(behavior, deciding)
            for row, agent_id in enumerate(deciding.slot.tolist()):
                if (agent := self._live_agents.get(agent_id)) and not agent.is_done:
                    self._live_agents[agent_id] = _Agent(agent.name, agent.spaces, deciding, row, self._step_count)
                    is_requested = True
        return is_requested

    def _add_agents(self, behavior: str, deciding: Rows) -> None:
        """An agent keeps its name from the previous episode if that is unused."""
        if behavior not in self._names:
            self._add_possible_agents(behavior, deciding.size)
        unused_names, spaces = self._unused_names[behavior], self._get_spaces(behavior)
        new_ids = set(deciding.slot[deciding.first].tolist()).difference(self._episode_names)
        for agent_id in sorted(new_ids, key=lambda agent_id: (agent_id not in self._previous_names, agent_id)):
            if not unused_names:
                return self._warn_of_limit(behavior)
            name = self._previous_names.get(agent_id, "")
            name = self._episode_names[agent_id] = name if name in unused_names else next(iter(unused_names))
            del unused_names[name]
            self._live_agents[agent_id] = _Agent(name, spaces, deciding, 0, self._step_count)

    def _warn_of_limit(self, behavior: str) -> None:
        if not self._has_warned_of_limit:
            self._has_warned_of_limit = True
            log.warning(
                "%s spawned more than %d agents in an episode. The others get default actions until the next reset. "
                "To control them, increase max_agents.",
                behavior,
                len(self._names[behavior]),
            )

    def _build_results(self) -> tuple[AgentDict, AgentDict, AgentDict, AgentDict, AgentDict]:
        """Report every live agent, and then remove those that are done."""
        observations, rewards, terminations, truncations, infos = {}, {}, {}, {}, {}
        for agent in self._live_agents.values():
            name, rows, row = agent.name, agent.rows, agent.row
            needs_action = not (agent.is_reported or agent.is_done)
            has_reward, agent.is_reported = not (agent.is_reported or rows.first[row]), True
            observations[name] = agent.spaces.copy_observation(rows.obs, row)
            rewards[name] = float(rows.reward[row]) if has_reward else 0.0
            terminations[name] = bool(rows.terminal[row])
            truncations[name] = agent.is_done and not terminations[name]
            infos[name] = agent.spaces.build_mask_info(rows.mask[row]) | {
                "needs_action": needs_action,
                "group_id": int(rows.team.group[row]) & _GROUP_ID_MASK if rows.team else 0,
                "group_reward": float(rows.team.reward[row]) if rows.team and has_reward else 0.0,
            }
        self._live_agents = {agent_id: agent for agent_id, agent in self._live_agents.items() if not agent.is_done}
        live_names = {agent.name for agent in self._live_agents.values()}
        self.agents = [name for name in self.possible_agents if name in live_names]
        self._needs_reset = not self.agents
        return observations, rewards, terminations, truncations, infos
