"""Creating models from settings and from checkpoints."""

import logging
from dataclasses import replace

from unigym.algorithms import algorithms
from unigym.algorithms.model import Model
from unigym.checkpoints.importers.mlagents import ImportedCheckpoint
from unigym.checkpoints.schema import Checkpoint
from unigym.core.errors import UsageError
from unigym.core.types import Spec
from unigym.settings.config import BehaviorConfig, load_default_layers
from unigym.settings.layers import Layer, validate_layers
from unigym.settings.run import RunSettings

log = logging.getLogger("unigym")


def create_model(behavior: str, spec: Spec, config: BehaviorConfig, run: RunSettings) -> Model:
    return Model(behavior, spec, config.algorithm, config.settings, run.device, run.threads, run.capture)


def load_model(checkpoint: Checkpoint, run: RunSettings) -> Model:
    """Create the model that `checkpoint` holds."""
    if isinstance(checkpoint, ImportedCheckpoint):
        return _load_imported_model(checkpoint, run)
    model = _create_saved_model(checkpoint, [], run)
    load_weights(model, checkpoint)
    return model


def _create_saved_model(checkpoint: Checkpoint, default_layers: list[Layer], run: RunSettings) -> Model:
    settings_class = algorithms[checkpoint.algorithm].Settings
    layers = [
        Layer(source, {k: v for k, v in values.items() if k in settings_class.model_fields})
        for source, values in default_layers
    ]
    settings = validate_layers(settings_class, [*layers, Layer("the checkpoint", checkpoint.settings)])
    return create_model(checkpoint.behavior, checkpoint.spec, BehaviorConfig(checkpoint.algorithm, settings), run)


def _load_imported_model(checkpoint: ImportedCheckpoint, run: RunSettings) -> Model:
    """The networks that the checkpoint lacks keep their initial weights."""
    subject = f"The mlagents-learn checkpoint of {checkpoint.behavior}"
    advice = "To supply that, name the scene that it was trained in, with --env or --unity."
    if checkpoint.unknowns:
        raise UsageError(f"{subject} does not record {' or '.join(checkpoint.unknowns)}. {advice}")
    if checkpoint.assumptions:
        assumptions = " and ".join(checkpoint.assumptions)
        log.warning("%s does not record its sensors. Assuming that %s. %s", subject, assumptions, advice)
    model = _create_saved_model(checkpoint, load_default_layers(checkpoint.algorithm), run)
    state, weights = model.algorithm.state_dict(), checkpoint.weights
    required = [name for name, tensor in state.items() if name.startswith(("encoder.", "actor.")) and tensor.numel()]
    for name in (*required, *weights):
        if name not in state or name not in weights or state[name].shape != weights[name].shape:
            raise UsageError(f"{subject} does not have the layout of ML-Agents 1.1.0 at {name}. Nothing was changed.")
    model.algorithm.load_state_dict(weights, strict=False)
    return model


def load_weights(model: Model, checkpoint: Checkpoint) -> None:
    """Load the weights, or raise a `UsageError` that says why they do not fit."""
    check_spec(model.behavior, checkpoint.spec, model.spec)
    saved, current = checkpoint.algorithm, model.algorithm_name
    mismatch = f"The saved weights of {model.behavior} do not fit"
    if saved != current:
        mismatch = f"The saved weights of {model.behavior} were trained with {saved} and do not fit {current}"
    if saved not in algorithms or algorithms[saved] is not algorithms[current]:
        raise UsageError(f"{mismatch}. Use -a {saved}, or start a new run without these weights.")
    try:
        model.algorithm.load_state_dict(checkpoint.weights)
    except RuntimeError as error:
        changes = describe_changes(model, checkpoint)
        structural = [changes[key] for key in model.settings.get_structural_keys() if key in changes]
        # Without a changed setting, a plugin's networks have changed. PyTorch names the tensor on its second line.
        cause = ", ".join(structural) or str(error).splitlines()[1].strip(" \t.")
        raise UsageError(f"{mismatch}: {cause:.400}. Keep the networks' shapes, or start a new run.") from None


def describe_changes(model: Model, checkpoint: Checkpoint) -> dict[str, str]:
    """Describe each setting that differs from the checkpoint's, by key."""
    saved, current = checkpoint.settings, model.settings.model_dump(mode="json")
    changed = [key for key, value in current.items() if saved.get(key, value) != value]
    return {key: f"{key} was {saved[key]} and is now {current[key]}" for key in changed}


def is_spec_compatible(saved: Spec, current: Spec) -> bool:
    """Return whether a model for `saved` can act unchanged in an environment that has `current`."""
    return _describe_mismatch(saved, current) is None


def check_spec(behavior: str, saved: Spec, current: Spec) -> None:
    """Raise unless `is_spec_compatible`."""
    if mismatch := _describe_mismatch(saved, current):
        raise UsageError(f"The saved model of {behavior} {mismatch}. A new run with --load adapts it.")


def _describe_mismatch(saved: Spec, current: Spec) -> str | None:
    def get_shapes(spec: Spec) -> Spec:
        sensors = tuple(replace(sensor, name="", dtype="float32") for sensor in spec.sensors)
        return replace(spec, sensors=sensors, bounds=())

    if get_shapes(saved) != get_shapes(current):
        return f"is for [{saved}], but the environment has [{current}]"
    sensor_names = (tuple(sensor.name for sensor in spec.sensors) for spec in (saved, current))
    for saved_names, names in (sensor_names, (saved.action_names, current.action_names)):
        if any(old != new and old in names for old, new in zip(saved_names, names)):
            return f"has the order {saved_names}, and the environment {names}"
    return None
