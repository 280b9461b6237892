"""Distinguishes mlagents-learn trainer files from native settings files. Both may have a `behaviors` section."""

import logging
from typing import Any

from unigym.core.errors import UsageError
from unigym.settings.run import RunSettings

_TOP_LEVEL_KEYS = {
    *("default_settings", "environment_parameters", "parameter_randomization"),
    *("env_settings", "engine_settings", "checkpoint_settings", "torch_settings", "debug"),
}
_TRAINER_KEYS = {
    *("trainer_type", "hyperparameters", "network_settings", "reward_signals", "behavioral_cloning"),
    *("time_horizon", "summary_freq", "checkpoint_interval", "keep_checkpoints", "even_checkpoints"),
    *("init_path", "threaded", "framework"),
}
_LEGACY_KEYS = {"trainer", "buffer_size", "hidden_units", "num_layers", "num_epoch", "lambd", "use_recurrent"}

log = logging.getLogger("unigym")


def _get_nested_keys(sections: Any) -> set[str]:
    values = sections.values() if isinstance(sections, dict) else ()
    return {key for section in values if isinstance(section, dict) for key in section}


def is_trainer_file(document: dict[str, Any]) -> bool:
    behaviors = document.get("behaviors")
    # Both formats have `self_play`, in which one key differs.
    sections = behaviors.values() if type(behaviors) is dict else ()
    nested = {key for section in sections for key in _get_nested_keys(section)}
    return bool(
        _TOP_LEVEL_KEYS & document.keys()
        or _TRAINER_KEYS & _get_nested_keys(behaviors)
        or "play_against_latest_model_ratio" in nested
    )


def check_layout(source: str, document: dict[str, Any]) -> None:
    """Reject the legacy layout, and behaviors outside a `behaviors` section."""
    behavior_keys = _get_nested_keys(document.get("behaviors"))
    # The legacy layout has behaviors at the top level, each with a flat list of keys.
    unknown_sections = document.keys() - {*RunSettings.model_fields, *_TOP_LEVEL_KEYS}
    flat_keys = _get_nested_keys({key: document[key] for key in unknown_sections})
    is_flat = "behaviors" not in document
    has_legacy_keys = is_flat and "trainer_type" not in flat_keys and flat_keys & {*_LEGACY_KEYS, *_TRAINER_KEYS}
    if has_legacy_keys or "trainer" in behavior_keys or "parameter_randomization" in document:
        raise UsageError(
            f"{source} has the pre-2020 layout, which mlagents-learn no longer reads either. Put each behavior under "
            "`behaviors`, with its `trainer_type`, `hyperparameters` and `network_settings`."
        )
    if is_flat and "trainer_type" in flat_keys:
        raise UsageError(f"{source}: behaviors must be nested under a `behaviors` key.")
    if document.keys() == {"behaviors"} and behavior_keys == {"max_steps"}:
        log.info("%s is read with unigym's defaults. For mlagents-learn's, set a behavior's trainer_type.", source)
