"""One behavior's position in its warm-up and its step budget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from unigym.capture import ArrayOutputs
from unigym.core.types import Rows


@dataclass
class BehaviorProgress:
    """Shared by a behavior's runner, writer and learner.

    Attributes:
        max_steps: The behavior's own budget in decisions, after which it acts without learning.
        get_run_fraction: Returns the used fraction of the run's budget, which applies if `max_steps` is None.
        step_count: Decisions so far.
        warmup_end_step: The value of `step_count` when the warm-up ended.
        select_warmup_actions: If set, it replaces the `warmup` setting.
    """

    max_steps: int | None = None
    get_run_fraction: Callable[[], float] = float
    step_count: int = 0
    warmup_end_step: int | None = None
    select_warmup_actions: Callable[[Rows], ArrayOutputs] | None = None

    @property
    def is_finished(self) -> bool:
        return self.max_steps is not None and self.step_count >= self.max_steps

    @property
    def is_warming_up(self) -> bool:
        return self.warmup_end_step is None and not self.is_finished

    def add_steps(self, count: int) -> None:
        if not self.is_finished:
            self.step_count += count

    def get_fraction(self) -> float:
        """Return the used fraction of the budget, from 0 to 1."""
        return min(self.step_count / self.max_steps if self.max_steps else self.get_run_fraction(), 1)

    def state_dict(self) -> dict[str, Any]:
        return {"step_count": self.step_count, "warmup_end_step": self.warmup_end_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step_count, self.warmup_end_step = state["step_count"], state["warmup_end_step"]
