"""The base class of environment wrappers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unigym.core.environment import Environment, HostRequiredError, Interface
from unigym.core.parameters import ParameterValue
from unigym.core.types import Actions, Spec, Step, Steps


class Wrapper(Environment):
    """Delegates to `env`. Subclasses override `transform_spec` and `transform_step`.

    Attributes:
        slot_states: Arrays whose first axis is the agent slot. They are saved in checkpoints.
    """

    def __init__(self, env: Environment) -> None:
        self.fixed_size = env.fixed_size
        self.env, self.spaces = env, env.spaces
        self.slot_states: dict[str, np.ndarray] = {}

    @property
    def specs(self) -> dict[str, Spec]:  # type: ignore[override]
        return {name: self.transform_spec(spec) for name, spec in self.env.specs.items()}

    def transform_spec(self, spec: Spec) -> Spec:
        return spec

    def transform_step(self, behavior: str, step: Step) -> Step:
        return step

    def reset(self) -> Steps:
        return {name: self.transform_step(name, step) for name, step in self.env.reset().items()}

    def send(self, actions: dict[str, Actions]) -> None:
        self.env.send(actions)

    def receive(self) -> Steps:
        return {name: self.transform_step(name, step) for name, step in self.env.receive().items()}

    def is_ready(self) -> bool:
        return self.env.is_ready()

    def stagger_episodes(self) -> bool:
        return self.env.stagger_episodes()

    def open_tensor_interface(self) -> Any:
        if self.env.open_tensor_interface():
            raise HostRequiredError(f"the wrapper {type(self).__name__}")

    def reseed(self, seed: int) -> None:
        self.env.reseed(seed)

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        self.env.set_parameters(values)

    def collect_statistics(self) -> dict[str, float]:
        return self.env.collect_statistics()

    def get_interfaces(self) -> dict[str, Interface]:
        return self.env.get_interfaces()

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        self.env.match_interfaces(interfaces)

    def render(self) -> np.ndarray | None:
        return self.env.render()

    def state_dict(self) -> Any:
        env_state = self.env.state_dict()
        return env_state and {"env": env_state, "slot_states": self.slot_states}

    def load_state_dict(self, state: Any) -> Steps | None:
        self.slot_states = {name: np.asarray(array).copy() for name, array in state["slot_states"].items()}
        steps = self.env.load_state_dict(state["env"])
        return steps and {name: self.transform_restored_step(name, step) for name, step in steps.items()}

    def transform_restored_step(self, behavior: str, step: Step) -> Step:
        """Like `transform_step`, for a step that `slot_states` already includes."""
        return step

    def close(self) -> None:
        self.env.close()
