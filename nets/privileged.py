"""Observations that only the critic sees. The encoder appends them to its features, and the policy cuts them off."""

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor

from unigym.core.errors import UsageError, suggest_name
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.layers import MLP


def find_privileged_sensors(spec: Spec, settings: ModelSettings) -> list[int]:
    """Return the indices of the sensors in `critic_only`."""
    names = [sensor.name for sensor in spec.sensors if sensor.kind == "vector"]
    for name in settings.critic_only:
        if name not in names:
            raise UsageError(f"critic_only: there is no vector sensor {name!r}. {suggest_name(name, names)}")
    indices = [i for i, s in enumerate(spec.sensors) if s.kind == "vector" and s.name in settings.critic_only]
    if indices and len(indices) == len(spec.sensors):
        raise UsageError("critic_only names every sensor, so the policy would observe nothing.")
    if indices and (settings.architecture == "mlagents" or getattr(settings, "transformer", None)):
        raise UsageError("critic_only cannot be combined with transformer or architecture=mlagents.")
    return indices


class PolicyMLP(MLP):
    """An `MLP` that ignores the privileged part of its `input_size` features."""

    def __init__(
        self,
        input_size: int,
        spec: Spec,
        settings: ModelSettings,
        hidden_sizes: Sequence[int],
        output_size: int | None = None,
        **options: Any,
    ) -> None:
        sensors = [spec.sensors[index] for index in find_privileged_sensors(spec, settings)]
        visible_size = input_size - sum(prod(sensor.shape) for sensor in sensors)
        super().__init__(visible_size, hidden_sizes, output_size, settings.activation, **options)
        self.visible_size = visible_size

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input if input.shape[1] == self.visible_size else input[:, : self.visible_size])
