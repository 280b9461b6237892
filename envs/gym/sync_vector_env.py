"""Gymnasium environments that step sequentially in one process."""

from __future__ import annotations

from collections import deque
from contextlib import ExitStack
from copy import deepcopy
from math import inf
from typing import TYPE_CHECKING, Any
from zlib import crc32

import numpy as np

from unigym.core.errors import UnigymError
from unigym.core.types import NO_ROWS, Actions, Rows, Step, Steps
from unigym.envs.gym.gym_shard import BEHAVIOR, GymShard
from unigym.envs.gym.normalization import WrapperStatistics
from unigym.envs.gym.raw_rewards import RawRewardTracker
from unigym.envs.gym.wrapper_chain import find_attribute_owner

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings

_MAX_REPLAY_STEPS = 100_000


class SyncVectorEnv(GymShard):
    """Resets each environment automatically. An open episode is restored by replaying its seed and its actions."""

    def __init__(
        self,
        envs: list[Any],
        stack: ExitStack,
        settings: GymSettings,
        max_step: int | None,
        is_training: bool,
        seed: int,
        env_indices: list[int],
    ) -> None:
        super().__init__(env_indices, seed)
        self.envs = envs
        trackers = [RawRewardTracker(env, stack) for env in envs]
        self.reward_trackers = trackers if any(tracker.accumulators for tracker in trackers) else []
        spaces = envs[0].observation_space, envs[0].action_space
        self._inspect_environments([WrapperStatistics(env) for env in envs], envs, spaces, settings, is_training, stack)
        self.mask_owners: list[Any] = [None] * len(env_indices)
        self.has_reset = [False] * len(env_indices)
        # `carried_over` is state that persists across episodes: its value at construction, and at the last reset.
        self.carry_owners = [find_attribute_owner(env, "carried_over") for env in self.envs]
        self.initial_carried_over = [deepcopy(getattr(owner, "carried_over", None)) for owner in self.carry_owners]
        self.carried_over = list(self.initial_carried_over)
        self.max_step = max_step or inf
        self.seeds_every_episode = not settings.atari  # seeding ALE reloads the ROM
        self.slots = np.array(env_indices)
        self.action_history: deque[Actions] = deque(maxlen=_MAX_REPLAY_STEPS)
        self.step_count = 0
        self.start_steps = [0] * len(env_indices)

    def reset(self) -> Steps:
        self.rows = self._allocate_rows()
        for index in range(len(self.envs)):
            self._start_episode(index)
        return {BEHAVIOR: Step(NO_ROWS, self.rows)}

    def step(self, actions: dict[str, Actions]) -> Steps:
        self.action_history.append(actions[BEHAVIOR])
        self.step_count += 1
        rows = self.rows = self._allocate_rows()
        done_indices, terminations = [], []
        rewards = rows.reward[:, None]  # accepts a reward of shape (1,) as well as a scalar
        for index, action in enumerate(self.encoder.action_decoder.decode(actions[BEHAVIOR])):
            result = self.envs[index].step(action)
            if len(result) != 5:
                raise UnigymError("env.step() must return (observation, reward, terminated, truncated, info).")
            observation, reward, terminated, truncated, info = result
            rewards[index] = reward
            if rows.raw_reward is not None:
                rows.raw_reward[index] = self.reward_trackers[index].pop_reward(rows.reward[index])
            is_done = terminated or truncated or self.step_count - self.start_steps[index] >= self.max_step
            if terminated and observation is None:  # a terminal observation is never bootstrapped from
                for array in rows.obs:
                    array[index] = 0
            else:
                self._write_observation(index, observation, info, is_done)
            if is_done:
                self.info_statistics.add_info(info)
                done_indices.append(index)
                terminations.append(bool(terminated))
        if not done_indices:
            return {BEHAVIOR: Step(NO_ROWS, rows)}
        ended = rows.take(np.array(done_indices))
        ended.terminal[:] = terminations
        for index in done_indices:
            self._start_episode(index)
        for _ in range(len(self.action_history) - (self.step_count - min(self.start_steps))):
            self.action_history.popleft()
        return {BEHAVIOR: Step(ended, rows)}

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "episode_indices": list(self.episode_indices),
            "options": list(self.options),
            "carried_over": list(self.carried_over),
            "start_steps": [step - self.step_count + len(self.action_history) for step in self.start_steps],
            "action_history": [np.stack(column) for column in zip(*self.action_history)],
            "observation_checksums": self._compute_checksums(),
            "wrapper_statistics": [statistics.state_dict() for statistics in self.wrapper_statistics],
        }

    def load_state_dict(self, state: dict[str, Any]) -> Steps | None:
        """Replay the open episodes. Return None if that does not reproduce the saved observations."""
        if len(state.get("start_steps", ())) != len(self.envs):
            return None
        # The last observation was normalized with the saved statistics, which include the replayed steps.
        saved = list(zip(self.wrapper_statistics, state.get("wrapper_statistics", ())))
        for statistics, values in saved:
            statistics.load_state_dict(values)
            statistics.freeze()
        steps = self._replay_episodes(state)
        for statistics, values in saved:
            statistics.load_state_dict(values)  # the replay has changed `discounted_reward`
            statistics.unfreeze()
        for tracker in self.reward_trackers:
            tracker.pop_reward(0)
        return steps

    def _replay_episodes(self, state: dict[str, Any]) -> Steps | None:
        self.seed, self.episode_indices, self.options = state["seed"], state["episode_indices"], state["options"]
        self.start_steps, self.carried_over = state["start_steps"], state["carried_over"]
        self.action_history.extend(Actions(*step) for step in zip(*map(np.asarray, state["action_history"])))
        self.step_count = len(self.action_history)
        if min(self.start_steps) < 0 or not self.seeds_every_episode:
            return None
        self.rows = self._allocate_rows()
        for index in range(len(self.envs)):
            self._reset_env(index)
        for step, actions in enumerate(self.action_history):
            for index, action in enumerate(self.encoder.action_decoder.decode(actions)):
                if step >= self.start_steps[index]:
                    observation, _, terminated, truncated, info = self.envs[index].step(action)
                    if terminated or truncated:
                        return None
                    self.rows.first[index] = False
                    self._write_observation(index, observation, info)
        is_reproduced = self._compute_checksums() == state["observation_checksums"]
        return {BEHAVIOR: Step(NO_ROWS, self.rows)} if is_reproduced else None

    def _start_episode(self, index: int) -> None:
        self._advance_episode(index)
        self.start_steps[index] = self.step_count
        if owner := self.carry_owners[index]:
            is_first = not self.episode_indices[index]
            self.carried_over[index] = self.initial_carried_over[index] if is_first else owner.carried_over
        self._reset_env(index)

    def _reset_env(self, index: int) -> None:
        kwargs = self._get_reset_kwargs(index)
        if self.episode_indices[index] and not self.seeds_every_episode:
            kwargs["seed"] = None
        if owner := self.carry_owners[index]:
            owner.carried_over = deepcopy(self.carried_over[index])
        observation, info = self.envs[index].reset(**kwargs)
        self.rows.first[index], self.rows.reward[index], self.rows.mask[index] = True, 0, True
        if self.rows.raw_reward is not None:
            self.reward_trackers[index].pop_reward(0)  # a wrapper's reset may call step
            self.rows.raw_reward[index] = 0
        if not self.has_reset[index]:  # the first reset may set the attribute
            self.mask_owners[index] = find_attribute_owner(self.envs[index], "action_masks")
            self.has_reset[index] = True
        self._write_observation(index, observation, info, event="reset")

    def _write_observation(
        self, index: int, observation: Any, info: dict[str, Any], is_final: bool = False, event: str = "step"
    ) -> None:
        owner = self.mask_owners[index]
        mask = info.get(self.encoder.mask_key) if owner is None else owner.action_masks
        mask = mask() if callable(mask) else mask
        self.encoder.write_row(self.rows.obs, self.rows.mask, index, observation, mask, is_final, event)

    def _allocate_rows(self) -> Rows:
        count = len(self.envs)
        obs, mask = self.encoder.allocate_arrays(count)
        rows = Rows(self.slots, obs, np.zeros(count, np.float32), np.zeros(count, bool), np.zeros(count, bool), mask)
        return rows._replace(raw_reward=np.zeros(count, np.float32)) if self.reward_trackers else rows

    def _compute_checksums(self) -> list[int]:
        return [crc32(array.tobytes()) for array in self.rows.obs]
