"""Detecting which behaviors use action masks, on any backend."""

import logging
from collections.abc import Mapping
from typing import Any

from unigym.core.environment import Environment, Interface
from unigym.core.types import Steps, strip_team_id
from unigym.wrappers.base import Wrapper

log = logging.getLogger("unigym")


class MaskTracker(Wrapper):
    """Sets `uses_masks` in a behavior's interface once a mask has forbidden an action. Steps pass through unchanged."""

    def __init__(self, env: Environment, *, should_log: bool) -> None:
        super().__init__(env)
        self.should_log = should_log
        self._masked_behaviors: set[str] = set()  # observed in this environment
        self._saved_masked_behaviors: set[str] = set()  # according to the saved models

    def __getattr__(self, name: str) -> Any:
        """Expose the backend's own members, such as Unity's `side_channels`."""
        return getattr(self.env, name)

    def reset(self) -> Steps:
        return self._track_masks(self.env.reset())

    def receive(self) -> Steps:
        return self._track_masks(self.env.receive())

    def get_interfaces(self) -> dict[str, Interface]:
        masked = {strip_team_id(behavior) for behavior in self._masked_behaviors | self._saved_masked_behaviors}
        interfaces = self.env.get_interfaces()
        return {
            name: interface | {"uses_masks": strip_team_id(name) in masked or interface.get("has_device_masks", False)}
            for name, interface in interfaces.items()
        }

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        self._saved_masked_behaviors |= {name for name, interface in interfaces.items() if interface.get("uses_masks")}
        self.env.match_interfaces(interfaces)

    def open_tensor_interface(self) -> Any:
        return self.env.open_tensor_interface()

    def state_dict(self) -> Any:
        return self.env.state_dict()

    def load_state_dict(self, state: Any) -> Steps | None:
        return self.env.load_state_dict(state)

    def _track_masks(self, steps: Steps) -> Steps:
        for behavior, step in steps.items():
            mask = step.deciding.mask
            # Searching the bytes is ten times faster than `mask.all()`.
            if behavior not in self._masked_behaviors and b"\0" in mask.tobytes() and not mask.all():
                self._masked_behaviors.add(behavior)
                if self.should_log:
                    log.info("%s: action masks are in use.", behavior)
        return steps
