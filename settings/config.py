"""Resolves a run's settings from the algorithm's defaults, the environment's preset and the user's layers."""

import inspect
import logging
import secrets
from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from unigym.algorithms import algorithms
from unigym.core import yaml_files
from unigym.core.errors import UsageError, suggest_name
from unigym.core.paths import sanitize_name
from unigym.core.settings import ModelSettings
from unigym.core.types import Sensor, Spec, strip_team_id
from unigym.settings.auxiliary import complete_auxiliary_settings, list_reward_defaults
from unigym.settings.coercion import coerce_value
from unigym.settings.env_count import scale_defaults
from unigym.settings.layers import Layer, merge_values, validate_layers
from unigym.settings.presets import PRESET_DIRECTORY, find_preset_names
from unigym.settings.run import NO_BACKEND, RunSettings

CONFIG_DIRECTORY = Path(__file__).parent.parent / "configs"
_GROUPS = ("evaluation", "checkpoints", "export", "gym", "pettingzoo", "unity", "parameters", "behaviors")

# The keys of a `when` section in an algorithm's defaults.
_CONDITIONS: dict[str, Callable[[Spec], object]] = {
    "discrete": lambda spec: spec.branches,
    "many_actions": lambda spec: spec.continuous >= 3,
    "images": lambda spec: _list_images(spec),
    "large_images": lambda spec: any(sensor.is_large_image for sensor in spec.sensors),
    "small_grids": lambda spec: (images := _list_images(spec)) and all(map(_is_small_grid, images)),
}

log = logging.getLogger("unigym")


class BehaviorConfig(NamedTuple):
    """The algorithm name and model settings of one behavior."""

    algorithm: str
    settings: ModelSettings


def _list_images(spec: Spec) -> list[Sensor]:
    return [sensor for sensor in spec.sensors if sensor.kind == "image" and not sensor.is_table]


def _list_critic_sensors(spec: Spec) -> list[str]:
    names = [s.name for s in spec.sensors if s.kind == "vector" and s.name.partition(".")[0] == "critic"]
    return names if len(names) < len(spec.sensors) else []


def _is_small_grid(sensor: Sensor) -> bool:
    return bool(sensor.category_count) and sensor.shape[0] * sensor.shape[1] <= 100


def parse_run_settings(layers: Sequence[Layer]) -> RunSettings:
    """Merge and validate the run-level keys of `layers`, ignoring model settings."""
    run_layers = []
    for source, values in layers:
        keys = [key for key in values if key in RunSettings.model_fields]
        keys = [key for key in keys if values[key] is not None or key not in _GROUPS]  # a null group overrides nothing
        run_layers.append(Layer(source, {key: values[key] for key in keys}))
    return validate_layers(RunSettings, run_layers)


@cache
def _parse_defaults(path: Path, _contents: bytes) -> dict[str, Any]:
    return yaml_files.read_file(path, keep_empty=True)


def _read_defaults(path: Path) -> dict[str, Any]:
    """A start resolves the settings about ten times, and parsing is most of that."""
    return deepcopy(_parse_defaults(path, path.read_bytes()))


def load_default_layers(algorithm: str, spec: Spec | None = None) -> list[Layer]:
    """Return the layers of an algorithm's YAML file and of those that it `extends`, base first.

    Args:
        algorithm: A registered name. A plugin's file is in the directory of its module.
        spec: Selects the `when` sections. With None, none applies.
    """
    algorithms.check_name(algorithm)
    path = CONFIG_DIRECTORY / f"{algorithm}.yaml"
    if not path.is_file():
        path = Path(inspect.getfile(algorithms[algorithm])).with_name(path.name)
    if not path.is_file() and any(
        field.is_required() for field in algorithms[algorithm].Settings.model_fields.values()
    ):
        raise UsageError(
            f"{algorithm} has no defaults. Define them in {path}, starting with a line such as `extends: dqn` that "
            "names an algorithm with the same settings class."
        )
    values = _read_defaults(path) if path.is_file() else {}
    layers = load_default_layers(values.pop("extends"), spec) if "extends" in values else []
    cases = values.pop("when", {})
    sections = [section for name, section in cases.items() if spec and _CONDITIONS[name](spec)]
    return [*layers, Layer(path.name, merge_values(values, *sections))]


def get_algorithm_lineage(algorithm: str) -> list[str]:
    """Return the names of the algorithms that `algorithm` extends, base first, and then its own."""
    return [layer.source.removesuffix(".yaml") for layer in load_default_layers(algorithm)]


def load_preset_layers(run: RunSettings, algorithm: str) -> list[Layer]:
    """Return the preset sections for `algorithm`, for the environment id and its namespace."""
    if run.presets == "textbook":
        sections = yaml_files.read_file(PRESET_DIRECTORY / "textbook.yaml")
        if algorithm not in sections:
            raise UsageError(f"presets=textbook has no section for {algorithm}, only for {', '.join(sections)}.")
        return [Layer("textbook.yaml", sections[algorithm])]
    layers = []
    for name in find_preset_names(run.gym.id or "") if run.uses_gym_settings and run.presets else []:
        if (path := PRESET_DIRECTORY / f"{sanitize_name(name)}.yaml").is_file():
            sections = _read_defaults(path)
            keys = ["all", *get_algorithm_lineage(algorithm)]
            layers += [Layer(path.name, sections[key]) for key in keys if key in sections]
    return layers


def _get_section_names(behavior: str) -> list[str]:
    """Return the keys of `behaviors` that apply to `behavior`: its name without and with the team id."""
    return list(dict.fromkeys([strip_team_id(behavior), behavior]))


class Config:
    """The validated settings of a run.

    Attributes:
        layers: The user's layers, in increasing precedence. Defaults and presets are not among them.
        run: The run-level settings.
        seed: `run.seed`, which is generated if no layer sets it.
        default_behavior: The config of a behavior that `run.behaviors` does not list.
        behavior_configs: `default_behavior`, then the config of each listed behavior.
    """

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = [Layer(source, coerce_value(RunSettings, values, source)) for source, values in layers]
        requested = parse_run_settings(layers)
        self.run = parse_run_settings(
            [*load_default_layers(requested.algorithm), *load_preset_layers(requested, requested.algorithm), *layers]
        )
        if self.run.seed is None:
            self.run.seed = secrets.randbelow(100_000)
        self.seed: int = self.run.seed
        self.set_env_count(self.run.gym.copies)

    def set_env_count(self, env_count: int) -> None:
        """Resolve the defaults that depend on it. Call it again if the environment chooses its own size."""
        self.env_count = env_count
        scaled = parse_run_settings([*self._load_defaults(self.run.algorithm), *self.layers])
        self.run.total_steps, self.run.evaluation.episodes = scaled.total_steps, scaled.evaluation.episodes
        self.default_behavior = self.get_behavior_config("")
        self.behavior_configs = [self.default_behavior, *map(self.get_behavior_config, self.run.behaviors)]

    @property
    def environment_seed(self) -> int:
        return self.seed if self.run.gym.seed is None else self.run.gym.seed

    @property
    def has_opponents(self) -> bool:
        return bool(self.run.against) or any(config.settings.self_play for config in self.behavior_configs)

    @property
    def has_teams(self) -> bool:
        return any(algorithms[config.algorithm].is_centralized for config in self.behavior_configs)

    @property
    def is_offline(self) -> bool:
        return all(algorithms[config.algorithm].is_offline for config in self.behavior_configs)

    def get_behavior_config(self, behavior: str, spec: Spec | None = None) -> BehaviorConfig:
        """Resolve the settings of `behavior`. `spec` selects the `when` sections of the defaults."""
        sections = [self.run.behaviors.get(name) or {} for name in _get_section_names(behavior)]
        algorithm = str(merge_values(*sections).get("algorithm") or self.run.algorithm)
        model = algorithms[algorithm].Settings
        # A behavior that overrides `algorithm` ignores the keys that only the run's algorithm has.
        unsupported_keys = algorithms[self.run.algorithm].Settings.model_fields.keys() - model.model_fields.keys()
        skipped_keys = {*unsupported_keys, *RunSettings.model_fields}
        layers = []
        for source, values in [*self._load_defaults(algorithm, spec), *self.layers]:
            layers.append(Layer(source, {key: value for key, value in values.items() if key not in skipped_keys}))
            for name in _get_section_names(behavior):
                section = (values.get("behaviors") or {}).get(name) or {}
                overrides = {key: value for key, value in section.items() if key != "algorithm"}
                layers.append(Layer(f"{source}, behavior {name}", overrides))
        has_vtrace = getattr(model.model_fields.get("vtrace"), "annotation", None) is bool  # unless it is fixed
        if self.run.workers and has_vtrace:  # their policies lag behind the learner's
            layers.append(Layer("--workers", {"vtrace": True}))
        settings = validate_layers(model, layers, RunSettings.model_fields)
        return BehaviorConfig(algorithm, complete_auxiliary_settings(settings, layers, self.run.base_dir))

    def find_missing_behaviors(self, present: Collection[str]) -> list[str]:
        """Return the keys of `run.behaviors` that match none of the `present` behaviors."""
        present_names = {name for behavior in present for name in _get_section_names(behavior)}
        return [name for name in self.run.behaviors if name not in present_names]

    def check_behaviors(self, present: Collection[str]) -> None:
        """Reject a listed but absent behavior only if a `present` one is unlisted, since behaviors may appear late."""
        unlisted = [name for name in present if self.run.behaviors.keys().isdisjoint(_get_section_names(name))]
        for name in self.find_missing_behaviors(present):
            source = next(source for source, values in self.layers if name in (values.get("behaviors") or {}))
            if unlisted and not self.run.unlisted_behaviors:
                names = sorted(set(map(strip_team_id, unlisted)))
                raise UsageError(
                    f"{source}: behaviors.{name}: the environment has no such behavior. {suggest_name(name, names)} "
                    f"Rename it, or if it appears later, list {names[0]!r} too."
                )
            log.info("The behavior %r of %s has not appeared yet.", name, source)

    def to_dict(self, behavior_configs: dict[str, BehaviorConfig]) -> dict[str, Any]:
        """Return all settings in the format of `-c`. `behavior_configs` are those of the behaviors seen so far."""
        # JSON mode changes integer keys, tuples and infinities, which the user's code must get back unchanged.
        passthrough = self.run.model_dump(include={"gym", "backend_options", "evaluation"})
        excluded = {"name", "base_dir", "record", "render_episode", "behaviors"}
        values = self.run.model_dump(mode="json", exclude={*excluded, *passthrough}) | passthrough
        values = {key: values[key] for key in RunSettings.model_fields if key in values}
        if self.run.backend != NO_BACKEND:
            used_groups = {self.run.backend, "gym"} if self.run.uses_gym_settings else {self.run.backend}
        else:
            used_groups = {"gym", "unity"}  # they configure how datasets are read
        for group in {"gym", "pettingzoo", "unity"} - used_groups:
            del values[group]
        default, configs = self.default_behavior, list(behavior_configs.values())
        if self.run.backend == "gym" and {config.algorithm for config in configs} == {default.algorithm}:
            default = configs[0]
        values |= default.settings.model_dump(mode="json")
        behaviors = {}
        # Listed behaviors are resolved too. Otherwise their sections would override later layers on resume.
        listed = {name: self.get_behavior_config(name) for name in self.run.behaviors}
        for name, (algorithm, settings) in (listed | behavior_configs).items():
            items = ({"algorithm": algorithm} | settings.model_dump(mode="json")).items()
            behaviors[name] = {key: value for key, value in items if key not in values or values[key] != value}
        return values | {"behaviors": behaviors if self.run.behaviors or any(behaviors.values()) else {}}

    def _load_defaults(self, algorithm: str, spec: Spec | None = None) -> list[Layer]:
        layers = [*load_default_layers(algorithm, spec), *load_preset_layers(self.run, algorithm)]
        layers += list_reward_defaults(algorithm, [*layers, *self.layers])
        if spec and self.run.backend == "gym" and (names := _list_critic_sensors(spec)):
            layers.insert(0, Layer("the observation group critic", {"critic_only": names}))
        is_scaled = (
            self.run.backend == "gym" and self.run.presets != "textbook" and not algorithms[algorithm].is_offline
        )
        return scale_defaults(layers, self.env_count) if is_scaled else layers
