"""The actions of the open episodes, from which a resume restores them."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np

from unigym.core.types import Actions, Rows, Steps

_MAX_STEPS, _MAX_DECISIONS = 100_000, 2_000_000  # a longer episode is not restored


class ActionHistory:
    """Holds each step's slots and actions by behavior, since the start of the oldest open episode.

    Attributes:
        start_steps: For each environment, the value of `step_count` at its last reset.
    """

    def __init__(self, env_count: int, agent_count: int) -> None:
        max_length = min(_MAX_STEPS, _MAX_DECISIONS // agent_count)
        self.steps: deque[dict[str, tuple[np.ndarray, ...]]] = deque(maxlen=max_length)
        self.step_count, self.start_steps = 0, [0] * env_count

    def add_step(self, steps: Steps, actions: dict[str, Actions]) -> None:
        """`actions` answer the deciding rows of `steps`."""
        for _ in range(len(self.steps) - (self.step_count - min(self.start_steps))):
            self.steps.popleft()
        self.steps.append({name: (steps[name].deciding.slot, *own) for name, own in actions.items()})
        self.step_count += 1

    def state_dict(self) -> dict[str, Any] | None:
        if self.step_count - min(self.start_steps) > len(self.steps):
            return None
        parts: dict[str, list[tuple[np.ndarray, ...]]] = {}
        for index, step in enumerate(self.steps):
            for name, columns in step.items():
                parts.setdefault(name, []).append((np.full(len(columns[0]), index), *columns))
        return {
            "step_count": len(self.steps),
            "start_steps": [step - self.step_count + len(self.steps) for step in self.start_steps],
            "columns": {name: [np.concatenate(column) for column in zip(*own)] for name, own in parts.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step_count, self.start_steps = state["step_count"], state["start_steps"]
        steps: list[dict[str, tuple[np.ndarray, ...]]] = [{} for _ in range(self.step_count)]
        for name, (indices, *columns) in state["columns"].items():
            own_indices, starts = np.unique(indices, return_index=True)
            for index, *parts in zip(own_indices, *(np.split(column, starts[1:]) for column in columns)):
                steps[index][name] = tuple(parts)
        self.steps.clear()
        self.steps.extend(steps)


def select_actions(recorded: tuple[np.ndarray, ...], rows: Rows, branches: tuple[int, ...]) -> Actions | None:
    """Return the `recorded` actions of `rows`, or None if one is missing or is forbidden by its mask."""
    slots, continuous, discrete = recorded
    is_selected = np.isin(slots, rows.slot)
    if not np.array_equal(slots[is_selected], rows.slot):
        return None
    columns = discrete[is_selected] + np.cumsum([0, *branches])[:-1]
    is_allowed = np.take_along_axis(rows.mask, columns, 1).all()
    return Actions(continuous[is_selected], discrete[is_selected]) if is_allowed else None
