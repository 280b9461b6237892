"""The feature extractor: maps a behavior's observations and recurrent state to one feature vector."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import torch
from torch import Tensor, nn

from unigym.core.batch import EncoderInput
from unigym.core.settings import ModelSettings
from unigym.core.types import Sensor, Spec
from unigym.nets.attention import EntityEncoder
from unigym.nets.images import build_image_encoder
from unigym.nets.layers import Dense
from unigym.nets.lstm import LSTM
from unigym.nets.mean_image import MeanImageScaler
from unigym.nets.normalizer import Normalizer, SparseInputNormalizer
from unigym.nets.privileged import find_privileged_sensors

_CLIP_STDS = 5
_MAX_SAMPLE_ELEMENTS = 500_000  # per sensor and normalizer update

ObservationSampler = Callable[[int, int], Tensor]  # (sensor index, maximum row count) -> new observations


class ObservationScaler(nn.Module):
    """Converts one sensor's observations to floats of about unit scale, and images to channels first."""

    categories: Tensor

    def __init__(self, sensor: Sensor, normalize: bool, attenuates_sparse: bool = False) -> None:
        super().__init__()
        self.sensor = sensor
        shape = {"vector": (prod(sensor.shape),), "image": (), "entities": sensor.shape[1:]}[sensor.kind]
        normalizer_class = SparseInputNormalizer if attenuates_sparse and sensor.kind == "vector" else Normalizer
        self.normalizer = normalizer_class(shape) if normalize else None
        self.register_buffer("categories", torch.arange(float(sensor.category_count)).unsqueeze(1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        floats = self._convert_to_float(x)
        if not self.sensor.category_count:
            return self._normalize(floats, is_copy=x.dtype == torch.uint8)
        # The ordinary input is kept beside the one-hot planes, since the values may be intensities after all.
        floats = floats.contiguous()
        codes = floats * 255 if self.sensor.dtype == "uint8" else floats
        offsets = codes.flatten(1).unsqueeze(1) - self.categories
        one_hot = (1 - offsets * offsets).relu().reshape(-1, len(self.categories) * floats.shape[1], *floats.shape[2:])

        return torch.cat([self._normalize(floats, is_copy=False), one_hot], 1)

    def update(self, x: Tensor) -> None:
        if self.sensor.kind == "entities":
            x = x[compute_presence_mask(x) > 0]
        if self.normalizer is not None and x.numel():
            self.normalizer.update(self._convert_to_float(x))

    def _normalize(self, x: Tensor, *, is_copy: bool) -> Tensor:
        normalizer = self.normalizer
        if normalizer is None:
            return x
        if self.sensor.kind != "image":
            return normalizer(x).clamp(-_CLIP_STDS, _CLIP_STDS)
        # In place if possible, because allocating a batch of images costs as much as a layer.
        return x.sub_(normalizer.mean).mul_(normalizer.scale) if is_copy else normalizer(x)

    def _convert_to_float(self, x: Tensor) -> Tensor:
        if self.sensor.kind == "image":
            x = x.permute(0, 3, 1, 2)
            return x.float().mul_(1 / 255) if x.dtype == torch.uint8 else x
        return x.flatten(1) if self.sensor.kind == "vector" and x.dim() > 2 else x


def _create_scaler(sensor: Sensor, settings: ModelSettings) -> nn.Module:
    uses_patches = settings.image_encoder == "patches" and not settings.feature_extractor
    if uses_patches and settings.normalize and sensor.is_large_image:
        return MeanImageScaler(sensor)
    return ObservationScaler(sensor, settings.normalize, settings.attenuate_sparse_inputs)


def resolve_sensor_hints(spec: Spec, settings: ModelSettings) -> Spec:
    """Return `spec` as an encoder reads it: with tables as vectors, or else without hints."""
    # An encoder that the user has chosen gets the image as it is.
    if not settings.detect_observation_types or settings.image_encoder not in ("simple", "patches", "fully_connected"):
        return replace(spec, sensors=tuple(replace(sensor, category_count=0) for sensor in spec.sensors))
    return replace(spec, sensors=tuple(replace(s, kind="vector") if s.is_table else s for s in spec.sensors))


def compute_presence_mask(entities: Tensor) -> Tensor:
    """Return (rows, entities): 1 for an entity, and 0 for padding, whose features are all zero."""
    return ((entities * entities).sum(2) > 0).float()


class GoalLayer(nn.Module):
    """A hypernetwork layer, whose weights are a linear function of the goal."""

    def __init__(self, input_size: int, goal_size: int, size: int) -> None:
        super().__init__()
        self.goal_size, self.size = goal_size, size
        self.linear = Dense(input_size, size)
        self.bilinear = Dense(input_size, goal_size * size, gain=goal_size**-0.5)

    def forward(self, x: Tensor, goal: Tensor) -> Tensor:
        conditioned = goal.unsqueeze(1) @ self.bilinear(x).reshape(-1, self.goal_size, self.size)
        return torch.relu(self.linear(x) + conditioned.reshape(-1, self.size))


class Encoder(nn.Module):
    """Encodes each sensor and concatenates the results. For vector sensors alone it has no parameters.

    Attributes:
        size: The feature count, of which those of `critic_only` come last.
        memory_size: The size of the recurrent state, or 0.
        image_encoder: The image encoder's registered name, if there is an image sensor.
    """

    image_encoder: str | None = None

    def __init__(self, spec: Spec, settings: ModelSettings) -> None:
        super().__init__()
        self.privileged_indices = find_privileged_sensors(spec, settings)
        spec = resolve_sensor_hints(spec, settings)
        sensors = [
            replace(s, category_count=0) if i in self.privileged_indices else s for i, s in enumerate(spec.sensors)
        ]
        self.scalers = nn.ModuleList(_create_scaler(sensor, settings) for sensor in sensors)
        self.memory_size = settings.memory.size if settings.memory else 0
        self.image_feature_count, self.is_frozen = settings.encoder_size, settings.frozen
        visible = [replace(s, shape=(0,)) if i in self.privileged_indices else s for i, s in enumerate(sensors)]
        self._build_layers(replace(spec, sensors=tuple(visible)), settings)
        self.size += sum(prod(sensors[index].shape) for index in self.privileged_indices)

    def _build_layers(self, spec: Spec, settings: ModelSettings) -> None:
        sensors = {index: sensor for index, sensor in enumerate(spec.sensors) if prod(sensor.shape)}
        self.vector_indices = [index for index, sensor in sensors.items() if sensor.kind == "vector"]
        self.images, self.entities = nn.ModuleDict(), nn.ModuleDict()
        self.size = vector_size = sum(
            prod(sensors[index].shape) * (1 + sensors[index].category_count) for index in self.vector_indices
        )
        for index, sensor in sensors.items():
            if sensor.kind == "image":
                height, width, channels = sensor.shape
                self.image_encoder = settings.image_encoder
                shape = channels * (1 + sensor.category_count), height, width
                self.images[str(index)] = build_image_encoder(self.image_encoder, shape, settings.encoder_size)
                self.size += settings.encoder_size
            elif sensor.kind == "entities":
                self.entities[str(index)] = network = EntityEncoder(sensor.shape[1], vector_size, settings.encoder_size)
                self.size += network.size

        is_conditioned = settings.goal_conditioning == "hyper"
        self.goal_indices = [index for index in self.vector_indices if is_conditioned and sensors[index].goal]
        if self.goal_indices:
            goal_size = sum(prod(sensors[index].shape) for index in self.goal_indices)
            self.goal_layer = GoalLayer(self.size, goal_size, settings.encoder_size)
            self.size += settings.encoder_size

        if self.memory_size:
            self.lstm = LSTM(self.size, self.memory_size)
            self.size += self.lstm.size

    def forward(self, inputs: EncoderInput) -> Tensor:
        """Return the features of a batch, (rows, size)."""
        x, lstm_input = self._encode_for_memory(inputs.obs)
        if not self.memory_size:
            return self._append_privileged([x], inputs)
        x = self._append_privileged([x, self.lstm(lstm_input, inputs.memory)], inputs)
        if inputs.output_indices is None:
            return x
        windows = x.unflatten(0, (len(inputs.output_indices), -1))
        return windows.gather(1, inputs.output_indices.unsqueeze(2).expand(-1, -1, self.size)).flatten(0, 1)

    def step(self, inputs: EncoderInput) -> tuple[Tensor, Tensor]:
        """Return the features of one decision per agent, (agents, size), and the next recurrent state."""
        x, lstm_input = self._encode_for_memory(inputs.obs)
        if not self.memory_size:
            return self._append_privileged([x], inputs), inputs.memory
        hidden, memory = self.lstm.step(lstm_input, inputs.memory)
        return self._append_privileged([x, hidden], inputs), memory

    def update_normalizers(self, sample: ObservationSampler) -> None:
        for index, scaler in enumerate(() if self.is_frozen else self.scalers):
            scaler.update(sample(index, _MAX_SAMPLE_ELEMENTS // max(prod(scaler.sensor.shape), 1) + 8))  # type: ignore

    def _append_privileged(self, parts: list[Tensor], inputs: EncoderInput) -> Tensor:
        return concatenate_features(parts + [self.scalers[i](inputs.obs[i]) for i in self.privileged_indices])

    def _encode_for_memory(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the features that do not depend on the recurrent state, and the LSTM's input."""
        x = self._encode_observations(obs)
        return x, x

    def _encode_observations(self, obs: Sequence[Tensor]) -> Tensor:
        scaled = [scaler(x) for scaler, x in zip(self.scalers, obs)]
        vectors = (
            concatenate_features([scaled[index] for index in self.vector_indices]) if self.vector_indices else None
        )
        parts = [] if vectors is None else [vectors]
        parts += [network(scaled[int(index)]) for index, network in self.images.items()]
        for key, network in self.entities.items():
            parts.append(network(scaled[int(key)], compute_presence_mask(obs[int(key)]), vectors))
        x = concatenate_features(parts)
        if not self.goal_indices:
            return x
        return concatenate_features(
            [x, self.goal_layer(x, concatenate_features([scaled[index] for index in self.goal_indices]))]
        )


def concatenate_features(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
