"""What the rules know about a behavior besides its data, and its parts' names as the user knows them."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from unigym.core.settings import ModelSettings
from unigym.core.types import Spec

# By finding code: the message, or None if the evidence refutes the finding. An absent code is undecided.
Verdicts = dict[str, str | None]

_MAX_LISTED_COUNT = 6


def format_list(items: Sequence[object]) -> str:
    omitted_count = len(items) - _MAX_LISTED_COUNT
    return ", ".join(map(str, items[:_MAX_LISTED_COUNT])) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def get_action_names(spec: Spec) -> list[str]:
    """Return the name of each continuous dimension, then of each branch."""
    if spec.action_names:
        return [f"action {name}" for name in spec.action_names]
    continuous = [f"continuous action {index}" for index in range(spec.continuous)]
    return continuous + [f"discrete branch {index}" for index in range(len(spec.branches))]


@dataclass
class BehaviorContext:
    """Facts about one behavior that do not change during a run.

    Attributes:
        is_multi_agent: An action may affect only other agents.
        has_other_behaviors: Other behaviors act in the same environment.
        is_pretrained: The initial policy is not random, since it was loaded or cloned.
        time_limit: The episode length in decisions at which the environment declares that it truncates.
    """

    spec: Spec
    settings: ModelSettings
    is_unity: bool = False
    is_multi_agent: bool = False
    has_other_behaviors: bool = False
    is_pretrained: bool = False
    time_limit: int | None = None
    target_reward: float | None = None

    @property
    def horizon(self) -> float:
        """The discounted sum of a reward of 1 per decision."""
        return 1 / (1 - self.settings.gamma) if self.settings.gamma < 1 else inf

    @property
    def has_other_objective(self) -> bool:
        """Whether the behavior can learn without the environment's rewards."""
        return bool(self.settings.demo or any(self.settings.rewards.values()))

    def select_advice(self, *, unity: str, python: str) -> str:
        return unity if self.is_unity else python

    def describe_sensor(self, sensor_index: int, indices: Sequence[int] = ()) -> str:
        """Return such text as `sensor 'velocity' at index 0, 2`."""
        name = f"sensor {self.spec.sensors[sensor_index].name!r}"
        return f"{name} at index {format_list(indices)}" if len(indices) else name
