"""The contract of a simulator that steps a fixed number of environments as tensors on one device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from unigym.core.batch import Action


class TensorStep(NamedTuple):
    """One step of every environment, or with a leading time axis, a segment of consecutive steps.

    Unlike `Step`, it has a row for each environment, and flags that say which are meaningful. Callers keep the tensors.

    Attributes:
        obs: One tensor per sensor, (envs, *sensor.shape), on which the next action is selected.
        mask: bool (envs, sum(spec.branches)). True where a discrete action is allowed.
        final_obs, final_mask: Those of the episodes that end.
        reward: float32 (envs,). The reward of the last action, or 0 after a step that only resets.
        is_ended: bool (envs,). Whether an episode ends.
        is_terminated: bool (envs,). Whether it ends by termination instead of truncation.
        is_deciding: bool (envs,). Whether `obs` requests a decision. If not, the next action is ignored.
        is_first: bool (envs,). Whether `obs` starts an episode.
    """

    obs: tuple[Tensor, ...]
    mask: Tensor
    final_obs: tuple[Tensor, ...]
    final_mask: Tensor
    reward: Tensor
    is_ended: Tensor
    is_terminated: Tensor
    is_deciding: Tensor
    is_first: Tensor

    @staticmethod
    def stack(steps: Sequence["TensorStep"]) -> "TensorStep":
        fields = [
            tuple(map(torch.stack, zip(*values))) if isinstance(values[0], tuple) else torch.stack(values)
            for values in zip(*steps)
        ]
        return TensorStep._make(fields)


class TensorEnvironment(ABC):
    """A second way to step an `Environment` that has one behavior. Resets, specs and closing stay with the latter."""

    device: torch.device
    env_count: int

    @abstractmethod
    def get_first_step(self) -> TensorStep:
        """Return the result of the `Environment.reset` that was just called."""

    @abstractmethod
    def step(self, action: Action) -> TensorStep:
        """Apply one action per environment. Continuous ones are in [-1, 1]."""

    @abstractmethod
    def collect_statistics(self) -> dict[str, float]:
        """See `Environment.collect_statistics`. This waits for the device."""


def sum_since_start(values: Tensor, is_first: Tensor, initial: Tensor) -> Tensor:
    """Return running sums along the time axis of (steps, envs), which begin at `initial` and are 0 where `is_first`."""
    totals = values.cumsum(0) + initial
    times = torch.arange(len(values), device=values.device).unsqueeze(1)
    start_times = torch.where(is_first, times, -1).cummax(0).values
    return torch.where(start_times < 0, totals, totals - totals.gather(0, start_times.clamp(min=0)))


def shift_steps(values: Tensor, initial: Tensor) -> Tensor:
    """Return the previous step's value for each step of (steps, envs, ...), and `initial` for the first."""
    return torch.cat([initial.unsqueeze(0), values[:-1]])
