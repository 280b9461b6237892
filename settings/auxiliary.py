"""Resolves the settings of demonstrations and reward modules, which depend on each other and on registries."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from unigym.algorithms import algorithms
from unigym.algorithms.rewards import reward_modules
from unigym.checkpoints import run_directory
from unigym.core.errors import UsageError
from unigym.core.settings import CloningSettings, ModelSettings
from unigym.settings.layers import Layer, merge_values, validate_layers


def get_demo_sources(settings: ModelSettings) -> list[str]:
    return [settings.demo] if isinstance(settings.demo, str) else settings.demo or []


def get_enabled_modules(settings: ModelSettings) -> list[str]:
    return [name for name, values in settings.rewards.items() if values is not None]


def get_demo_consumers(settings: ModelSettings) -> list[str]:
    """Return the keys of the enabled settings that need demonstrations."""
    keys = [key for key in ("demo_share", "pretrain", "cloning") if getattr(settings, key, None)]
    return keys + [f"rewards.{name}" for name in get_enabled_modules(settings) if reward_modules[name].needs_demo]


def list_reward_defaults(algorithm: str, layers: Sequence[Layer]) -> list[Layer]:
    """Return the `on_policy_defaults` of the reward modules that `layers` enable, where `algorithm` takes them."""
    groups = [values["rewards"] for _, values in layers if isinstance(values.get("rewards"), dict)]
    names = [name for name, section in merge_values(*groups).items() if section not in (None, False)]
    is_adaptive = "target_kl" in algorithms[algorithm].Settings.model_fields
    return [
        Layer(name, reward_modules[name].on_policy_defaults) for name in names if is_adaptive and name in reward_modules
    ]


def complete_auxiliary_settings(settings: ModelSettings, layers: Sequence[Layer], base_dir: str) -> ModelSettings:
    """Validate the reward modules' settings, add their defaults, and make `demo` paths absolute, all in place."""
    for name in get_enabled_modules(settings):
        module_layers = [
            Layer(f"{source}, rewards.{name}", section)
            for source, values in layers
            if isinstance(section := (values.get("rewards") or {}).get(name), dict)
        ]
        settings.rewards[name] = validate_layers(reward_modules[name].Settings, module_layers).model_dump(mode="json")
    if paths := [resolve_demo_source(source, base_dir) for source in get_demo_sources(settings)]:
        settings.demo = paths if len(paths) > 1 else paths[0]
        if not get_demo_consumers(settings) and "cloning" not in settings.model_fields_set:
            settings.cloning = CloningSettings()
    return settings


def resolve_demo_source(source: str, base_dir: str) -> str:
    """Resolve a path, a local Minari dataset id or a run name. A missing one is kept, since inference ignores it."""
    for directory in ("", os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")):
        if os.path.exists(path := os.path.expanduser(os.path.join(directory, source))):
            return os.path.abspath(path)
    with suppress(UsageError, OSError):
        return str(run_directory.find_run_by_name(Path(base_dir), None, None, source).resolve())
    return source
