"""The contract between the training loop and a backend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from unigym.core.parameters import ParameterValue
from unigym.core.types import Actions, Spec, Steps

if TYPE_CHECKING:
    from unigym.core.tensor_environment import TensorEnvironment

# What a saved model needs from its environment, as plain values and arrays. Only the key `spaces` is always present.
Interface = dict[str, Any]


class EnvironmentClosedError(Exception):
    """The user stopped the environment deliberately, for example by closing its window."""


class PlayModeExitedError(EnvironmentClosedError):
    """The editor has left Play mode, and may enter it again."""


class HostRequiredError(Exception):
    """A simulator's tensors cannot stay on their device. The message names the feature that needs host arrays."""


class Environment(ABC):
    """A simulator with any number of agents, grouped by behavior.

    The caller runs `reset`, then alternates `send` and `receive`, and finally runs `close`. Any subset of the agents
    may request a decision in a step, agents may join and leave, and a behavior may first appear in a later step. The
    backend starts an agent's next episode itself, without a call to `reset`.

    Attributes:
        specs: The spec of each behavior that has appeared in a step so far.
        spaces: Optional, by behavior. The native spaces as plain values, so that a loaded policy can take native
            observations and return native actions.
        fixed_size: Its number of copies, if it chose that itself, as a vector environment may.
        is_vectorized: One simulator in this process steps all copies, so dividing them would change their episodes.
    """

    specs: dict[str, Spec]
    fixed_size: int | None = None
    is_vectorized: bool = False
    spaces: Mapping[str, Any] = {}

    @abstractmethod
    def reset(self) -> Steps:
        """Start a new episode for every agent and return the first decision requests. Replaces `send` and `receive`."""

    @abstractmethod
    def send(self, actions: dict[str, Actions]) -> None:
        """Start the next step. If this does not block, the simulator runs in parallel with learning.

        Args:
            actions: By behavior, one action per `deciding` row of the last steps, in the same order.
        """

    @abstractmethod
    def receive(self) -> Steps:
        """Block until the step that `send` started is complete, and return its rows by behavior."""

    def is_ready(self) -> bool:
        """Return whether `receive` would not block. Updates then pause, so a deterministic backend returns False."""
        return False

    def stagger_episodes(self) -> bool:
        """After `reset`, shorten the open episodes at random, so that they do not all end together.

        Returns:
            Whether it did, in which case their returns are not scores.
        """
        return False

    def open_tensor_interface(self) -> "TensorEnvironment | None":
        """For a simulator of tensors, return a way to step it on their device, or raise `HostRequiredError`."""
        return None

    def reseed(self, seed: int) -> None:  # noqa: B027
        """Make the episodes from the next `reset` on depend only on `seed`, if the backend supports it."""

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        """Set environment parameters by name, each to a number or a sampler. May be called before `reset`."""
        raise NotImplementedError(f"{type(self).__name__} does not support environment parameters")

    def collect_statistics(self) -> dict[str, float]:
        """Return the custom metrics that the environment has recorded since the last call, by name."""
        return {}

    def get_interfaces(self) -> dict[str, Interface]:
        """Return, by behavior, what a saved model needs besides its `Spec`. It is stored in each checkpoint."""
        return {behavior: {"spaces": self.spaces.get(behavior)} for behavior in self.specs}

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:  # noqa: B027
        """Present observations and take actions as the saved models expect. Called between steps or before `reset`."""

    def render(self) -> np.ndarray | None:
        """Return an RGB frame as uint8 (height, width, 3), or None if the backend cannot render."""
        return None

    def state_dict(self) -> Any:
        """Return the argument of `load_state_dict`, as plain values and arrays. It is stored in checkpoints."""
        return None

    def load_state_dict(self, state: Any) -> Steps | None:
        """Restore `state` and return its pending decision requests, or return None to have `reset` called instead."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Release all resources. Must work in any state, including before `reset` and after an error."""
