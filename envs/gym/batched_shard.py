"""A Gymnasium vector environment, which steps all its sub-environments in one call."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import numpy as np

from unigym.core.errors import UnigymError, UsageError
from unigym.core.types import NO_ROWS, Actions, Rows, Step, Steps
from unigym.envs.gym import vector_interface
from unigym.envs.gym.adapters import CartPoleAdapter
from unigym.envs.gym.batch_encoding import encode_masks, encode_observations
from unigym.envs.gym.batches import find_device, map_leaves, move_to_device, select_rows, stack_rows, to_numpy
from unigym.envs.gym.gym_shard import BEHAVIOR, GymShard
from unigym.envs.gym.normalization import WrapperStatistics
from unigym.envs.gym.raw_rewards import BatchRewardTracker
from unigym.envs.gym.sensor_transform import SensorTransform
from unigym.envs.gym.vector_interface import DISABLED, NEXT_STEP, SAME_STEP
from unigym.envs.gym.wrapper_chain import find_attribute_owner

if TYPE_CHECKING:
    from unigym.envs.settings.gym import GymSettings

log = logging.getLogger("unigym")


class BatchedShard(GymShard):
    """Only the sub-environments that are in an episode have rows. The others get default actions.

    Attributes:
        rows: The latest observation of every sub-environment.
        is_deciding: Which of those request a decision.
        is_resetting: With next-step autoreset, which ones the next step resets. Any other that is not deciding has
            reached `max_step`, and is idle until its own episode ends.
        limits: The length at which each open episode is truncated, or infinity.
    """

    def __init__(
        self,
        env: Any,
        stack: ExitStack,
        settings: GymSettings,
        max_step: int | None,
        is_training: bool,
        seed: int,
        env_indices: list[int],
    ) -> None:
        self.env, self.count = env, int(env.num_envs)
        if self.count != len(env_indices) != settings.copies:
            raise UsageError("To divide a vector environment among gym.processes, its factory must take num_envs.")
        super().__init__(env_indices[:1], seed)
        vector_interface.warn_of_hidden_transforms(env)
        sub_envs = vector_interface.list_sub_environments(env)
        spaces = env.single_observation_space, env.single_action_space
        # Each sub-environment's entries include those of the vector wrappers, so that all have the same keys.
        statistics = [WrapperStatistics(env, sub_env) for sub_env in sub_envs] or [WrapperStatistics(env)]
        self._inspect_environments(statistics, sub_envs, spaces, settings, is_training, stack)
        self.reward_tracker = BatchRewardTracker(env, sub_envs, stack)
        self.declared_mode = vector_interface.get_autoreset_mode(env)
        self.mode = self.declared_mode or vector_interface.guess_autoreset_mode(env)
        self.can_reset_subset = self.mode == DISABLED or vector_interface.supports_reset_mask(env)
        self.slots, self.max_step = env_indices[0] + np.arange(self.count), max_step
        self.get_masks: Any = None
        self.device: Any = None  # of the observations, if they are tensors
        self.has_new_parameters = self.is_draining = self.has_warned = self.has_device_masks = False

    def set_parameters(self, values: dict[str, Any]) -> None:
        samplers = [name for name, value in values.items() if not isinstance(value, (int, float))]
        if samplers and not self._takes_options_per_episode:
            raise UsageError(
                f"The vector environment resets its sub-environments itself, so {samplers[0]!r} cannot be sampled for "
                "each episode. Set resample_episodes, or use AutoresetMode.DISABLED."
            )
        self.has_new_parameters |= values != self.parameters and not self._takes_options_per_episode
        self.parameters = values

    def reset(self) -> Steps:
        self._advance_episode(0)
        observations, info = self.env.reset(**self._get_reset_kwargs(0))
        self.device, self.has_new_parameters, self.is_draining = find_device(observations), False, False
        self.get_masks = vector_interface.find_mask_function(self.env)
        self.is_deciding, self.is_resetting = np.ones(self.count, bool), np.zeros(self.count, bool)
        self.lengths, self.limits = np.zeros(self.count, np.int64), np.full(self.count, self.max_step or np.inf)
        self.rows = self._encode_rows(observations, info, np.zeros(self.count, bool), "reset")
        self.rows.first[:] = True
        return {BEHAVIOR: Step(NO_ROWS, self.rows)}

    def step(self, actions: dict[str, Actions]) -> Steps:
        if self.has_new_parameters:  # the open episodes are discarded
            return self.reset()
        native_actions = self.encoder.action_decoder.decode_batch(self._fill_actions(actions.get(BEHAVIOR)))
        observations, rewards, terminations, truncations, info = self.env.step(
            move_to_device(native_actions, self.device)
        )
        reward = self._read_column(rewards, np.float32, "reward")
        is_terminated = self._read_column(terminations, bool, "terminated")
        is_done = is_terminated | self._read_column(truncations, bool, "truncated")
        if not self.declared_mode:
            self.check_guessed_mode(info, reward[self.is_resetting].any)

        self.lengths += 1
        is_limited = self.is_deciding & ~is_done & (self.lengths >= self.limits)
        previous_rows, rows = self.rows, self._encode_rows(observations, info, is_done | ~self.is_deciding, "step")
        rows = rows._replace(reward=reward, raw_reward=self.reward_tracker.pop_rewards(reward))
        ended_indices = np.flatnonzero(self.is_deciding & is_done | is_limited)
        ended = rows.take(ended_indices) if len(ended_indices) else NO_ROWS
        if ended.size:
            ended.terminal[:] = is_terminated[ended_indices]
            final_info = info.get("final_info", info) if self.mode == SAME_STEP else info
            self.info_statistics.add_batch(final_info, ended_indices, self.count)
            if self.mode == SAME_STEP and is_done[ended_indices].any():
                self._write_final_observations(ended, ended_indices, is_done, info, previous_rows)
        self.rows = rows
        return {BEHAVIOR: Step(ended, self._start_episodes(is_done, is_limited))}

    def stagger_episodes(self) -> bool:
        rng = np.random.default_rng([self.seed, self.env_indices[0]])
        if not self.max_step and (owner := find_attribute_owner(self.env, "episode_length_buf")):  # Isaac Lab, mjlab
            offsets = rng.integers(int(owner.max_episode_length), size=self.count)
            owner.episode_length_buf[:] = move_to_device(offsets, self.device)
            return True
        if not (self.can_reset_subset and (limit := self.max_step or vector_interface.find_time_limit(self.env))):
            return False
        self.limits = 1.0 + rng.integers(limit, size=self.count)
        return True

    def reset_subset(self, reset_mask: Any) -> tuple[Any, dict[str, Any]]:
        self._advance_episode(0)
        return self.env.reset(options={**self.options[0], "reset_mask": reset_mask})

    def find_masks(self, observations: Any, info: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the action masks or None, and which rows have one, or None for all."""
        key = self.encoder.mask_key
        if self.encoder.has_mask or self.get_masks:
            return observations[key] if self.encoder.has_mask else self.get_masks(), None
        return info.get(key), info.get(f"_{key}")

    def find_device(self) -> Any:
        """Return the device of the observations, if they are tensors. This resets the environment."""
        return find_device(self.env.reset(seed=self.seed)[0])

    def find_host_feature(self) -> str | None:
        """Return a feature in use that only `step` implements, and not `TensorStepper`."""
        if any(isinstance(convert, SensorTransform) for _, _, convert in self.encoder.fields):
            return "a transform in gym.sensors"
        if self.reward_tracker.is_active:
            return "a reward wrapper"
        return "max_step without partial resets" if self.max_step and not self.can_reset_subset else None

    def check_guessed_mode(self, info: dict[str, Any], has_reset_reward: Callable[[], Any]) -> None:
        if vector_interface.get_final_observations(info) is not None:
            self.mode = self.declared_mode = SAME_STEP
        elif self.mode == NEXT_STEP and has_reset_reward():
            raise UsageError(
                "The vector environment returned a reward for the step after an episode's end, so it does not use "
                'next-step autoreset. Declare its mode in metadata["autoreset_mode"].'
            )

    def warn_of_lost_final_observations(self) -> None:
        if not self.has_warned:
            self.has_warned = True
            log.warning(
                'The vector environment has no info["final_obs"], so a truncated episode is bootstrapped from the '
                "observation before its last step."
            )

    def get_interfaces(self) -> dict[str, dict[str, Any]]:
        interface = super().get_interfaces()[BEHAVIOR]
        return {BEHAVIOR: {**interface, "has_device_masks": True} if self.has_device_masks else interface}

    def render(self) -> np.ndarray | None:
        frames = self.env.render()
        frame = frames[0] if isinstance(frames, (tuple, list)) or np.ndim(frames) == 4 else frames
        return None if frame is None else to_numpy(frame)

    def state_dict(self) -> dict[str, Any] | None:
        """Vector environments have no interface for their state, so all but CartPole's resume with new episodes."""
        if not isinstance(self.env, CartPoleAdapter):
            return None
        rows = self.rows
        return {
            "simulator": self.env.state_dict(),
            "episodes": [self.seed, self.episode_indices[0], self.lengths, self.limits],
            "rows": [list(rows.obs), rows.reward, rows.first, rows.terminal, rows.mask],
        }

    def load_state_dict(self, state: dict[str, Any]) -> Steps | None:
        if not (isinstance(self.env, CartPoleAdapter) and "rows" in state and len(state["rows"][1]) == self.count):
            return None
        self.reset()
        self.env.load_state_dict(state["simulator"])
        self.seed, self.episode_indices[0], self.lengths, self.limits = state["episodes"]
        obs, *columns = state["rows"]
        self.rows = Rows(self.slots, tuple(obs), *columns)
        return {BEHAVIOR: Step(NO_ROWS, self.rows)}

    @property
    def _takes_options_per_episode(self) -> bool:
        return self.can_reset_subset and self.mode != SAME_STEP

    def _fill_actions(self, actions: Actions | None) -> Actions:
        """Add zeros, and the first allowed action of each branch, for the sub-environments that are not deciding."""
        if actions and len(actions.discrete) == self.count:
            return actions
        spec, other_indices = self.encoder.spec, np.flatnonzero(~self.is_deciding)
        continuous = np.zeros((self.count, spec.continuous), np.float32)
        discrete = np.zeros((self.count, len(spec.branches)), np.int64)
        if actions:
            indices = np.flatnonzero(self.is_deciding)
            continuous[indices], discrete[indices] = actions
        masks, start = self.rows.mask[other_indices], 0
        for column, size in enumerate(spec.branches):
            discrete[other_indices, column], start = masks[:, start : start + size].argmax(1), start + size
        return Actions(continuous, discrete)

    def _read_column(self, values: Any, dtype: type, name: str) -> np.ndarray:
        array = np.array(to_numpy(values), dtype)
        if array.size != self.count:
            raise UnigymError(f"env.step() returned {name} of shape {array.shape}, but num_envs is {self.count}.")
        return array.reshape(self.count)

    def _encode_rows(self, observations: Any, info: dict[str, Any], is_final: np.ndarray, event: str) -> Rows:
        encoder, key = self.encoder, self.encoder.mask_key
        obs = encode_observations(encoder, observations, is_final)
        masks, is_present = self.find_masks(observations, info)
        if masks is not None and encoder.action_decoder.branches:
            encoder.mask_usage.is_required = False
        elif event not in encoder.mask_usage.missing_after and not is_final.all():
            encoder.mask_usage.record_missing(event, key)
        mask = encode_masks(encoder, masks, self.count, is_present)
        first, terminal = np.zeros((2, self.count), bool)
        return Rows(self.slots, obs, np.zeros(self.count, np.float32), first, terminal, mask)

    def _write_final_observations(
        self, ended: Rows, ended_indices: np.ndarray, is_done: np.ndarray, info: dict[str, Any], previous_rows: Rows
    ) -> None:
        """With same-step autoreset, `step` has returned the first observations of the next episodes instead."""
        encoder, targets = self.encoder, np.flatnonzero(is_done[ended_indices])
        indices, batch = ended_indices[targets], vector_interface.get_final_observations(info)
        if batch is None:
            final_rows = previous_rows.take(indices)
            obs, mask = final_rows.obs, final_rows.mask
            if not ended.terminal[targets].all():
                self.warn_of_lost_final_observations()
        else:
            if isinstance(batch, list) or getattr(batch, "dtype", None) == np.dtype(object):
                batch = stack_rows([batch[index] for index in indices])
            else:
                batch = map_leaves(to_numpy, select_rows(batch, indices))
            obs, final_info = encode_observations(encoder, batch, is_done[indices]), info.get("final_info")
            masks = final_info.get(encoder.mask_key) if isinstance(final_info, Mapping) else None
            masks = (
                batch[encoder.mask_key] if encoder.has_mask else None if masks is None else select_rows(masks, indices)
            )
            mask = encode_masks(encoder, masks, len(indices))
        for array, values in zip((*ended.obs, ended.mask), (*obs, mask)):
            array[targets] = values

    def _start_episodes(self, is_done: np.ndarray, is_limited: np.ndarray) -> Rows:
        """Update which sub-environments are in an episode, and return their rows."""
        is_first = is_done if self.mode == SAME_STEP else self.is_resetting
        self.is_resetting = is_done & (self.mode == NEXT_STEP)
        self.is_deciding = self.is_deciding & ~(is_done | is_limited)
        # An immediate reset saves the reset step, and keeps the batch size constant.
        if self.can_reset_subset and (reset_mask := is_limited | is_done & (self.mode != SAME_STEP)).any():
            self._reset_subset(reset_mask)
            is_first = is_first | reset_mask
        # Idle ones may never end by themselves. Once they are a majority, the others finish, and all are reset.
        idle_count = self.count - np.count_nonzero(self.is_deciding | is_first | self.is_resetting)
        self.is_draining |= bool(2 * idle_count > self.count)
        if self.is_draining:
            return self._select_deciding() if self.is_deciding.any() else self.reset()[BEHAVIOR].deciding
        self.is_deciding |= is_first
        rows, indices = self.rows, np.flatnonzero(is_first)
        rows.first[indices], rows.reward[indices], self.lengths[indices] = True, 0, 0
        self.limits[indices] = self.max_step or np.inf
        if rows.raw_reward is not None:
            rows.raw_reward[indices] = 0
        return self._select_deciding()

    def _reset_subset(self, reset_mask: np.ndarray) -> None:
        observations, info = self.reset_subset(move_to_device(reset_mask.copy(), self.device))
        rows = self._encode_rows(observations, info, ~reset_mask, "reset")
        indices = np.flatnonzero(reset_mask)
        for array, values in zip((*self.rows.obs, self.rows.mask), (*rows.obs, rows.mask)):
            array[indices] = values[indices]
        self.is_resetting &= ~reset_mask

    def _select_deciding(self) -> Rows:
        if len(indices := np.flatnonzero(self.is_deciding)) == self.count:
            return self.rows
        return self.rows.take(indices) if len(indices) else NO_ROWS
