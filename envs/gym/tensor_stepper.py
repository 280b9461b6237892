"""Steps the vector environment of a `BatchedShard` without copying its tensors to the host."""

from collections.abc import Mapping
from math import inf
from typing import Any

import torch
from torch import Tensor

from unigym.core.arrays import read_tensors
from unigym.core.batch import Action
from unigym.core.errors import UnigymError
from unigym.core.tensor_environment import TensorEnvironment, TensorStep
from unigym.envs.gym.batched_shard import BatchedShard
from unigym.envs.gym.batches import map_leaves
from unigym.envs.gym.info_statistics import MAX_INFO_KEYS, is_statistic_key
from unigym.envs.gym.tensor_encoding import TensorCodec
from unigym.envs.gym.vector_interface import DISABLED, NEXT_STEP, SAME_STEP, get_final_observations


def _select_rows(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
    return torch.where(condition.view(-1, *[1] * (chosen.dim() - 1)), chosen, other)


class TensorStepper(TensorEnvironment):
    """It waits for the device only where it resets sub-environments itself, to learn whether any has ended."""

    def __init__(self, shard: BatchedShard, device: torch.device) -> None:
        self.shard, self.device, self.env_count = shard, device, shard.count
        self._false = torch.zeros(shard.count, dtype=torch.bool, device=device)
        self._true = ~self._false
        self._statistics: dict[str, Tensor] = {}  # sum and count
        self._lost_final_count = torch.zeros((), device=device)

    def get_first_step(self) -> TensorStep:
        shard, false, true = self.shard, self._false, self._true
        self.codec = codec = TensorCodec(shard.encoder, shard.count, self.device)
        obs = tuple(torch.as_tensor(array, device=self.device) for array in shard.rows.obs)
        mask = codec.convert_column(shard.rows.mask, torch.bool)
        self._remaining_steps = codec.convert_column(shard.limits, torch.float32)
        self._limited_step_count = inf if shard.max_step else shard.limits[shard.limits < inf].max(initial=0)
        self.last_step = TensorStep(obs, mask, obs, mask, false.float(), false, false, true, true)
        return self.last_step

    def step(self, action: Action) -> TensorStep:
        shard, was_deciding = self.shard, self.last_step.is_deciding
        observations, rewards, terminations, truncations, info = shard.env.step(self.codec.decode_action(action))
        reward = self._read_column(rewards, torch.float32, "reward")
        is_terminated = self._read_column(terminations, torch.bool, "terminated")
        is_done = is_terminated | self._read_column(truncations, torch.bool, "truncated")
        if not shard.declared_mode:
            shard.check_guessed_mode(info, lambda: bool(reward[~was_deciding].any()))
        obs, mask = self._encode_observations(observations, info)
        step = TensorStep(obs, mask, obs, mask, reward, is_done, is_terminated, self._true, is_done)
        if shard.mode == SAME_STEP:
            step = self._add_final_observations(step, info)
        elif shard.mode == NEXT_STEP:
            is_ended = is_done & was_deciding
            step = step._replace(reward=reward * was_deciding, is_ended=is_ended, is_deciding=~is_ended)
            step = step._replace(is_first=~was_deciding)
        if shard.mode == DISABLED or self._limited_step_count > 0:
            step = self._reset_subset(step)
        self._add_statistics(info.get("final_info", info) if shard.mode == SAME_STEP else info, step.is_ended, "")
        self.last_step = step
        return step

    def collect_statistics(self) -> dict[str, float]:
        totals = read_tensors(self._statistics | {"_lost": self._lost_final_count})
        self._statistics = {}
        if totals.pop("_lost"):
            self.shard.warn_of_lost_final_observations()
        return {name: float(total / count) for name, (total, count) in totals.items() if count}

    def _read_column(self, values: Any, dtype: torch.dtype, name: str) -> Tensor:
        column = self.codec.convert_column(values, dtype)
        if column.numel() != (count := self.env_count):
            raise UnigymError(f"env.step() returned {name} of shape {tuple(column.shape)}, but num_envs is {count}.")
        return column.reshape(count)

    def _encode_observations(self, observations: Any, info: Mapping[str, Any]) -> tuple[tuple[Tensor, ...], Tensor]:
        masks, is_present = self.shard.find_masks(observations, info)
        self.shard.has_device_masks |= masks is not None and bool(self.shard.encoder.spec.branches)
        return self.codec.encode_observations(observations), self.codec.encode_masks(masks, is_present)

    def _add_final_observations(self, step: TensorStep, info: dict[str, Any]) -> TensorStep:
        """With same-step autoreset, `step.obs` holds the first observations of the next episodes instead."""
        encoder, batch = self.shard.encoder, get_final_observations(info)
        if batch is None:
            if not self.shard.has_warned:
                self._lost_final_count += (step.is_ended & ~step.is_terminated).sum()
            return step._replace(final_obs=self.last_step.obs, final_mask=self.last_step.mask)
        if isinstance(batch, list) or str(getattr(batch, "dtype", None)) == "object":  # None for an open episode
            if (filler := next((row for row in batch if row is not None), None)) is None:
                return step
            rows = [filler if row is None else row for row in batch]
            batch = map_leaves(lambda *leaves: torch.stack(list(map(torch.as_tensor, leaves))), *rows)
        masks = batch[encoder.mask_key] if encoder.has_mask else info.get("final_info", {}).get(encoder.mask_key)
        return step._replace(final_obs=self.codec.encode_observations(batch), final_mask=self.codec.encode_masks(masks))

    def _reset_subset(self, step: TensorStep) -> TensorStep:
        """Start the episodes that the environment does not: after an ending without autoreset, or at a time limit."""
        shard, self._limited_step_count = self.shard, self._limited_step_count - 1
        self._remaining_steps -= self.last_step.is_deciding.float()
        is_limited = (self._remaining_steps <= 0) & self.last_step.is_deciding & ~step.is_ended
        self._remaining_steps.masked_fill_(step.is_ended | is_limited, shard.max_step or inf)
        if not (reset_mask := is_limited | step.is_ended if shard.mode == DISABLED else is_limited).any():
            return step
        obs, mask = self._encode_observations(*shard.reset_subset(reset_mask.clone()))
        return step._replace(
            obs=tuple(_select_rows(reset_mask, *pair) for pair in zip(obs, step.obs)),
            mask=_select_rows(reset_mask, mask, step.mask),
            final_obs=tuple(_select_rows(is_limited, *pair) for pair in zip(step.obs, step.final_obs)),
            final_mask=_select_rows(is_limited, step.mask, step.final_mask),
            is_ended=step.is_ended | is_limited,
            is_first=step.is_first | reset_mask,
        )

    def _add_statistics(self, info: Any, is_ended: Tensor, prefix: str) -> None:
        """See `InfoStatistics.add_batch`."""
        for key, value in info.items() if isinstance(info, Mapping) else ():
            name = f"{prefix}{key}"
            if not is_statistic_key(key) or (name not in self._statistics and len(self._statistics) >= MAX_INFO_KEYS):
                continue
            if isinstance(value, Mapping):
                self._add_statistics(value, is_ended, f"{name}/")
            elif isinstance(value, int | float):
                self._add_values(name, torch.full((1,), value, device=self.device), is_ended.any())
            elif isinstance(value, Tensor) and value.shape in ((self.env_count,), (self.env_count, 1)):
                is_present = torch.as_tensor(info.get(f"_{key}", self._true), device=self.device)
                self._add_values(name, value, is_ended & is_present)
            elif isinstance(value, Tensor) and value.numel() == 1:
                self._add_values(name, value, is_ended.any())

    def _add_values(self, name: str, values: Tensor, is_counted: Tensor) -> None:
        values = values.detach().to(self.device, torch.float64).reshape(-1)
        is_counted = is_counted & values.isfinite()
        totals = torch.stack([torch.where(is_counted, values, 0), is_counted]).sum(1)
        self._statistics[name] = totals + self._statistics[name] if name in self._statistics else totals
