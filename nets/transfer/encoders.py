"""Transfers an encoder's weights, and derives the map of its features."""

from collections.abc import Callable, Hashable
from functools import reduce
from math import prod
from operator import mul
from typing import Any

import torch
from torch import nn

from unigym.nets.encoder import Encoder
from unigym.nets.mlagents import ATTENTION_SIZE, MLAgentsEncoder
from unigym.nets.tokens import TokenEncoder
from unigym.nets.transfer.copier import TensorCopier
from unigym.nets.transfer.correspondence import Correspondence
from unigym.nets.transfer.index_map import NEW, IndexMap


def _find_first_layer(network: nn.Module) -> nn.Module | None:
    return next((module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv2d)), None)


def _get_value_count(encoder: Any, index: int) -> int:
    return prod(encoder.scalers[index].sensor.shape)


def _list_vector_indices(encoder: Any) -> list[int]:
    return [index for index, scaler in enumerate(encoder.scalers) if scaler.sensor.kind == "vector"]


def _append_block(features: IndexMap, size: int, saved_size: int) -> IndexMap:
    return IndexMap.concatenate([features, IndexMap.align_starts(size, saved_size)])


def _get_feature_count(encoder: Any, index: int) -> int:
    """Return the features that one sensor contributes."""
    sensor = encoder.scalers[index].sensor
    if sensor.kind == "vector":
        return prod(sensor.shape) * (1 + sensor.category_count)
    return encoder.image_feature_count if sensor.kind == "image" else encoder.entities[str(index)].size


class EncoderTransfer:
    """Writes the weights of `saved` into `encoder`, which has the same class.

    Attributes:
        features: The map of the encoder's output.
    """

    def __init__(self, encoder: Any, saved: Any, correspondence: Correspondence, copier: TensorCopier) -> None:
        self.encoder, self.saved, self.correspondence, self.copier = encoder, saved, correspondence, copier
        # Sensors that only one of the encoders reads as a vector have no common weights.
        self.sources = {
            index: source
            for index, source in enumerate(correspondence.sensors.sources)
            if source != NEW and encoder.scalers[index].sensor.kind == saved.scalers[source].sensor.kind
        }
        self._sensor_features: dict[int, IndexMap] = {}  # of the sensors whose features keep their meaning
        for index, source in self.sources.items():
            self._transfer_sensor(index, source)
        candidates: list[IndexMap] = []
        if isinstance(encoder, TokenEncoder):
            self.features = self._transfer_tokens()
        elif isinstance(encoder, MLAgentsEncoder):
            self.features = self._transfer_mlagents()
        elif type(encoder) is Encoder:
            self.features = self._transfer_standard()
        else:  # a user's layers, which may read one sensor or all vectors
            self.features = IndexMap.align_starts(encoder.size, saved.size)
            vectors = self._join_sensors(_list_vector_indices(encoder), _list_vector_indices(saved))
            candidates = [*self._sensor_features.values(), *correspondence.channels.values(), vectors]
        for name, module in encoder.named_children():  # those that are indexed by sensor have been copied
            if not isinstance(module, nn.ModuleDict) and name not in ("scalers", "attention", "embed_vectors"):
                copier.copy_modules(module, getattr(saved, name, None) or nn.Module(), candidates)

    def _transfer_sensor(self, index: int, source: int) -> None:
        scaler, saved_scaler = self.encoder.scalers[index], self.saved.scalers[source]
        sensor, saved_sensor, channels = scaler.sensor, saved_scaler.sensor, self.correspondence.channels[index]
        leading_axes = map(IndexMap.align_starts, sensor.shape[:-1], saved_sensor.shape[:-1])
        planes = IndexMap.align_starts(1 + sensor.category_count, 1 + saved_sensor.category_count)
        elements = channels
        if sensor.kind == "vector" and len(sensor.shape) == len(saved_sensor.shape):
            elements = reduce(mul, [*leading_axes, channels])
            self._sensor_features[index] = planes * elements
        if scaler.normalizer is not None and type(scaler.normalizer) is type(saved_scaler.normalizer):
            for name, buffer in scaler.normalizer.named_buffers() if scaler.normalizer.mean.dim() else ():
                # A new value keeps the count 0, so that its statistics come from the new run alone.
                self.copier.map_axis(buffer, saved_scaler.normalizer.get_buffer(name), -1, elements, keep_new=True)
            self.copier.copy_modules(scaler, saved_scaler)
        if sensor.kind == "image" and hasattr(self.encoder, "images"):
            network, saved_network = self.encoder.images[str(index)], self.saved.images[str(source)]
            layer, inputs = _find_first_layer(network), planes * channels
            is_same_resolution = sensor.shape[:2] == saved_sensor.shape[:2]
            if isinstance(layer, nn.Linear):
                inputs *= IndexMap.create_identity(sensor.shape[0] * sensor.shape[1])
            self.copier.map_inputs(layer, _find_first_layer(saved_network), inputs)
            self.copier.copy_modules(network, saved_network)
            if is_same_resolution or self.copier.written.issuperset(network.parameters()):
                sizes = self.encoder.image_feature_count, self.saved.image_feature_count
                self._sensor_features[index] = IndexMap.align_starts(*sizes)

    def _join_sensors(self, indices: list[int], saved_indices: list[int]) -> IndexMap:
        blocks = []
        for index in indices:
            new_features = IndexMap.align_starts(_get_feature_count(self.encoder, index), 0)
            blocks.append((self.sources.get(index), self._sensor_features.get(index, new_features)))
        saved_sizes: dict[Hashable, int] = {index: _get_feature_count(self.saved, index) for index in saved_indices}
        return IndexMap.join_blocks(blocks, saved_sizes)

    def _copy_optional_inputs(self, layer: nn.Module | None, saved_layer: nn.Module | None, inputs: IndexMap) -> None:
        """A layer that the saved network lacks has only new inputs, so it starts at zero."""
        if layer is not None and saved_layer is None:
            for parameter in layer.parameters():
                self.copier.write_tensor(parameter, torch.zeros_like(parameter))
        elif layer is not None and saved_layer is not None:
            self.copier.map_inputs(layer, saved_layer, inputs)
            self.copier.copy_modules(layer, saved_layer)

    def _transfer_standard(self) -> IndexMap:
        encoder, saved, copier = self.encoder, self.saved, self.copier
        vectors = self._join_sensors(encoder.vector_indices, saved.vector_indices)
        for key, network in encoder.entities.items():
            if (source := str(self.sources.get(int(key)))) in saved.entities:
                saved_network = saved.entities[source]
                copier.map_inputs(network.embed, saved_network.embed, self.correspondence.channels[int(key)])
                self._copy_optional_inputs(network.embed_vectors, saved_network.embed_vectors, vectors)
                copier.copy_modules(network, saved_network)
                self._sensor_features[int(key)] = IndexMap.align_starts(network.size, saved_network.size)
        orders = ([*each.vector_indices, *map(int, each.images), *map(int, each.entities)] for each in (encoder, saved))
        features = self._join_sensors(*orders)
        if encoder.goal_indices and saved.goal_indices:
            layer, saved_layer = encoder.goal_layer, saved.goal_layer
            goals = self._join_goals(_get_value_count)
            copier.map_inputs(layer.linear, saved_layer.linear, features)
            copier.map_inputs(layer.bilinear, saved_layer.bilinear, features)
            copier.map_outputs(layer.bilinear, saved_layer.bilinear, goals * IndexMap.create_identity(layer.size))
        features = _append_block(features, *(e.goal_layer.size if e.goal_indices else 0 for e in (encoder, saved)))
        if encoder.memory_size and saved.memory_size:
            copier.map_inputs(encoder.lstm.input_projection[0], saved.lstm.input_projection[0], features)
        return _append_block(features, encoder.memory_size // 2, saved.memory_size // 2)

    def _join_goals(self, get_size: Callable[[Any, int], int]) -> IndexMap:
        """The goal is the sensors' values without their one-hot planes, which follow the values."""
        blocks = []
        for index in self.encoder.goal_indices:
            size = get_size(self.encoder, index)
            features = self._sensor_features.get(index, IndexMap.align_starts(size, 0))
            blocks.append((self.sources.get(index), IndexMap(features.sources[:size], features.saved_size)))
        return IndexMap.join_blocks(blocks, {index: get_size(self.saved, index) for index in self.saved.goal_indices})

    def _transfer_mlagents(self) -> IndexMap:
        encoder, saved, copier = self.encoder, self.saved, self.copier
        features = self._join_sensors(list(encoder.feature_sizes), list(saved.feature_sizes))
        attention, saved_attention = encoder.attention, saved.attention
        if attention is not None and saved_attention is not None:
            self._copy_optional_inputs(attention.embed_own, saved_attention.embed_own, features)
            for key, layer in attention.embed.items():
                if (source := str(self.sources.get(int(key)))) in saved_attention.embed:
                    channels = self.correspondence.channels[int(key)]
                    self._copy_optional_inputs(layer, saved_attention.embed[source], channels)
                    if key in attention.project_own and source in saved_attention.project_own:
                        copier.copy_modules(attention.project_own[key], saved_attention.project_own[source])
            for name in ("query", "key", "value", "out"):
                copier.copy_modules(getattr(attention, name), getattr(saved_attention, name))
        features = _append_block(features, *(0 if a is None else ATTENTION_SIZE for a in (attention, saved_attention)))
        has_bodies = encoder.body is not None and saved.body is not None
        if has_bodies and len(encoder.body) and len(saved.body):
            copier.map_inputs(encoder.body[0], saved.body[0], features)
        if encoder.goal_indices and saved.goal_indices:
            layer, saved_layer = encoder.hyper_layer, saved.hyper_layer
            copier.map_inputs(layer.body[0], saved_layer.body[0], self._join_goals(_get_feature_count))
            if not len(encoder.body):
                copier.map_outputs(layer.head, saved_layer.head, features * IndexMap.create_identity(layer.size))
        return _append_block(features, encoder.size - features.size, saved.size - features.saved_size)

    def _transfer_tokens(self) -> IndexMap:
        encoder, saved = self.encoder, self.saved
        if encoder.token_index in self.sources:
            self.copier.map_inputs(encoder.embed, saved.embed, self.correspondence.channels[encoder.token_index])
        saved_layers = dict(zip(saved.vector_indices, saved.embed_vectors))
        for index, layer in zip(encoder.vector_indices, encoder.embed_vectors):
            inputs = self._sensor_features.get(index, IndexMap((), 0))
            self._copy_optional_inputs(layer, saved_layers.get(self.sources.get(index)), inputs)
        return IndexMap.align_starts(encoder.size, saved.size)
