"""The settings that a resume, inference and `--load` take over from a stored run."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from unigym.algorithms import algorithms
from unigym.checkpoints.files import read_best_models
from unigym.checkpoints.importers.mlagents import ImportedCheckpoint
from unigym.checkpoints.migrations.format_1_settings import migrate_settings
from unigym.checkpoints.run_directory import has_name
from unigym.checkpoints.run_info import RunInfo
from unigym.checkpoints.schema import Checkpoint
from unigym.core.errors import UnigymError, UsageError
from unigym.core.paths import CONFIG_FILE
from unigym.core.settings import ModelSettings, OnPolicySettings
from unigym.core.types import strip_team_id
from unigym.experiments.run_lookup import find_run, is_same_environment, read_run_settings
from unigym.experiments.trust import check_trusted
from unigym.loops.backends import get_environment_name
from unigym.loops.policy_sources import is_onnx_file
from unigym.settings.config import load_default_layers, parse_run_settings
from unigym.settings.layers import Layer, merge_values

# These describe how a run was trained, and not its environment.
_TRAINING_KEYS = (
    "total_steps",
    "max_episode",
    "target_reward",
    "seed",
    "device",
    "threads",
    "behaviors",
    "load",
    "max_seconds",
    "against",
    "lesson",
)
# What another family of algorithms inherits. Its other settings are tuned together.
_SIZE_KEYS = ("hidden", "memory", "image_encoder", "encoder_size", "feature_extractor")
_INFERENCE_OVERRIDES = {
    "gym": {"copies": 1, "processes": 0, "seed": None},
    "unity": {
        "players": 1,
        "time_scale": None,
        "capture_frame_rate": None,
        "width": None,
        "height": None,
        "graphics": None,
    },
}

log = logging.getLogger("unigym")


def _read_checked_layer(run: Path, layers: Sequence[Layer], *, is_training: bool) -> Layer:
    stored = read_run_settings(run)
    algorithm = stored.values["algorithm"]
    values = merge_values(*(layer.values for layer in layers))
    if values.get("algorithm", algorithm) != algorithm:
        raise UsageError(f"{run} was trained with {algorithm}. Leave out -a, or name that one.")
    # The stored id is then only a label, which may equal the id of an unrelated environment.
    if "backend" not in values and RunInfo.read(run).environment_fingerprint:
        raise UsageError(
            f"{run} was trained on a function, class or instance from a script. Pass it again as env, or name an "
            "environment with -g or --pettingzoo."
        )
    check_trusted(run, stored, layers, is_training=is_training)
    return stored


def read_inference_layer(run: Path, layers: Sequence[Layer]) -> Layer:
    source, values = _read_checked_layer(run, layers, is_training=False)
    kept = {key: value for key, value in values.items() if key not in _TRAINING_KEYS}
    return Layer(source, merge_values(kept, _INFERENCE_OVERRIDES))


def read_resume_layer(run: Path, layers: Sequence[Layer], make_env: Callable[..., Any] | None) -> Layer:
    """Return all of the run's settings, or raise if the caller's `layers` lead to another environment."""
    if run.is_file():
        raise UsageError(f"--resume takes a run, and {run} is a file. To start from a checkpoint, use --load.")
    if not (run / CONFIG_FILE).is_file():
        raise UsageError(f"{run} is a run of mlagents-learn, which cannot be resumed. Start from it with --load.")
    stored = _read_checked_layer(run, layers, is_training=True)
    before, after = parse_run_settings([stored]), parse_run_settings([stored, *layers])
    if not any("backend" in layer.values for layer in layers):
        if not is_same_environment(run, after, make_env):
            raise UsageError(
                f"{run} was trained on another build or module of that name, in another directory. "
                "Resume from there, or name the environment and the run."
            )
        return stored
    # A name is looked up in every directory, but only Unity's runs move between the editor and builds.
    is_unity = before.backend == after.backend == "unity"
    if not (is_unity or run == Path(after.name or "") or has_name(run.parents[1], get_environment_name(after))):
        raise UsageError(f"{run} was trained on another environment. To start from its weights, use --load.")
    return stored


def select_stored_loads(stored: Layer) -> Layer:
    """Return the `load` settings of a resume: those that can still be read, for behaviors that are yet to appear."""

    def select_load(section: dict[str, Any]) -> dict[str, Any]:
        if path := section.get("load"):
            try:
                read_best_models(Path(path))
            except (UnigymError, OSError):
                log.info("%s has no models any more, so a behavior that appears later starts untrained.", path)
                path = None
        return {"load": path}

    sections = stored.values.get("behaviors") or {}
    behaviors = {name: select_load(section) for name, section in sections.items() if "load" in (section or {})}
    return Layer(stored.source, select_load(stored.values) | ({"behaviors": behaviors} if behaviors else {}))


def add_load_layers(layers: Sequence[Layer], make_env: Callable[..., Any] | None) -> list[Layer]:
    """Return `layers` with `load` as a path, after the settings that the saved weights need in order to fit."""
    values, inherited, source = merge_values(*(layer.values for layer in layers)), [], None
    if (name := values.get("load")) and not is_onnx_file(name):  # which the compatibility table rejects
        source = find_run(layers, make_env, name)
        inherited.append(_read_structure_layer(source, values))
        layers = [Layer(label, v | {"load": str(source)} if v.get("load") else v) for label, v in layers]
    paths = {}
    for behavior, section in parse_run_settings(layers).behaviors.items():
        if not (name := (section or {}).get("load")) or is_onnx_file(name):
            continue
        # As in mlagents-learn, a file name alone is in the behavior's directory of the run that `load` names.
        is_bare_name = source and Path(name).name == name and (source / behavior / name).is_file()
        if is_bare_name or not _is_overridden(behavior, layers):
            path = source / behavior / name if source and is_bare_name else find_run(layers, make_env, name)
            models, paths[behavior] = read_best_models(path).values(), {"load": str(path)}
            saved = next(
                (m for m in models if strip_team_id(m.behavior) == strip_team_id(behavior)), next(iter(models))
            )
            structure = _get_structure(saved, _get_algorithm(behavior, values))
            inherited.append(Layer(str(path), {"behaviors": {behavior: structure}}))
    return [*inherited, *layers, *([Layer("--load", {"behaviors": paths})] if paths else [])]


def _is_overridden(behavior: str, layers: Sequence[Layer]) -> bool:
    """Return whether a top-level `load` follows the last one in the section of `behavior`."""
    for _, values in reversed(layers):
        if "load" in ((values.get("behaviors") or {}).get(behavior) or {}):
            return False
        if "load" in values:
            return True
    return False


def _get_algorithm(behavior: str, values: dict[str, Any]) -> str | None:
    """Return the caller's choice for `behavior`, if any."""
    sections = values.get("behaviors") or {}
    section = merge_values(*(sections.get(name) or {} for name in (strip_team_id(behavior), behavior)))
    return section.get("algorithm") or values.get("algorithm")


def _read_structure_layer(source: Path, values: dict[str, Any]) -> Layer:
    models = read_best_models(source)
    first, structures = next(iter(models.values())), {}
    # Naming one algorithm of a run that has several does not replace the others.
    is_stored_choice = any(model.algorithm == values.get("algorithm") for model in models.values())
    for name, model in models.items():
        is_listed = not {name, strip_team_id(name)}.isdisjoint(values.get("behaviors") or ())
        algorithm = model.algorithm if is_stored_choice and not is_listed else _get_algorithm(name, values)
        structures[name] = _get_structure(model, algorithm)
    default = _get_structure(first, values.get("algorithm"))
    layer = default | {"frames": first.spec.sensors[0].frames}
    if any(structure != default for structure in structures.values()):
        layer |= {"behaviors": structures, "unlisted_behaviors": True}  # behaviors may have been added and removed
    return Layer(str(source), layer)


def _get_family(algorithm: str) -> type:
    """Algorithms of one family have the same kind of policy. `bc` has that of the on-policy ones."""
    classes = algorithms[algorithm].Settings.__mro__
    return (
        OnPolicySettings if algorithm == "bc" else next(c for c in classes if c.__module__ == ModelSettings.__module__)
    )


def _get_structure(checkpoint: Checkpoint, algorithm: str | None) -> dict[str, Any]:
    stored = checkpoint.algorithm
    algorithm = algorithm or stored
    keys = algorithms[stored].Settings.get_structural_keys()
    settings = migrate_settings(checkpoint.settings, keys)
    if isinstance(checkpoint, ImportedCheckpoint):
        keys = list(checkpoint.settings)
    if _get_family(algorithm) is not _get_family(stored):
        keys = list(_SIZE_KEYS)
    elif stored == "bc":  # these are not the policy's
        keys = [key for key in keys if key not in ("noisy", "balance_critic_inputs", "normalize_rewards")]
    structure = {
        key: settings[key] for key in keys if key in settings and key in algorithms[algorithm].Settings.model_fields
    }
    if algorithms[algorithm] is algorithms[stored]:
        # What distinguishes two variants of one class stays as requested.
        old, new = (
            merge_values(*(layer.values for layer in load_default_layers(name))) for name in (stored, algorithm)
        )
        structure |= {key: new[key] for key in structure.keys() & new.keys() if new[key] != old.get(key)}
    return structure | {"algorithm": algorithm}
