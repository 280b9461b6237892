"""An encoder, actor and critic for tokens that each have their own actions, such as a body's limbs.

Features are (rows, tokens, size + flags). The flags are 0 or 1: whether the token is present, and then whether each
of its continuous actions is enabled.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from unigym.core.errors import UsageError
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.actors import GaussianActor
from unigym.nets.critics import ValueNetwork
from unigym.nets.distributions import Branches, HybridDistribution
from unigym.nets.encoder import Encoder, ObservationSampler, compute_presence_mask
from unigym.nets.layers import MLP, Dense
from unigym.nets.padding import PaddedCategorical, PaddedGaussian
from unigym.nets.transformer import TransformerBlock, TransformerSettings

_MASK_SENSOR = "action_mask"
_MAX_SAMPLE_ROWS = 2048  # per normalizer update, independent of the amount of padding


def _find_token_sensor(spec: Spec) -> int:
    """Return the index of the sensor that holds the tokens."""
    kinds = [sensor.kind for sensor in spec.sensors]
    if kinds.count("entities") != 1 or "image" in kinds:
        raise UsageError(f"transformer requires one set of entities as its tokens and no image, but got: {spec}.")
    count = spec.sensors[kinds.index("entities")].shape[0]
    if spec.continuous % count or spec.branches[: len(spec.branches) // count] * count != spec.branches:
        raise UsageError(f"transformer requires the same actions for each of the {count} tokens, but got: {spec}.")
    return kinds.index("entities")


class TokenEncoder(Encoder):
    """Adds the vector sensors' embeddings to every token. The sensor `action_mask` enables continuous actions."""

    def __init__(self, spec: Spec, settings: ModelSettings, transformer: TransformerSettings) -> None:
        self.transformer_settings = transformer
        super().__init__(spec, settings)

    def _build_layers(self, spec: Spec, settings: ModelSettings) -> None:
        self.token_index, self.continuous_size = _find_token_sensor(spec), spec.continuous
        self.token_count, self.token_size = spec.sensors[self.token_index].shape
        vectors = {index: s for index, s in enumerate(spec.sensors) if s.kind == "vector" and s.shape[0]}
        self.mask_index = next((index for index, sensor in vectors.items() if sensor.name == _MASK_SENSOR), None)
        if any(s.shape != (spec.continuous * s.frames,) for index, s in vectors.items() if index == self.mask_index):
            raise UsageError(f"The sensor {_MASK_SENSOR} requires one entry for each of the {spec.continuous} actions.")
        self.vector_indices = [index for index in vectors if index != self.mask_index]
        transformer = self.transformer_settings
        self.size = size = transformer.size
        self.embed = Dense(self.token_size, size)
        self.embed_vectors = nn.ModuleList(Dense(vectors[index].shape[0], size) for index in self.vector_indices)
        self.blocks = nn.ModuleList(TransformerBlock(transformer) for _ in range(transformer.layers))

    def update_normalizers(self, sample: ObservationSampler) -> None:
        for index in () if self.is_frozen else (self.token_index, *self.vector_indices):
            self.scalers[index].update(sample(index, _MAX_SAMPLE_ROWS))  # type: ignore[operator]

    def _encode_observations(self, obs: Sequence[Tensor]) -> Tensor:
        tokens, shape = obs[self.token_index], (-1, self.token_count, self.size)
        presence_mask = compute_presence_mask(tokens)
        x = self.embed(self.scalers[self.token_index](tokens).reshape(-1, self.token_size)).reshape(shape)
        for index, embed in zip(self.vector_indices, self.embed_vectors):
            x = x + embed(self.scalers[index](obs[index])).unsqueeze(1)
        x = x.reshape(-1, self.size)
        for block in self.blocks:
            x = block(x, presence_mask)
        presence_mask, actions_per_token = presence_mask.unsqueeze(2), self.continuous_size // self.token_count
        action_flags = [presence_mask] * actions_per_token
        if self.mask_index is not None:
            last_frame = obs[self.mask_index][:, -self.continuous_size :]
            action_flags = [presence_mask * last_frame.reshape(-1, self.token_count, actions_per_token)]
        return torch.cat([x.reshape(shape), presence_mask, *action_flags], 2)


class TokenActor(GaussianActor):
    """Applies one actor to every token."""

    def __init__(self, input_size: int, spec: Spec, settings: ModelSettings, initial_std: float) -> None:
        count = spec.sensors[_find_token_sensor(spec)].shape[0]
        token_branches = spec.branches[: len(spec.branches) // count]
        token_spec = replace(spec, continuous=spec.continuous // count, branches=token_branches)
        super().__init__(input_size, token_spec, settings, initial_std)
        self.token_count, self.input_size = count, input_size
        self.continuous_size, self.branches = spec.continuous, Branches(spec.branches)
        # A shared critic shares only the transformer, so `body` is empty and the hidden layers follow it.
        self.hidden, self.body = self.body, MLP(input_size, [], None, settings.activation)

    def compute_distribution(self, hidden: Tensor, mask: Tensor) -> HybridDistribution:
        def join_tokens(x: Tensor, size: int) -> Tensor:
            return x.reshape(-1, size) if size else hidden[:, 0, :0]  # an action type may be absent

        flags = hidden.detach()[:, :, self.input_size :]
        dimension_mask = join_tokens(flags[:, :, 1:], self.continuous_size)
        x = self.hidden(hidden[:, :, : self.input_size].reshape(-1, self.input_size))
        mean, log_std = join_tokens(self.mean(x), self.continuous_size), torch.cat([self.log_std] * self.token_count)
        return HybridDistribution(
            PaddedGaussian(mean, log_std, dimension_mask),
            PaddedCategorical(join_tokens(self.logits(x), self.branches.size), mask, self.branches, flags[:, :, 0]),
        )


class TokenValueNetwork(ValueNetwork):
    """Averages the value estimates of the tokens that are present."""

    def __init__(self, input_size: int, settings: ModelSettings, hidden_sizes: list[int] | None = None) -> None:
        super().__init__(input_size, settings, hidden_sizes)
        self.input_size = input_size

    def forward(self, features: Tensor) -> Tensor:
        presence_mask = features.detach()[:, :, self.input_size]
        values = super().forward(features[:, :, : self.input_size].reshape(-1, self.input_size))
        return (values.reshape(presence_mask.shape) * presence_mask).sum(1) / presence_mask.sum(1).clamp(min=1)
