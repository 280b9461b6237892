"""Adapters for PettingZoo's Parallel and AEC (turn-based) APIs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from unigym.core.errors import UnigymError
from unigym.envs.pettingzoo.batching import AgentHandle, RowBuffer
from unigym.envs.pettingzoo.masks import MaskReader

_MAX_STATE_SIZE = 4096  # elements; each row stores a copy
_MAX_IDLE_STEPS = 100_000  # consecutive steps in which no agent has an observation


class EnvAdapter(ABC):
    """Forwards one environment's results to `handles`. `reset` and `step` return whether a decision is requested."""

    def __init__(self, env: Any, max_step: float, has_state: bool) -> None:
        self.env, self.max_step, self.has_state = env, max_step, has_state
        self.handles: dict[Any, AgentHandle] = {}
        self.pending_actions: dict[Any, Any] = {}
        self.last_state: np.ndarray | None = None
        self.mask_reader: MaskReader | None = None

    @abstractmethod
    def reset(self, **kwargs: Any) -> bool: ...

    @abstractmethod
    def step(self) -> bool: ...

    def _get_handle(self, agent: Any) -> AgentHandle:
        if agent not in self.handles:
            raise UnigymError(f"The agent {agent!r} is not in the environment's `possible_agents`.")
        return self.handles[agent]

    def _read_masks(self, agents: Iterable[Any]) -> dict[Any, Any]:
        if self.mask_reader is None:
            sizes = {agent: handle.batcher.encoder.action_decoder.mask_size for agent, handle in self.handles.items()}
            self.mask_reader = MaskReader(self.env, sizes)
        return self.mask_reader.read_masks(agents)

    def _read_state(self) -> np.ndarray | None:
        """Return the flat global state. The first call determines whether there is one, and its size."""
        if not self.has_state:
            return None
        try:
            state = np.array(self.env.state(), np.float32).ravel()
        except (AttributeError, LookupError, NotImplementedError, TypeError, ValueError):  # missing, or not an array
            state = np.zeros(0, np.float32)
        if self.last_state is None:
            self.has_state = bool(0 < state.size <= _MAX_STATE_SIZE and not np.isnan(state).all())
        elif state.size != self.last_state.size:
            if len(self.env.agents):
                raise UnigymError(
                    f"The size of env.state() changed from {self.last_state.size} to {state.size}. Return a fixed "
                    "size, or use --set pettingzoo.state=false."
                )
            return self.last_state
        state[~np.isfinite(state)] = 0  # some environments mark terminated agents with NaN or infinity
        self.last_state = state
        return state if self.has_state else None


class ParallelAdapter(EnvAdapter):
    """An agent in `agents` that gets no observation skips the step. Its rewards accumulate until its next row."""

    def reset(self, **kwargs: Any) -> bool:
        result = self.env.reset(**kwargs)
        observations, infos = result if isinstance(result, tuple) else (result, {})  # no infos before PettingZoo 1.23
        self.step_count = 0
        self.idle_rewards: dict[Any, float] = {}  # by skipping agent: the reward since its last decision
        self.done_agents: set[Any] = set()
        return self._dispatch_results({}, observations, {}, {}, {}, infos) or self._advance_idle()

    def step(self) -> bool:
        actions = self.pending_actions.copy()
        self.pending_actions.clear()
        return self._step_env(actions) or self._advance_idle()

    def _step_env(self, actions: dict[Any, Any]) -> bool:
        self.step_count += 1
        return self._dispatch_results(actions, *self.env.step(actions.copy()))

    def _advance_idle(self) -> bool:
        """Step without actions while every remaining agent skips, and return whether one then requests a decision."""
        for _ in range(_MAX_IDLE_STEPS):
            if not self.idle_rewards:
                return False
            if self._step_env({}):
                return True
        raise UnigymError(f"The agents {list(self.idle_rewards)} had no observation for {_MAX_IDLE_STEPS:,} steps.")

    def _dispatch_results(
        self, actions: dict[Any, Any], observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> bool:
        state, active_agents = self._read_state(), dict.fromkeys(self.env.agents)
        pending_buffers: dict[RowBuffer, None] = {}  # an ordered set
        masks = self._read_masks(
            agent for agent in active_agents if observations.get(agent) is not None and not terminations.get(agent)
        )
        idle_rewards, self.idle_rewards = self.idle_rewards, {}
        for agent in {**actions, **idle_rewards, **active_agents}:
            handle, reward, info = self._get_handle(agent), rewards.get(agent, 0), infos.get(agent)
            if agent in idle_rewards:
                reward = reward + idle_rewards[agent]
            observation, truncated = observations.get(agent), truncations.get(agent)
            terminated = bool(terminations.get(agent) or not (truncated or agent in active_agents))
            if terminated or truncated or self.step_count >= self.max_step:
                self.done_agents.add(agent)
                if handle.decision_count:
                    handle.end_episode(observation, reward, info, state, terminated, masks.get(agent))
            elif observation is not None:
                handle.request_decision(observation, reward, info, state, masks.get(agent))
                pending_buffers[handle.batcher.deciding] = None
            elif handle.decision_count or agent not in self.done_agents:
                self.idle_rewards[agent] = float(reward)
        for buffer in pending_buffers:
            buffer.write_pending_rows()
        return bool(pending_buffers)


class AECAdapter(EnvAdapter):
    """One agent requests a decision per step. `max_step` limits each agent's decisions."""

    def reset(self, **kwargs: Any) -> bool:
        self.env.reset(**kwargs)
        return self._advance_turn()

    def step(self) -> bool:
        self.env.step(self.pending_actions.popitem()[1])
        return self._advance_turn()

    def _advance_turn(self) -> bool:
        env, state = self.env, self._read_state()
        for _ in range(len(env.agents)):  # each done agent is selected once more, and steps with None
            agent = env.agent_selection
            handle = self._get_handle(agent)
            observation, reward, terminated, truncated, info = env.last()
            if not (terminated or truncated):
                if handle.decision_count >= self.max_step:
                    break
                handle.request_decision(observation, reward, info, state, self._read_masks([agent]).get(agent))
                handle.batcher.deciding.write_pending_rows()
                return True
            if handle.decision_count:
                mask = None if terminated else self._read_masks([agent]).get(agent)
                handle.end_episode(observation, reward, info, state, bool(terminated), mask)
            env.step(None)
            if not env.agents:
                break
        for agent, handle in self.handles.items():
            if handle.decision_count and agent in env.agents:
                reward, terminated = env._cumulative_rewards[agent], bool(env.terminations[agent])
                mask = None if terminated else self._read_masks([agent]).get(agent)
                handle.end_episode(env.observe(agent), reward, env.infos[agent], state, terminated, mask)
            elif handle.decision_count:
                handle.end_episode(None, 0, None, state, True)
        return False
