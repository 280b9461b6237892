"""The trainer's interface to its source of experience."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from unigym.core.environment import Environment, Interface
from unigym.core.parameters import ParameterValue
from unigym.core.types import Spec
from unigym.diagnostics.recorder import Recording
from unigym.loops.episodes import CompletedEpisodes


class Collector(ABC):
    """Writes transitions to the learners' buffers, and counts them in `TrainerState.step_count`.

    The abstract methods are required. The others are hooks for collectors that have environments.
    """

    @property
    @abstractmethod
    def specs(self) -> dict[str, Spec]:
        """The behaviors that have appeared so far."""

    @abstractmethod
    def reset(self) -> None:
        """Start new episodes, and create the learners of the behaviors that appear."""

    @abstractmethod
    def step_async(self) -> None:
        """Select actions and start the environment."""

    @abstractmethod
    def step_wait(self) -> list[CompletedEpisodes]:
        """Wait for the environment, write its transitions, and return the episodes that ended."""

    @abstractmethod
    def get_interfaces(self) -> dict[str, Interface]:
        """See `Environment.get_interfaces`."""

    def is_ready(self) -> bool:
        """Return whether the environment is waiting, in which case updates pause."""
        return False

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        """See `Environment.match_interfaces`."""

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        """Set environment parameters."""

    def start_lesson(self) -> None:
        """Mark the open episodes as belonging to the previous lesson."""

    def collect_statistics(self) -> dict[str, float]:
        """Return the environment's own statistics since the last call."""
        return {}

    def collect_metrics(self, behavior: str) -> dict[str, float]:
        """Return the collector's own metrics since the last call."""
        return {}

    def pop_recordings(self) -> dict[str, list[Recording]]:
        """Return the evidence for diagnosis since the last call, by behavior."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the `environment` and, by behavior, of the `agents`."""
        return {"environment": None, "agents": {}}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Return whether the open episodes continue. If not, the caller calls `reseed` and `reset`."""
        return False

    def reseed(self, seed: int) -> None:
        """See `Environment.reseed`."""


class EnvironmentCollector(Collector):
    """A collector whose environment is in this process."""

    env: Environment

    @property
    def specs(self) -> dict[str, Spec]:
        return self.env.specs

    def get_interfaces(self) -> dict[str, Interface]:
        return self.env.get_interfaces()

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        self.env.match_interfaces(interfaces)

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        if values:
            self.env.set_parameters(values)

    def reseed(self, seed: int) -> None:
        self.env.reseed(seed)
