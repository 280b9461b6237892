"""A `LinkedStorage` whose columns are tensors on a device, and which receives whole segments.

It has the same rows in the same order as one that receives each step, so the code that samples batches and computes
returns serves both, and a checkpoint of either loads into the other. Its counters are Python integers.
"""

from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unigym.buffers.capacity import get_available_bytes
from unigym.buffers.storage import ACTION_COLUMNS, NO_PENDING_ROW, LinkedStorage
from unigym.core import arrays
from unigym.core.tensor_environment import TensorStep, shift_steps, sum_since_start
from unigym.core.types import Spec


class Segment(NamedTuple):
    """Consecutive steps of all environments. Each tensor has the shape (steps, envs, ...).

    Attributes:
        outputs: Those of the policy that led to each step: the action columns, and any next recurrent `memory`.
        row_count: The true elements of `is_ended` and `is_deciding` together.
        transition_count: The actions that were not ignored.
    """

    steps: TensorStep
    outputs: Mapping[str, Tensor]
    row_count: int
    transition_count: int


class TensorStorage(LinkedStorage):
    def __init__(
        self, spec: Spec, memory_size: int, capacity: int, *, ring: bool, device: torch.device, env_count: int
    ) -> None:
        self.device = device
        super().__init__(spec, memory_size, capacity, ring=ring)
        self.max_agent_count = env_count
        self.pending_indices = torch.full((env_count,), NO_PENDING_ROW, device=device)

    def start_episodes(self, step: TensorStep) -> None:
        """Append the first observation of every environment. Open episodes are left without an ending."""
        self.append_segment(Segment(TensorStep.stack([step]), {}, len(step.reward), 0))

    def append_segment(self, segment: Segment) -> None:
        """In a ring, the segment must leave the pending rows in place: it must be smaller than half the capacity."""
        steps, outputs, row_count, transition_count = segment
        if not self.is_ring and self.added_count + row_count > self.capacity:
            self._resize_columns(self.added_count + row_count + row_count // 8)
        is_row = torch.stack([steps.is_ended, steps.is_deciding], 1)
        sequence_numbers = is_row.flatten().cumsum(0).view_as(is_row) + (self.added_count - 1)
        # Absent rows are written to the sentinel, which keeps every shape independent of the data.
        ended, deciding = torch.where(is_row, sequence_numbers % self.capacity, -1).unbind(1)
        pending = torch.where(self.pending_indices >= 0, self.pending_indices % self.capacity, -1)
        acted, pending_age = shift_steps(deciding, pending), self.age[pending]
        age = sum_since_start(torch.ones_like(deciding), steps.is_first, pending_age)

        ended_values = {"mask": steps.final_mask, "reward": steps.reward, "terminal": steps.is_terminated}
        ended_values |= {"age": shift_steps(age, pending_age) + 1, "previous": acted}
        previous = torch.where(steps.is_first, -1, acted)
        deciding_values = {"mask": steps.mask, "reward": steps.reward * ~steps.is_first}
        deciding_values |= {"terminal": torch.zeros_like(steps.is_first), "age": age, "previous": previous}
        if "memory" in outputs:
            ended_values["memory"] = outputs["memory"]
            deciding_values["memory"] = outputs["memory"] * ~steps.is_first.unsqueeze(2)
        else:
            deciding_values["memory"] = self.memory.new_zeros(self.memory_size)
        for indices, values, obs in ((ended, ended_values, steps.final_obs), (deciding, deciding_values, steps.obs)):
            values |= {f"obs{index}": x[..., x.shape[-1] - self.obs[index].shape[-1] :] for index, x in enumerate(obs)}
            self._write_rows(indices, values | {"next": torch.full_like(indices, -1)})
        self._write_rows(acted, {name: outputs[name] for name in ACTION_COLUMNS if name in outputs})
        if transition_count:
            self._write_rows(acted, {"next": torch.where(steps.is_ended, ended, deciding)})

        self.pending_indices = torch.where(steps.is_deciding[-1], sequence_numbers[-1, 1], NO_PENDING_ROW)
        self.added_count += row_count
        self.transition_count += transition_count

    def clear_links(self) -> None:
        """The pending rows stay, since their actions are selected in the next segment."""
        self.next_indices.fill_(-1)
        self.transition_count = 0

    def create_successor(self, horizon: int = 1) -> "TensorStorage":
        """Only `horizon=1` is supported. An environment that awaits its reset gets a row without links."""
        assert horizon == 1
        count, is_pending = self.max_agent_count, self.pending_indices >= 0
        successor = TensorStorage(
            self.spec, self.memory_size, self.capacity, ring=False, device=self.device, env_count=count
        )
        moved, indices = self.pending_indices.clamp(min=-1), torch.arange(count, device=self.device)
        values = {name: column[moved] for name, column in self.columns.items()}
        unlinked = torch.full_like(indices, -1)
        successor._write_rows(indices, values | {"next": unlinked, "previous": unlinked, "age": 0 * indices})
        successor.added_count, successor.pending_indices = count, torch.where(is_pending, indices, NO_PENDING_ROW)
        return successor

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        columns = {name: arrays.to_numpy(column) for name, column in state["columns"].items()}
        return state | {"columns": columns, "pending_indices": arrays.to_numpy(self.pending_indices)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The environments restart, so no row stays pending."""
        env_count, pending_indices = self.max_agent_count, self.pending_indices
        super().load_state_dict(state)
        self.max_agent_count, self.pending_indices = env_count, pending_indices.fill_(NO_PENDING_ROW)

    def _create_column(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.device)

    def _write_rows(self, indices: Tensor, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            column = self.get_or_add_column(name, value.shape[indices.dim() :])
            if column.numel():
                column[indices] = value
                column[-1].fill_(-1 if name in ("age", "next", "previous") else 0)


def upload_images(rollout: LinkedStorage, device: torch.device) -> LinkedStorage:
    """Return a view of a host's rollout whose images are on `device` if they fit, to transfer them only once."""
    view, available_bytes = copy(rollout), get_available_bytes(device) // 4
    view.obs = list(rollout.obs)
    for index, (sensor, column) in enumerate(zip(rollout.spec.sensors, rollout.obs)):
        rows = column[: len(rollout)]
        if sensor.kind == "image" and isinstance(rows, np.ndarray) and rows.nbytes < available_bytes:
            view.obs[index] = torch.cat([torch.as_tensor(part, device=device) for part in (rows, column[-1:])])
            available_bytes -= rows.nbytes
    return view
