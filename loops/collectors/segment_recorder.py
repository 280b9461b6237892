"""Evidence for diagnosis from the segments of a `TensorCollector`."""

from collections.abc import Mapping
from math import prod

import numpy as np
import torch
from torch import Tensor

from unigym.core.tensor_environment import TensorStep, shift_steps
from unigym.core.types import Actions, Rows, Spec
from unigym.diagnostics.recorder import Recorder
from unigym.loops.episodes import CompletedEpisodes

_MAX_ENV_COUNT, _MAX_ELEMENTS_PER_STEP = 64, 2**14  # of the environments whose rows are copied to the host
_FLAGS = ("is_ended", "is_terminated", "is_deciding", "is_first")


class SegmentRecorder(Recorder):
    """Sees every reward and episode, and the observations and actions of the first few environments."""

    def __init__(self, spec: Spec, env_count: int) -> None:
        super().__init__(spec)
        row_size = sum(prod(sensor.shape) for sensor in spec.sensors)
        self.slots = np.arange(min(env_count, _MAX_ENV_COUNT, _MAX_ELEMENTS_PER_STEP // row_size + 1))

    def select_evidence(
        self, first_step: TensorStep, steps: TensorStep, outputs: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """Return the tensors that `add_segment` needs on the host. Index 0 of a sampled field precedes the segment."""
        count = len(self.slots)

        def sample(first: Tensor, others: Tensor) -> Tensor:
            return torch.cat([first[None, :count], others[:, :count]])

        tensors = {"rewards": steps.reward}
        for name in (*_FLAGS, "mask", "reward"):
            tensors[f"sampled_{name}"] = sample(getattr(first_step, name), getattr(steps, name))
        for index, first in enumerate(first_step.obs):
            tensors[f"obs{index}"] = sample(first, steps.obs[index])
            tensors[f"final_obs{index}"] = sample(first, steps.final_obs[index])
        tensors["is_reset"] = ~shift_steps(steps.is_deciding, first_step.is_deciding)
        return tensors | {name: outputs[name][:, :count] for name in ("continuous", "discrete")}

    def add_segment(self, host: Mapping[str, np.ndarray], episodes: CompletedEpisodes) -> None:
        self._rewards.append((host["rewards"].ravel(), host["is_reset"].ravel(), None))
        self.add_episodes(episodes.returns, episodes.lengths, episodes.is_terminated)
        for time, (continuous, discrete) in enumerate(zip(host["continuous"], host["discrete"])):
            if not self.needs_actions:
                self.skip_actions()
                continue
            if (rows := self._get_rows(host, time, ended=False)).size:
                self.add_actions(rows, Actions(continuous[rows.slot].clip(-1, 1), discrete[rows.slot]))
            if self.remaining_sample_count > 0 and (rows := self._get_rows(host, time + 1, ended=True)).size:
                self._add_sample_rows(rows, None)

    def _get_rows(self, host: Mapping[str, np.ndarray], time: int, *, ended: bool) -> Rows:
        is_ended, is_terminated, is_deciding, is_first = (host[f"sampled_{name}"][time] for name in _FLAGS)
        obs = tuple(host[f"{'final_' * ended}obs{index}"][time] for index in range(len(self.spec.sensors)))
        first, terminal = is_first & (not ended), is_terminated & ended
        rows = Rows(self.slots, obs, host["sampled_reward"][time] * ~first, first, terminal, host["sampled_mask"][time])
        return rows.take(is_ended if ended else is_deciding)
