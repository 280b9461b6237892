"""Converts a checkpoint of mlagents-learn to a `Checkpoint`."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from unigym.checkpoints.importers.mlagents_spec import infer_spec
from unigym.checkpoints.importers.mlagents_weights import Layout, PolicyConverter, UnsupportedPartError, convert_critics
from unigym.checkpoints.schema import Checkpoint
from unigym.core import yaml_files
from unigym.core.errors import UsageError
from unigym.core.types import Sensor, Spec

_TRAINER_KEYS = {"Optimizer:q_network": "sac", "Optimizer:adam": "poca", "Optimizer:value_optimizer": "ppo"}
_FIXED_SETTINGS = {
    "architecture": "mlagents",
    "activation": "silu",
    "critic_hidden": None,
    "layer_norm": False,
    "attenuate_sparse_inputs": False,
    "detect_observation_types": False,
}
_EMPTY_CURRICULUM = {"lesson_indices": {}, "smoothed_returns": {}, "resample_count": 0, "returns": []}


@dataclass
class ImportedCheckpoint(Checkpoint):
    """`weights` and `settings` hold only what was imported, and `spec` is inferred.

    Attributes:
        assumptions: The guesses in `spec`.
        unknowns: What `spec` lacks. A model can be built only if there is nothing.
    """

    layout: Layout = field(default_factory=Layout)
    assumptions: list[str] = field(default_factory=list)
    unknowns: list[str] = field(default_factory=list)

    def adopt_sensors(self, sensors: tuple[Sensor, ...]) -> Self:
        """Return a copy whose `spec` has each of `sensors` that fits the weights."""
        image_encoder, size = self.settings.get("image_encoder", ""), self.settings["encoder_size"]
        spec, assumptions, unknowns = infer_spec(self.layout, image_encoder, size, sensors)
        return replace(self, spec=spec, assumptions=assumptions, unknowns=unknowns)

    def adopt_spec(self, spec: Spec) -> Self:
        """Return a copy whose `spec` is as close to the environment's `spec` as the weights allow."""
        adopted = self.adopt_sensors(spec.sensors)
        if adopted.unknowns and not self.unknowns:  # a sensor has left the scene, but the ONNX file describes it
            adopted = self.adopt_sensors((*spec.sensors, *(s for s in self.spec.sensors if s.kind != "vector")))
        return adopted


def is_checkpoint(values: Any) -> bool:
    return isinstance(values, dict) and "Policy" in values and "format" not in values


def import_checkpoint(path: Path, values: dict[str, Any]) -> ImportedCheckpoint:
    """Convert the contents of the file `path`, or raise a `UsageError` that names the unsupported part."""
    try:
        return _convert_values(path, values)
    except UnsupportedPartError as error:
        cause = str(error)
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        cause = f"an entry is missing, or has an unexpected type or shape ({error!r:.200})"
    raise UsageError(f"Cannot import the mlagents-learn checkpoint {path}: {cause}. Nothing was changed.")


def _convert_values(path: Path, values: dict[str, Any]) -> ImportedCheckpoint:
    algorithm = next((name for key, name in _TRAINER_KEYS.items() if key in values), None)
    if not algorithm:
        raise UnsupportedPartError(f"its trainer is not ppo, sac or poca. Its entries are {list(values)!r:.300}")
    converter = PolicyConverter(values["Policy"])
    weights, layout, settings = converter.weights, converter.layout, _FIXED_SETTINGS | converter.settings
    if algorithm == "sac":
        settings |= {"normalize_rewards": False, "balance_critic_inputs": False}
        if not (layout.images or layout.entity_sizes or converter.has_encoder_layers):
            with suppress(KeyError):  # it had no extrinsic reward
                weights |= convert_critics(values["Optimizer:q_network"], layout)
    if name := next((name for name, tensor in weights.items() if not tensor.isfinite().all()), None):
        raise UnsupportedPartError(f"the weights of {name} are not finite")
    match = re.fullmatch(r"(.+)-\d+\.pt", path.name)
    behavior = match[1] if match else path.absolute().parent.name
    step_count = int(next(iter(values["global_step"].values())))
    checkpoint = ImportedCheckpoint(
        behavior=behavior,
        algorithm=algorithm,
        spec=Spec(()),
        settings=_add_hyperparameters(settings, path.absolute().parents[1] / "configuration.yaml", behavior),
        weights={name: tensor.contiguous().clone() for name, tensor in weights.items()},
        interface={"spaces": None},
        steps=step_count,
        updates=1,  # the count is not stored, but a nonzero one marks the weights as trained
        trained=True,
        curriculum=_EMPTY_CURRICULUM,
        layout=layout,
    )
    return checkpoint.adopt_sensors(_read_exported_sensors(path, behavior, step_count))


def _add_hyperparameters(settings: dict[str, Any], path: Path, behavior: str) -> dict[str, Any]:
    """Add those that suit the weights: from the run's `configuration.yaml`, or else mlagents-learn's defaults."""
    document = yaml_files.read_file(path) if path.is_file() else {}
    section = (document.get("behaviors") or {}).get(behavior) or document.get("default_settings") or {}

    def get_value(*keys: str, default: Any) -> Any:
        value = section
        for key in keys:
            value = (value or {}).get(key)
        return default if value is None else value

    if memory := settings["memory"]:
        memory["window"] = get_value("network_settings", "memory", "sequence_length", default=64)
    return settings | {
        "gamma": get_value("reward_signals", "extrinsic", "gamma", default=0.99),
        "learning_rate": get_value("hyperparameters", "learning_rate", default=3e-4),
    }


def _read_exported_sensors(path: Path, behavior: str, step_count: int) -> tuple[Sensor, ...]:
    """Return the inputs of the ONNX file that mlagents-learn wrote with the checkpoint, if there is a readable one."""
    directory = path.absolute().parent
    candidates = directory / f"{behavior}-{step_count}.onnx", directory.parent / f"{behavior}.onnx"
    if not (model_path := next(filter(Path.is_file, candidates), None)):
        return ()
    import onnx
    from google.protobuf.message import DecodeError

    with suppress(DecodeError, KeyError):
        inputs = onnx.load(model_path, load_external_data=False).graph.input
        shapes = {x.name: [axis.dim_value for axis in x.type.tensor_type.shape.dim[1:]] for x in inputs}
        ordered = [shapes[f"obs_{index}"] for index in range(sum(name.startswith("obs_") for name in shapes))]
        return tuple(create_sensor((*shape[1:], shape[0]) if len(shape) == 3 else tuple(shape)) for shape in ordered)
    return ()


def create_sensor(shape: tuple[int, ...], *, is_uint8: bool = False) -> Sensor:
    """Return an unnamed sensor, whose kind follows from its rank as it does in ML-Agents."""
    if len(shape) == 3:
        return Sensor("", "image", shape, "uint8" if is_uint8 else "float32")
    return Sensor("", "entities" if len(shape) == 2 else "vector", shape)
