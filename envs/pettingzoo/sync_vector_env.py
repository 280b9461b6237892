"""PettingZoo environments that step sequentially in one process."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from unigym.core.errors import UnigymError
from unigym.core.types import NO_ROWS, Actions, Spec, Step, Steps, strip_team_id
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.gym.shard import Shard
from unigym.envs.gym.wrapper_chain import open_exclusive
from unigym.envs.pettingzoo.action_history import ActionHistory, select_actions
from unigym.envs.pettingzoo.adapters import AECAdapter, EnvAdapter, ParallelAdapter
from unigym.envs.pettingzoo.assignment import assign_agents
from unigym.envs.pettingzoo.batching import AgentHandle, BehaviorBatcher

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings


class MultiAgentOptions(NamedTuple):
    """See `PettingZooSettings` and `EnvironmentRequest`."""

    roles: dict[str, str]
    teams: list[list[str]]
    needs_team_ids: bool
    needs_state: bool
    max_step: int | None


class MultiAgentVectorEnv(Shard):
    """Batches the agents of all environments by behavior, and resets an environment when no agent is left.

    An open episode is restored by replaying its seed and its actions.
    """

    def __init__(
        self,
        make_env: Callable[[], Any],
        settings: GymSettings,
        options: MultiAgentOptions,
        seed: int,
        env_indices: list[int],
    ) -> None:
        super().__init__(env_indices, seed)
        self.adapters: list[EnvAdapter] = []
        self.batchers: dict[str, BehaviorBatcher] = {}
        with ExitStack() as stack:
            self.envs = [open_exclusive(make_env, stack) for _ in env_indices]
            for env in self.envs:
                adapter_class = AECAdapter if hasattr(env, "last") else ParallelAdapter
                self.adapters.append(adapter_class(env, options.max_step or inf, options.needs_state))
            self._register_agents(settings, options)
            self.close = stack.pop_all().close
        self.history = ActionHistory(len(self.envs), sum(batcher.capacity for batcher in self.batchers.values()))
        self.steps: Steps = {}

    def describe_behaviors(self) -> tuple[dict[str, Spec], dict[str, Any]]:
        specs = {behavior: batcher.encoder.spec for behavior, batcher in self.batchers.items()}
        return specs, {behavior: batcher.encoder.description for behavior, batcher in self.batchers.items()}

    def get_interfaces(self) -> dict[str, dict[str, Any]]:
        return {behavior: batcher.encoder.get_interface() for behavior, batcher in self.batchers.items()}

    def match_interfaces(self, interfaces: dict[str, dict[str, Any]]) -> None:
        for behavior, batcher in self.batchers.items():
            batcher.match_interface(interfaces.get(behavior, {}))

    def reset(self) -> Steps:
        for batcher in self.batchers.values():
            batcher.deciding_agents = []
        for index in range(len(self.envs)):
            self._start_episode(index)
        return self._pop_steps()

    def step(self, actions: dict[str, Actions]) -> Steps:
        self.history.add_step(self.steps, actions)
        for behavior, behavior_actions in actions.items():
            self.batchers[behavior].dispatch_actions(behavior_actions)
        for index, adapter in enumerate(self.adapters):
            if not adapter.step():
                self._start_episode(index)
        return self._pop_steps()

    def state_dict(self) -> dict[str, Any] | None:
        return (history := self.history.state_dict()) and {
            "seed": self.seed,
            "episode_indices": list(self.episode_indices),
            "options": list(self.options),
            "history": history,
            "observation_checksums": self._compute_checksums(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> Steps | None:
        """Replay the open episodes. Return None if that does not reproduce the saved observations."""
        if len(state["episode_indices"]) != len(self.envs):
            return None
        self.seed, self.episode_indices, self.options = state["seed"], state["episode_indices"], state["options"]
        self.history.load_state_dict(state["history"])
        is_reproduced = self._replay_episodes()
        steps = self._pop_steps()
        self.info_statistics.pop_totals()  # they have been reported
        if not is_reproduced or self._compute_checksums() != state["observation_checksums"]:
            return None
        return {name: Step(NO_ROWS, step.deciding) for name, step in steps.items() if step.deciding.size}

    def _replay_episodes(self) -> bool:
        """Return False if the environments depart from the history."""
        if not self._replay_step(0):
            return False
        for step_index, recorded in enumerate(self.history.steps):
            for name, (_, rows) in self._pop_steps().items():
                if rows.size:
                    batcher = self.batchers[name]
                    actions = name in recorded and select_actions(recorded[name], rows, batcher.encoder.spec.branches)
                    if not actions:
                        return False
                    batcher.dispatch_actions(actions)
            if not self._replay_step(step_index + 1):
                return False
        return True

    def _replay_step(self, step_count: int) -> bool:
        """Advance to `step_count`. An environment whose open episode started later is left alone."""
        return all(
            self._reset_env(index) if start_step == step_count else self.adapters[index].step()
            for index, start_step in enumerate(self.history.start_steps)
            if start_step <= step_count
        )

    def _compute_checksums(self) -> dict[str, list[int]]:
        deciding = {name: rows for name, (_, rows) in self.steps.items() if rows.size}
        return {name: [crc32(array.tobytes()) for array in (rows.slot, *rows.obs)] for name, rows in deciding.items()}

    def _register_agents(self, settings: GymSettings, options: MultiAgentOptions) -> None:
        env = self.envs[0]
        assignments = assign_agents(env, options.roles, options.teams, options.needs_team_ids)
        behavior_sizes = Counter(behavior for behavior, _ in assignments.values())
        team_sizes = Counter(team_id for _, team_id in assignments.values())
        first_batchers: dict[str, BehaviorBatcher] = {}  # by behavior name without the team id
        for agent, (behavior, team_id) in assignments.items():
            if behavior not in self.batchers:
                spaces = env.observation_space(agent), env.action_space(agent)
                encoder = ObservationEncoder.from_settings(*spaces, settings)
                batcher = BehaviorBatcher(encoder, behavior_sizes[behavior] * len(self.envs), self.info_statistics)
                # The teams of one role may share a policy, so they use the key order of the first.
                first_batcher = first_batchers.setdefault(strip_team_id(behavior), batcher)
                batcher.match_interface({"spaces": first_batcher.encoder.description})
                self.batchers[behavior] = batcher
            batcher = self.batchers[behavior]
            member_index = len(batcher.agent_decoders)
            batcher.add_agent(agent, env.action_space(agent))
            for env_index, adapter in zip(self.env_indices, self.adapters):
                group_id = env_index * (max(team_sizes) + 1) + team_id + 1 if team_sizes[team_id] > 1 else 0
                slot = env_index * behavior_sizes[behavior] + member_index
                adapter.handles[agent] = AgentHandle(agent, batcher, slot, group_id, adapter.pending_actions)

    def _start_episode(self, index: int) -> None:
        self._advance_episode(index)
        self.history.start_steps[index] = self.history.step_count
        if not self._reset_env(index):
            raise UnigymError("No agent requests a decision after env.reset().")

    def _reset_env(self, index: int) -> bool:
        self.adapters[index].pending_actions.clear()  # of a replay that failed
        for handle in self.adapters[index].handles.values():
            handle.decision_count = 0
        return self.adapters[index].reset(**self._get_reset_kwargs(index))

    def _pop_steps(self) -> Steps:
        steps = {behavior: batcher.pop_step() for behavior, batcher in self.batchers.items()}
        self.steps = {behavior: step for behavior, step in steps.items() if step.ended.size or step.deciding.size}
        return self.steps
