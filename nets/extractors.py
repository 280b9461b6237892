"""User-defined feature extractors, which replace the built-in encoders of all sensors."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from unigym.core.errors import UsageError
from unigym.core.registry import Registry
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.encoder import Encoder, compute_presence_mask
from unigym.nets.layers import evaluation_mode
from unigym.nets.lstm import LSTM
from unigym.nets.mlagents import MLAgentsEncoder

# A factory takes the shape of the observation, or a dict of shapes by sensor name, and `encoder_size`.
feature_extractors: Registry[Callable[[Any, int], nn.Module]] = Registry("feature extractor", {})


class CustomEncoder(Encoder):
    """Passes the scaled observations to `settings.feature_extractor`: one tensor, or a dict if there are several."""

    def __init__(self, spec: Spec, settings: ModelSettings) -> None:
        super().__init__(spec, settings.model_copy(update={"detect_observation_types": False}))

    def _build_layers(self, spec: Spec, settings: ModelSettings) -> None:
        assert settings.feature_extractor
        self.sensors = {index: sensor for index, sensor in enumerate(spec.sensors) if prod(sensor.shape)}
        if len({sensor.name for sensor in self.sensors.values()}) < len(self.sensors):
            raise UsageError(f"feature_extractor needs distinct sensor names, not {[s.name for s in spec.sensors]}.")
        inputs = self._scale_observations([torch.zeros(2, *sensor.shape) for sensor in spec.sensors])
        shapes = (
            {name: tuple(x.shape[1:]) for name, x in inputs.items()}
            if isinstance(inputs, dict)
            else tuple(inputs.shape[1:])
        )
        name = settings.feature_extractor
        self.extractor = feature_extractors[name](shapes, settings.encoder_size).to(torch.get_default_device())
        with torch.no_grad(), evaluation_mode(self.extractor):  # this also initializes lazy layers
            shape = tuple(self.extractor(inputs).shape)
        if len(shape) != 2 or shape[0] != 2:
            raise UsageError(f"The feature extractor {name!r} returns the shape {shape} for 2 rows, not (2, features).")
        self.size = shape[1]
        if self.memory_size:
            self.lstm = LSTM(self.size, self.memory_size)
            self.size += self.lstm.size

    def _scale_observations(self, obs: Sequence[Tensor]) -> Tensor | dict[str, Tensor]:
        inputs = {}
        for index, sensor in self.sensors.items():
            x = self.scalers[index](obs[index])
            inputs[sensor.name] = x * compute_presence_mask(obs[index]).unsqueeze(2) if sensor.kind == "entities" else x
        return inputs if len(inputs) > 1 else next(iter(inputs.values()))

    def _encode_observations(self, obs: Sequence[Tensor]) -> Tensor:
        return self.extractor(self._scale_observations(obs))


def create_encoder(spec: Spec, settings: ModelSettings) -> Encoder:
    """Create the encoder that `feature_extractor` and `architecture` select."""
    if settings.architecture == "mlagents":
        return MLAgentsEncoder(spec, settings)
    return (CustomEncoder if settings.feature_extractor else Encoder)(spec, settings)
