"""Writes a policy as an ONNX file with the interface of ML-Agents' version 3 models."""

from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from unigym.capture.tracing import Tensors
from unigym.checkpoints.onnx_export.tracing import trace_graph
from unigym.core.batch import Action, EncoderInput
from unigym.core.files import open_atomic
from unigym.core.types import Spec
from unigym.nets.actors import Actor
from unigym.nets.encoder import Encoder, compute_presence_mask

_MODEL_API_VERSION = 3
# Opset 9 has no Round. A float32 of this size has no fraction bits, so adding and subtracting it rounds half to even.
_ROUNDING_OFFSET = 1.5 * 2**23


class Normalization(NamedTuple):
    """The model's input is `clip((x - mean) / std, low, high)`. The arrays have the shape of one frame of a sensor."""

    mean: np.ndarray
    std: np.ndarray
    low: float
    high: float


@dataclass(frozen=True)
class ExportOptions:
    """The conversions between a model and its environment that its `Spec` does not describe.

    Attributes:
        discrete_starts: For each branch, the action value of index 0. Empty means all 0.
        integer_actions: For each continuous action, whether it is rounded. Empty means none.
        has_barracuda_buffers: Whether buffer sensors arrive as Unity package 2.x writes them.
        normalizations: For each sensor, what the environment's wrappers applied in training. Empty means nothing.
        metadata: Stored as the file's `metadata_props`.
    """

    discrete_starts: tuple[int, ...] = ()
    integer_actions: tuple[bool, ...] = ()
    has_barracuda_buffers: bool = False
    normalizations: tuple[Normalization, ...] = ()
    metadata: dict[str, str] = field(default_factory=dict)


def _normalize_frames(x: Tensor, normalization: Normalization) -> Tensor:
    """Normalize each frame along the last axis. Leading frames of zeros precede the episode, and stay zero."""
    mean, std = (torch.tensor(array, dtype=torch.float32) for array in (normalization.mean, normalization.std))
    frames = x.split(mean.shape[-1], -1) if x.shape[-1] > mean.shape[-1] else [x]
    results = [((frame - mean) / std).clamp(normalization.low, normalization.high) for frame in frames]
    for index in range(len(frames) - 1):
        has_started = compute_presence_mask(x[..., : (index + 1) * mean.shape[-1]].reshape(len(x), 1, -1))
        results[index] = results[index] * has_started.reshape(-1, *[1] * mean.dim())
    return torch.cat(results, -1)


class _ExportedPolicy(nn.Module):
    """The policy with its preprocessing and postprocessing, since Unity only supplies inputs and applies actions."""

    def __init__(
        self, spec: Spec, encoder: Encoder, actor: Actor, options: ExportOptions, value_head: nn.Module | None
    ) -> None:
        super().__init__()
        self.value_head = value_head
        self.spec, self.encoder, self.actor, self.options = spec, encoder, actor, options
        self.input_shapes = {
            f"obs_{index}": (sensor.shape[2], *sensor.shape[:2]) if sensor.kind == "image" else sensor.shape
            for index, sensor in enumerate(spec.sensors)
        }
        self.output_names: list[str] = []
        self.constants: dict[str, list] = {"version_number": [_MODEL_API_VERSION], "memory_size": [encoder.memory_size]}
        if spec.continuous:
            self.output_names += ["continuous_actions", "deterministic_continuous_actions"]
            self.constants["continuous_action_output_shape"] = [spec.continuous]
        if spec.branches:
            self.input_shapes["action_masks"] = (sum(spec.branches),)
            self.output_names += ["discrete_actions", "deterministic_discrete_actions"]
            self.constants["discrete_action_output_shape"] = [spec.branches]
        if encoder.memory_size:
            self.input_shapes["recurrent_in"] = (1, encoder.memory_size)
            self.output_names.append("recurrent_out")
        if value_head:
            self.output_names.append("value_estimate")

    def forward(self, inputs: Tensors) -> Tensors:
        memory_size = self.encoder.memory_size
        observations = tuple(
            self._convert_observation(index, inputs[f"obs_{index}"]) for index in range(len(self.spec.sensors))
        )
        empty = torch.zeros(len(observations[0]), 0)
        mask = inputs.get("action_masks", empty)
        memory = inputs["recurrent_in"].reshape(-1, memory_size) if memory_size else empty
        features, memory = self.encoder.step(encoder_input := EncoderInput(observations, memory))
        greedy = sampled = self.actor.compute_greedy_action(features, mask)
        if self.actor.is_stochastic:
            sampled, _ = self.actor.explore(features, mask, torch.randn_like(greedy.continuous))
        outputs = self._convert_action(sampled, "") | self._convert_action(greedy, "deterministic_")
        if memory_size:
            outputs["recurrent_out"] = memory.reshape(-1, 1, memory_size)
        if self.value_head:
            outputs["value_estimate"] = self.value_head(encoder_input, mask).reshape(-1, 1)
        return {name: outputs[name] for name in self.output_names}

    def _convert_observation(self, index: int, x: Tensor) -> Tensor:
        sensor = self.spec.sensors[index]
        if sensor.kind == "image":
            x = x.permute(0, 2, 3, 1)
        elif sensor.kind == "entities" and self.options.has_barracuda_buffers:
            # Package 2.x fills Barracuda's channels-last tensor linearly, entity after entity.
            x = x.transpose(1, 2).reshape(x.shape)
        return _normalize_frames(x, self.options.normalizations[index]) if self.options.normalizations else x

    def _convert_action(self, action: Action, prefix: str) -> Tensors:
        continuous, discrete = action.continuous.clamp(-1, 1), action.discrete
        if self.spec.bounds:
            low, high = torch.tensor(self.spec.bounds, dtype=torch.float32).T
            continuous = continuous * ((high - low) / 2) + (high + low) / 2
        if any(self.options.integer_actions):
            offsets = torch.tensor(self.options.integer_actions) * _ROUNDING_OFFSET
            continuous = continuous + offsets - offsets
        if any(self.options.discrete_starts):
            discrete = discrete + torch.tensor(self.options.discrete_starts)
        return {f"{prefix}continuous_actions": continuous, f"{prefix}discrete_actions": discrete}


def write_onnx(
    path: Path,
    spec: Spec,
    encoder: Encoder,
    actor: Actor,
    options: ExportOptions | None = None,
    value_head: nn.Module | None = None,
) -> None:
    """Write the policy to `path` atomically, or raise `UnsupportedOperationError` if it cannot be translated."""
    options = options or ExportOptions()
    policy = deepcopy(_ExportedPolicy(spec, encoder, actor, options, value_head)).eval()  # disables noisy layers
    graph = trace_graph(policy, policy.input_shapes)
    for name, values in policy.constants.items():
        graph.declare_constant_output(name, torch.tensor(values, dtype=torch.float32))
    onnx.helper.set_model_props(graph.model, options.metadata)
    data = graph.model.SerializeToString()
    onnx.checker.check_model(data, full_check=True)
    with open_atomic(path) as file:
        file.write(data)
