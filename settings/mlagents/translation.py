"""Translates an mlagents-learn trainer file to native settings."""

import logging
from typing import Any

from unigym.core.errors import UsageError
from unigym.settings.layers import Layer, merge_values, validate_layers
from unigym.settings.mlagents.options import RunOptions
from unigym.settings.mlagents.parameters import translate_parameter
from unigym.settings.mlagents.trainers import TRAINER_TYPES, TrainerSettings, parse_trainer_settings

_UNLIMITED = 10**9

log = logging.getLogger("unigym")


def parse_run_options(source: str, document: dict[str, Any]) -> RunOptions:
    values = {key: value for key, value in document.items() if value is not None}
    return validate_layers(RunOptions, [Layer(source, values)])


def translate_trainer_file(source: str, document: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the values of one layer. `overrides` are the merged values of the layers that follow it."""
    options = parse_run_options(source, document)
    unity = overrides.get("unity")
    has_build = bool((unity if isinstance(unity, dict) else {}).get("build", options.env_settings.env_path))
    for key, warning in options.iterate_ignored_keys(has_build=has_build):
        log.warning("%s: %s %s.", source, key, warning)
    parameters = {
        name: translate_parameter(f"{source}, environment_parameters.{name}", value)
        for name, value in options.environment_parameters.items()
    }
    training = _translate_trainers(source, options, overrides.get("algorithm"))
    return merge_values(training, options.to_settings(has_build=has_build), {"parameters": parameters})


def _translate_trainers(source: str, options: RunOptions, algorithm: str | None) -> dict[str, Any]:
    has_defaults = options.default_settings is not None
    if algorithm not in (None, *TRAINER_TYPES) and not (options.behaviors or has_defaults):
        return {}  # the file has no trainer settings, and mlagents-learn has no defaults for this algorithm
    default_type = algorithm if algorithm and algorithm in TRAINER_TYPES else "ppo"
    # A behavior's reward signals extend those of `default_settings`. Without that section, they replace `extrinsic`.
    implicit: dict[str, Any] = {"reward_signals": {"extrinsic": {}}} if has_defaults else {}
    defaults = Layer(f"{source}, default_settings", implicit | (options.default_settings or {}))
    default_trainer = parse_trainer_settings([defaults], default_type)
    trainers = {}
    for name, section in options.behaviors.items():
        layer = Layer(f"{source}, behaviors.{name}", section or {})
        derived = default_trainer.get_derived_values(layer.values.get("trainer_type")) if has_defaults else {}
        trainers[name] = parse_trainer_settings([defaults, Layer(defaults.source, derived), layer], default_type)
    active = [default_trainer, *trainers.values()] if has_defaults or not trainers else list(trainers.values())
    for key, warning in dict.fromkeys(item for trainer in active for item in trainer.iterate_ignored_keys()):
        log.warning("%s: %s %s.", source, key, warning)

    types = [default_trainer.trainer_type] if has_defaults else [trainer.trainer_type for trainer in active]
    if not (algorithm or has_defaults):
        default_trainer = parse_trainer_settings([defaults], types[0])
    if algorithm and algorithm not in types:
        raise UsageError(f"{source} is for trainer_type {types[0]}, not {algorithm}. Remove -a, or change the file.")
    behaviors = {
        name: ({} if trainer.trainer_type == default_trainer.trainer_type else {"algorithm": trainer.trainer_type})
        | trainer.to_settings()
        for name, trainer in trainers.items()
    }
    run = {"algorithm": default_trainer.trainer_type, "total_steps": None, "unlisted_behaviors": has_defaults}
    return run | _translate_intervals(source, active) | default_trainer.to_settings() | {"behaviors": behaviors}


def _translate_intervals(source: str, trainers: list[TrainerSettings]) -> dict[str, Any]:
    """Combine the per-behavior logging and checkpoint settings of mlagents-learn into run-level ones."""
    keep_counts = {trainer.keep_checkpoints if trainer.keep_checkpoints > 0 else _UNLIMITED for trainer in trainers}
    log_intervals = {trainer.summary_freq for trainer in trainers}
    save_intervals = {trainer.get_checkpoint_interval() for trainer in trainers}
    for key, values, select in (
        ("summary_freq", log_intervals, min),
        ("checkpoint_interval", save_intervals, min),
        ("keep_checkpoints", keep_counts, max),
    ):
        if len(values) > 1:
            log.warning("%s: %s is shared by all behaviors in unigym. Using %d.", source, key, select(values))
    checkpoints = {"steps": min(save_intervals), "keep": max(keep_counts)}
    # Time-based checkpoints would evict the evenly spaced ones, or fill the disk.
    if _UNLIMITED in keep_counts or any(trainer.even_checkpoints for trainer in trainers):
        checkpoints["seconds"] = _UNLIMITED
    return {"log_interval": min(log_intervals), "mlagents_tags": True, "checkpoints": checkpoints}
