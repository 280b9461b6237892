"""Builds models that hold a checkpoint's weights, for a spec and settings that may differ from the checkpoint's."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from unigym.algorithms import algorithms
from unigym.algorithms.model import Model, copy_policy_weights
from unigym.checkpoints.schema import Checkpoint
from unigym.core.batch import EncoderInput
from unigym.core.settings import ModelSettings
from unigym.core.teams import RoleSpec, TeamSpec
from unigym.core.types import Spec
from unigym.loops.learners.team import get_team_algorithm
from unigym.loops.models import load_model
from unigym.nets.imitation import compute_policy_outputs
from unigym.nets.layers import evaluation_mode
from unigym.nets.transfer.correspondence import Correspondence
from unigym.nets.transfer.networks import NetworkTransfer, reset_targets, transfer_team_critics
from unigym.settings.run import RunSettings

_PROBE_ROW_COUNT = 8


def has_same_structure(model: Model, checkpoint: Checkpoint) -> bool:
    """Return whether the algorithm's class and the structural settings are those of `checkpoint`."""

    def get_structure(values: Mapping[str, Any]) -> dict[str, Any]:
        structure = {key: values[key] for key in model.settings.get_structural_keys() if key in checkpoint.settings}
        return structure | {"memory": values["memory"] and values["memory"]["size"]}

    if (
        checkpoint.algorithm not in algorithms
        or algorithms[checkpoint.algorithm] is not algorithms[model.algorithm_name]
    ):
        return False
    values = model.settings.model_dump(mode="json")
    fields = type(model.settings).model_fields
    added_keys = set(model.settings.get_structural_keys()) - checkpoint.settings.keys()
    has_defaults = all(values[key] == fields[key].default for key in added_keys)
    return has_defaults and get_structure(values) == get_structure(checkpoint.settings)


def load_cpu_model(checkpoint: Checkpoint) -> Model:
    return load_model(checkpoint, RunSettings(device="cpu"))


def adapt_model(saved: Model, correspondence: Correspondence, settings: ModelSettings) -> tuple[Model, NetworkTransfer]:
    """Return a copy of `saved` on the CPU, for the current spec and with `settings`."""
    model = Model(saved.behavior, correspondence.current, saved.algorithm_name, settings, "cpu")
    transfer = NetworkTransfer(correspondence)
    transfer.transfer_algorithm(model.algorithm, saved.algorithm)
    return model, transfer


def have_same_policy(first: Model, second: Model) -> bool:
    """Compare the tensors' names, and the outputs for random observations."""
    keys = [copy_policy_weights(model.algorithm.state_dict()).keys() for model in (first, second)]
    if keys[0] != keys[1] or first.memory_size != second.memory_size:
        return False
    inputs = [torch.rand(_PROBE_ROW_COUNT, *sensor.shape) for sensor in first.spec.sensors]
    inputs += [torch.rand(_PROBE_ROW_COUNT, first.memory_size), torch.ones(_PROBE_ROW_COUNT, sum(first.spec.branches))]

    @torch.no_grad()
    def compute_outputs(model: Model) -> Tensor:
        algorithm, (*obs, memory, mask) = model.algorithm, (x.to(model.device) for x in inputs)
        # cuDNN's TF32 convolutions differ from the CPU's by more than the tolerance.
        with evaluation_mode(algorithm.encoder, algorithm.actor), torch.backends.cudnn.flags(enabled=False):
            features, _ = algorithm.encoder.step(EncoderInput(tuple(obs), memory))
            continuous, categorical = compute_policy_outputs(algorithm.actor, features, mask)
        return torch.cat([continuous, categorical.probs.flatten(1)], 1).cpu()

    is_same_class = type(first.algorithm.actor) is type(second.algorithm.actor)
    return is_same_class and torch.allclose(compute_outputs(first), compute_outputs(second), atol=1e-4)


def adapt_team_weights(
    team_weights: dict[str, Any], roles: Sequence[tuple[Checkpoint, Correspondence]]
) -> dict[str, Any] | None:
    """Return `Checkpoint.team` for the current specs of its `roles`, or None if the centralized critics do not fit."""
    saved_models = [load_cpu_model(checkpoint) for checkpoint, _ in roles]
    adapted = [adapt_model(model, role[1], model.settings) for model, role in zip(saved_models, roles)]

    def create_algorithm(models: Sequence[Model]) -> torch.nn.Module:
        specs: list[Spec] = [model.spec for model in models]
        team_spec = TeamSpec(tuple(RoleSpec(spec, 1) for spec in specs), team_weights["state_size"])
        return get_team_algorithm(models[0])(team_spec, models[0].settings, [model.algorithm for model in models])

    saved, algorithm = create_algorithm(saved_models), create_algorithm([model for model, _ in adapted])
    saved.load_state_dict(team_weights["weights"])
    if not transfer_team_critics(algorithm, saved, [transfer for _, transfer in adapted]):
        return None
    reset_targets(algorithm)
    return team_weights | {"weights": {name: tensor.clone() for name, tensor in algorithm.state_dict().items()}}
