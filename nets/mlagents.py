"""The network layout of ML-Agents 1.1.0, which `architecture: mlagents` selects so that its weights can be imported.

ML-Agents encodes the sensors in their order, appends attention over all entities, and then applies its hidden layers
and its LSTM. Here the hidden layers are the actor's, unless they depend on a goal or precede the LSTM. Then they are
the encoder's, and its features are their input and their output, so that critics also read the observations directly.
"""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn

from unigym.core.errors import UsageError
from unigym.core.settings import ModelSettings
from unigym.core.types import Sensor, Spec
from unigym.nets.attention import compute_attention
from unigym.nets.encoder import Encoder, concatenate_features
from unigym.nets.images import build_image_encoder, build_mlagents_resnet
from unigym.nets.layers import MLP, Dense
from unigym.nets.lstm import LSTM

ACTION_SCALE = 3  # PPO and POCA clip their continuous actions to [-3, 3], and then divide them by 3
ATTENTION_SIZE = 128
_HEAD_COUNT = 4
_MIN_ENTITY_SQUARED_NORM = 0.01


def _list_goal_indices(spec: Spec, settings: ModelSettings) -> list[int]:
    is_conditioned = settings.goal_conditioning == "hyper"
    return [
        i for i, s in enumerate(spec.sensors) if is_conditioned and s.goal and s.kind != "entities" and all(s.shape)
    ]


def get_actor_sizes(spec: Spec, settings: ModelSettings) -> list[int]:
    """Return `settings.hidden`, or no layers if the encoder holds them."""
    is_in_encoder = settings.architecture == "mlagents" and (settings.memory or _list_goal_indices(spec, settings))
    return [] if is_in_encoder else settings.hidden


def _normalize_layer(x: Tensor) -> Tensor:
    return nn.functional.layer_norm(x, x.shape[-1:])


class HyperLayer(nn.Module):
    """A SiLU layer whose weight matrix is the output of a network of the goal."""

    def __init__(self, input_size: int, goal_size: int, size: int) -> None:
        super().__init__()
        self.input_size, self.size = input_size, size
        self.body = MLP(goal_size, [size, size], None, "silu")
        self.head = Dense(size, input_size * size, gain=input_size**-0.5)
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, x: Tensor, goal: Tensor) -> Tensor:
        weights = self.head(_normalize_layer(self.body(goal))).reshape(-1, self.input_size, self.size)
        return nn.functional.silu((x.unsqueeze(1) @ weights).reshape(-1, self.size) + self.bias)


class ResidualAttention(nn.Module):
    """Self-attention over the entities of all buffer sensors, each embedded with the other sensors' features."""

    def __init__(self, entity_sizes: dict[int, int], own_size: int) -> None:
        super().__init__()
        size = ATTENTION_SIZE
        self.embed_own = nn.Linear(own_size, size) if own_size else None
        self.embed = nn.ModuleDict({str(index): nn.Linear(count, size) for index, count in entity_sizes.items()})
        own_indices = entity_sizes if own_size else ()
        self.project_own = nn.ModuleDict({str(index): nn.Linear(size, size, bias=False) for index in own_indices})
        self.query, self.key, self.value, self.out = (nn.Linear(size, size) for _ in range(4))

    def forward(self, obs: Sequence[Tensor], own_features: Tensor | None) -> Tensor:
        embeddings = {key: layer(obs[int(key)]) for key, layer in self.embed.items()}
        if self.embed_own is not None:
            own = nn.functional.silu(self.embed_own(own_features))
            embeddings = {key: x + self.project_own[key](own).unsqueeze(1) for key, x in embeddings.items()}
        norms = concatenate_features([(obs[int(key)] * obs[int(key)]).sum(2) for key in embeddings])
        presence_mask = 1 - (norms < _MIN_ENTITY_SQUARED_NORM).float()
        x = _normalize_layer(nn.functional.silu(concatenate_features(list(embeddings.values()))))
        # ML-Agents divides the scores by the root of the embedding size, and not of the head size.
        query = self.query(x) * _HEAD_COUNT**-0.5
        attended = compute_attention(query, self.key(x), self.value(x), presence_mask, _HEAD_COUNT)
        x = _normalize_layer(x + self.out(attended))
        return (x * presence_mask.unsqueeze(2)).sum(1) / (presence_mask.sum(1, keepdim=True) + 1e-7)


class MLAgentsEncoder(Encoder):
    """`normalize` applies to vector sensors only.

    Attributes:
        feature_sizes: The feature count of each vector and image sensor, by index.
    """

    def _build_layers(self, spec: Spec, settings: ModelSettings) -> None:
        if not settings.hidden or settings.detect_observation_types:
            raise UsageError("architecture=mlagents requires a hidden layer, and detect_observation_types=false.")
        self.images = nn.ModuleDict()
        self.feature_sizes: dict[int, int] = {}
        for index, sensor in enumerate(spec.sensors):
            if sensor.kind != "vector":
                self.scalers[index].normalizer = None  # type: ignore[assignment]
            if sensor.kind == "image":
                self.images[str(index)] = self._build_image_encoder(sensor, settings)
                self.feature_sizes[index] = settings.encoder_size
            elif sensor.kind == "vector" and all(sensor.shape):
                self.feature_sizes[index] = prod(sensor.shape)
        self.size = sum(self.feature_sizes.values())
        entity_sizes = {index: s.shape[1] for index, s in enumerate(spec.sensors) if s.kind == "entities"}
        self.attention = ResidualAttention(entity_sizes, self.size) if entity_sizes else None
        self.size += ATTENTION_SIZE if entity_sizes else 0

        self.goal_indices = _list_goal_indices(spec, settings)
        self.body: MLP | None = None
        if get_actor_sizes(spec, settings):
            return
        hidden = settings.hidden
        self.body = MLP(self.size, hidden[:-1] if self.goal_indices else hidden, None, settings.activation)
        if self.goal_indices:
            goal_size = sum(self.feature_sizes[index] for index in self.goal_indices)
            self.hyper_layer = HyperLayer(self.body.size, goal_size, hidden[-1])
        if self.memory_size:
            self.lstm = LSTM(hidden[-1], self.memory_size, has_hidden_layer=False)
        self.size += self.lstm.size if self.memory_size else hidden[-1]

    def _build_image_encoder(self, sensor: Sensor, settings: ModelSettings) -> nn.Module:
        height, width, channels = sensor.shape
        self.image_encoder = settings.image_encoder
        if self.image_encoder == "resnet":
            return build_mlagents_resnet((channels, height, width), settings.encoder_size)
        return build_image_encoder(self.image_encoder, (channels, height, width), settings.encoder_size)

    def _encode_for_memory(self, obs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        parts = {index: self.scalers[index](obs[index]) for index in self.feature_sizes}
        parts |= {int(key): network(parts[int(key)]) for key, network in self.images.items()}
        features = [concatenate_features(list(parts.values()))] if parts else []
        if self.attention is not None:
            features.append(self.attention(obs, features[0] if parts else None))
        x = concatenate_features(features)
        if self.body is None:
            return x, x
        hidden = self.body(x)
        if self.goal_indices:
            hidden = self.hyper_layer(hidden, concatenate_features([parts[index] for index in self.goal_indices]))
        return x if self.memory_size else torch.cat([x, hidden], 1), hidden
