"""Converts the tensors of an mlagents-learn checkpoint to those of `architecture: mlagents` (nets/mlagents.py)."""

import re
from dataclasses import dataclass, field
from math import log
from typing import Any

import torch
from torch import Tensor

from unigym.nets.mlagents import ACTION_SCALE, ATTENTION_SIZE

Weights = dict[str, Tensor]

_PROCESSORS = "network_body.processors."
_BODY = "network_body._body_endoder."  # sic
_OBSERVATION_ENCODER = "network_body.observation_encoder."
_CONTINUOUS = "action_model._continuous_distribution."
# Constants for the ONNX export, second names of the processors, and the head of `shared_critic`.
_UNUSED_KEY = re.compile(
    r"version_number|\w+_deprecated|\w+_size_vector|value_heads\..+|network_body\.observation_encoder\.processors\..+"
)
_ENCODERS_BY_FILTER_COUNTS = {(16, 32): "simple", (32, 64, 64): "nature_cnn", (35, 144): "match3"}


class UnsupportedPartError(Exception):
    """The message names a part of the checkpoint that has no counterpart."""


@dataclass
class Layout:
    """What the tensors reveal of the observations and actions. A checkpoint stores no spec.

    Attributes:
        vector_sizes: By sensor index. Vector sensors have tensors, and so appear here, only with `normalize`.
        images: By sensor index, the channel count (0 for `fully_connected`) and the input size of the last layer.
        entity_sizes: By sensor index, the values per entity.
        vector_size: The sum over all vector sensors.
        goal_size: The feature count of the goal sensors, or 0 without a hypernetwork.
    """

    vector_sizes: dict[int, int] = field(default_factory=dict)
    images: dict[int, tuple[int, int]] = field(default_factory=dict)
    entity_sizes: dict[int, int] = field(default_factory=dict)
    vector_size: int = 0
    goal_size: int = 0
    continuous: int = 0
    branches: tuple[int, ...] = ()


def _list_indices(weights: Weights, prefix: str) -> list[int]:
    """Return the numbers that follow `prefix` in the keys, in ascending order."""
    return sorted({int(match[1]) for key in weights if (match := re.match(rf"{re.escape(prefix)}(\d+)\.", key))})


def _join_branches(parts: list[Tensor], empty: Tensor) -> Tensor:
    """Pad the last axes to one width, as `Branches` lays them out, and concatenate them."""
    width = max((part.shape[-1] for part in parts), default=0)
    return torch.cat([empty, *(torch.nn.functional.pad(part, (0, width - part.shape[-1])) for part in parts)], -1)


class PolicyConverter:
    """Consumes the `Policy` entry of a checkpoint. A tensor that is missing or left over is an unsupported part.

    Attributes:
        weights: The converted entries of the algorithm's `state_dict`.
        settings: The structural settings that they fit.
    """

    def __init__(self, policy: Weights) -> None:
        self._source = {key: tensor for key, tensor in policy.items() if not _UNUSED_KEY.fullmatch(key)}
        self.weights: Weights = {}
        self.layout = Layout()
        self.settings: dict[str, Any] = {"memory": None}
        self.has_recurrence = self._has("network_body.lstm.")
        self.has_encoder_layers = self.has_recurrence or self._has(f"{_BODY}layers.")
        if not self._has(_BODY):
            raise UnsupportedPartError(f"its policy has no {_BODY}*, so it predates ML-Agents release 17 or is custom")
        self._convert_sensors()
        input_size = self._convert_body()
        self._convert_heads(input_size if self.has_encoder_layers else 0)
        if self._source:
            raise UnsupportedPartError(f"its policy has the unknown tensor {next(iter(self._source))!r:.200}")

    def _has(self, prefix: str) -> bool:
        return any(key.startswith(prefix) for key in self._source)

    def _pop(self, key: str) -> Tensor:
        if key not in self._source:
            raise UnsupportedPartError(f"its policy lacks the tensor {key}")
        return self._source.pop(key)

    def _move_layer(self, source: str, target: str, *, transpose: bool = False) -> Tensor:
        """Return the weight in PyTorch's layout, (outputs, inputs, ...). `Dense` stores the transpose."""
        weight = self._pop(f"{source}.weight")
        self.weights[f"{target}.weight"] = weight.T if transpose else weight
        self.weights[f"{target}.bias"] = self._pop(f"{source}.bias")
        return weight

    def _convert_sensors(self) -> None:
        own_key = f"{_OBSERVATION_ENCODER}x_self_encoder.seq_layers.0"
        if has_own_features := self._has(own_key):
            self._move_layer(own_key, "encoder.attention.embed_own")
        for index in _list_indices(self._source, _PROCESSORS):
            prefix = f"{_PROCESSORS}{index}."
            if self._has(f"{prefix}normalizer."):
                self._convert_normalizer(f"{prefix}normalizer.", index)
            elif self._has(f"{prefix}self_ent_encoder."):
                target = f"encoder.attention.embed.{index}"
                weight = self._move_layer(f"{prefix}self_ent_encoder.seq_layers.0", target)
                if has_own_features:
                    self.weights[f"encoder.attention.project_own.{index}.weight"] = weight[:, :ATTENTION_SIZE]
                    self.weights[f"{target}.weight"] = weight = weight[:, ATTENTION_SIZE:]
                self.layout.entity_sizes[index] = weight.shape[1]
            else:
                self._convert_image_encoder(prefix, index)
        self.settings["normalize"] = bool(self.layout.vector_sizes)
        for name in ("query", "key", "value", "out") if self.layout.entity_sizes else ():
            suffix = name if name == "out" else name[0]
            self._move_layer(f"{_OBSERVATION_ENCODER}rsa.fc_{suffix}", f"encoder.attention.{name}")

    def _convert_normalizer(self, prefix: str, index: int) -> None:
        """`running_variance` is a sum of squared deviations."""
        mean, count = self._pop(f"{prefix}running_mean"), self._pop(f"{prefix}normalization_steps").double()
        variance = self._pop(f"{prefix}running_variance").double() / count
        moments = torch.stack([count.expand_as(mean), mean.double(), variance])
        values = {"mean": mean, "scale": variance.rsqrt().float(), "moments": moments}
        self.weights |= {f"encoder.scalers.{index}.normalizer.{name}": tensor for name, tensor in values.items()}
        self.layout.vector_sizes[index] = len(mean)

    def _convert_image_encoder(self, prefix: str, index: int) -> None:
        target = f"encoder.images.{index}"
        if self._has(f"{prefix}sequential."):
            channel_count = self._source[f"{prefix}sequential.0.weight"].shape[1]
            for key in [key for key in self._source if key.startswith(f"{prefix}sequential.")]:
                self.weights[key.replace(f"{prefix}sequential", target).replace(".layers.", ".body.")] = self._pop(key)
            name, head = "resnet", self._move_layer(f"{prefix}dense", f"{target}.14")
        else:
            positions = _list_indices(self._source, f"{prefix}conv_layers.")
            kernels = [self._move_layer(f"{prefix}conv_layers.{i}", f"{target}.{i}") for i in positions]
            filter_counts = tuple(len(kernel) for kernel in kernels)
            name = _ENCODERS_BY_FILTER_COUNTS.get(filter_counts, "") if kernels else "fully_connected"
            if not name or not self._has(f"{prefix}dense.0."):
                raise UnsupportedPartError(f"sensor {index} has a custom encoder ({prefix}*)")
            head = self._move_layer(f"{prefix}dense.0", f"{target}.{2 * len(kernels) + 1}")
            channel_count = kernels[0].shape[1] if kernels else 0
        self.settings["image_encoder"] = name
        self.layout.images[index] = channel_count, head.shape[1]

    def _convert_body(self) -> int:
        """Return the size of the body's input."""
        target = "encoder.body" if self.has_encoder_layers else "actor.body"
        prefix = f"{_BODY}layers." if self._has(f"{_BODY}layers.") else f"{_BODY}seq_layers."
        shapes: list[tuple[int, ...]] = []
        for position in _list_indices(self._source, prefix):
            if self._has(f"{prefix}{position}.hypernet."):
                shapes.append(self._convert_hypernetwork(f"{prefix}{position}."))
            else:
                shapes.append(self._move_layer(f"{prefix}{position}", f"{target}.{position}", transpose=True).shape)
        hidden, input_size, layout = [shape[0] for shape in shapes], shapes[0][1], self.layout
        self.settings |= {"hidden": hidden, "encoder_size": max(hidden[0], 4)}
        self.settings["goal_conditioning"] = "hyper" if layout.goal_size else "none"
        layout.vector_size = input_size - len(layout.images) * hidden[0] - ATTENTION_SIZE * bool(layout.entity_sizes)
        if self.has_recurrence:
            self._convert_lstm()
        return input_size

    def _convert_hypernetwork(self, prefix: str) -> tuple[int, int]:
        target = "encoder.hyper_layer"
        self.layout.goal_size = self._move_layer(f"{prefix}hypernet.0", f"{target}.body.0", transpose=True).shape[1]
        self._move_layer(f"{prefix}hypernet.2", f"{target}.body.2", transpose=True)
        head = self._move_layer(f"{prefix}hypernet.5", f"{target}.head", transpose=True)
        bias = self.weights[f"{target}.bias"] = self._pop(f"{prefix}bias")
        return len(bias), len(head) // len(bias)

    def _convert_lstm(self) -> None:
        """PyTorch's gates are input, forget, cell, output. `LSTM` swaps the last two, and adds a forget bias."""

        def pop_gates(name: str) -> Tensor:
            return self._pop(f"network_body.lstm.lstm.{name}_l0").unflatten(0, (4, -1))[[0, 1, 3, 2]]

        bias = pop_gates("bias_ih") + pop_gates("bias_hh")
        bias[1] -= 1
        self.weights["encoder.lstm.input_projection.0.weight"] = pop_gates("weight_ih").flatten(0, 1)
        self.weights["encoder.lstm.input_projection.0.bias"] = bias.flatten()
        self.weights["encoder.lstm.hidden_projection.weight"] = pop_gates("weight_hh").flatten(0, 1)
        self.settings["memory"] = {"size": 2 * bias.shape[1]}

    def _convert_heads(self, skipped_size: int) -> None:
        """The heads have zero weights for the first `skipped_size` features, which bypass the hidden layers."""
        size = self.settings["memory"]["size"] // 2 if self.has_recurrence else self.settings["hidden"][-1]
        empty = torch.zeros(size + 1, 0)

        def pop_head(name: str) -> Tensor:
            return torch.cat([self._pop(f"{name}.weight").T, self._pop(f"{name}.bias").unsqueeze(0)])

        prefix = "action_model._discrete_distribution.branches."
        branches = [pop_head(f"{prefix}{index}") for index in _list_indices(self._source, prefix)]
        heads = {"logits": _join_branches(branches, empty), "mean": empty}
        if self._has(f"{_CONTINUOUS}log_sigma."):
            heads |= {"mean": pop_head(f"{_CONTINUOUS}mu"), "log_std_head": pop_head(f"{_CONTINUOUS}log_sigma")}
        elif self._has(_CONTINUOUS):
            heads["mean"] = pop_head(f"{_CONTINUOUS}mu")
            self.weights["actor.log_std"] = self._pop(f"{_CONTINUOUS}log_sigma").flatten() - log(ACTION_SCALE)
        for name, head in heads.items():
            self.weights[f"actor.{name}.weight"] = torch.cat([torch.zeros(skipped_size, head.shape[1]), head[:-1]])
            self.weights[f"actor.{name}.bias"] = head[-1]
        self.layout.continuous = heads["mean"].shape[1]
        self.layout.branches = tuple(branch.shape[1] for branch in branches)


def convert_critics(q_networks: Weights, layout: Layout) -> Weights:
    """Return SAC's two Q-networks of the extrinsic reward as `Critics`. They must read vector sensors only."""

    def stack_layer(name: str) -> Tensor:
        weight, bias = (
            torch.stack([q_networks[f"q{i}_network.{name}.{p}"] for i in (1, 2)]) for p in ("weight", "bias")
        )
        return torch.cat([weight.mT, bias.unsqueeze(1)], 1)

    positions = _list_indices(q_networks, f"q1_network.{_BODY}seq_layers.")
    layers = [stack_layer(f"{_BODY}seq_layers.{position}") for position in positions]
    head = stack_layer("value_heads.value_heads.extrinsic")
    if layout.branches:  # `Critics` centers the advantages, and adds its last output to them
        head = _join_branches(list(head.split(list(layout.branches), 2)), head[:, :, :0])
        head = torch.cat([head, head.mean(2, keepdim=True)], 2)
    weights: dict[str, Tensor] = {}
    for index, layer in enumerate([*layers, head]):
        weights |= {f"critics.net.{2 * index}.weight": layer[:, :-1], f"critics.net.{2 * index}.bias": layer[:, -1:]}
    return weights
