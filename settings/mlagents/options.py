"""Translates the run-level sections of a trainer file."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from unigym.core.strict import StrictModel
from unigym.settings.layers import merge_values, nest_value
from unigym.settings.mlagents.trainers import IGNORED

_DEFAULT_BASE_PORT = 5005
_RENAMED_KEYS = {
    "env_settings.env_path": "unity.build",
    "env_settings.env_args": "unity.arguments",
    "env_settings.num_envs": "unity.players",
    "env_settings.num_areas": "unity.areas",
    "env_settings.timeout_wait": "unity.timeout",
    "env_settings.max_lifetime_restarts": "unity.restarts",
    "engine_settings.quality_level": "unity.quality_level",
    "engine_settings.time_scale": "unity.time_scale",
    "engine_settings.target_frame_rate": "unity.target_frame_rate",
    "engine_settings.capture_frame_rate": "unity.capture_frame_rate",
    "checkpoint_settings.run_id": "name",
    "checkpoint_settings.results_dir": "base_dir",
    "checkpoint_settings.initialize_from": "load",
    "torch_settings.device": "device",
}
# Warnings by key. Each key is also an mlagents-learn flag.
IGNORED_KEYS = {
    "env_settings.restarts_rate_limit_n": "has no effect: only the number of restarts is limited",
    "env_settings.restarts_rate_limit_period_s": "has no effect: only the number of restarts is limited",
    "engine_settings.no_graphics_monitor": "has no effect: all players have graphics, or none",
    "checkpoint_settings.force": "has no effect: a run is never overwritten, so delete its directory or use a new name",
    "checkpoint_settings.train_model": IGNORED,
    "debug": "has no effect: there is only one log level",
}


class EnvSettings(StrictModel):
    env_path: str | None = None
    env_args: list[str] | None = None
    base_port: Annotated[int, Field(ge=1, le=65535)] = _DEFAULT_BASE_PORT
    num_envs: PositiveInt | None = None
    num_areas: PositiveInt | None = None
    timeout_wait: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=-1, lt=2**31)] = -1
    max_lifetime_restarts: Annotated[int, Field(ge=-1)] | None = None
    restarts_rate_limit_n: int | None = None
    restarts_rate_limit_period_s: int | None = None


class EngineSettings(StrictModel):
    width: PositiveInt | None = None
    height: PositiveInt | None = None
    quality_level: NonNegativeInt | None = None
    time_scale: PositiveFloat | None = None
    target_frame_rate: int | None = None
    capture_frame_rate: NonNegativeInt | None = None
    no_graphics: bool | None = None
    no_graphics_monitor: bool = False


class CheckpointSettings(StrictModel):
    run_id: str | None = None
    results_dir: str | None = None
    initialize_from: str | None = None
    resume: bool = False
    load_model: bool = False  # the older name of `resume`
    inference: bool = False
    force: bool = False
    train_model: bool = False


class TorchSettings(StrictModel):
    device: str | None = None


class RunOptions(StrictModel):
    behaviors: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    default_settings: dict[str, Any] | None = None
    environment_parameters: dict[str, Any] = Field(default_factory=dict)
    env_settings: EnvSettings = Field(default_factory=EnvSettings)
    engine_settings: EngineSettings = Field(default_factory=EngineSettings)
    checkpoint_settings: CheckpointSettings = Field(default_factory=CheckpointSettings)
    torch_settings: TorchSettings = Field(default_factory=TorchSettings)
    debug: bool = False

    def to_settings(self, *, has_build: bool) -> dict[str, Any]:
        env, engine = self.env_settings, self.engine_settings
        values = {native_key: attrgetter(key)(self) for key, native_key in _RENAMED_KEYS.items()}
        if env.env_path:
            values["backend"] = "unity"
        if env.seed != -1:
            values["seed"] = env.seed
        # The default port means any free one, and the editor ignores `base_port`.
        if env.base_port != _DEFAULT_BASE_PORT and has_build:
            values["unity.port"] = env.base_port
        if engine.width or engine.height:
            values |= {"unity.width": engine.width or 84, "unity.height": engine.height or 84}
        if engine.no_graphics is not None:
            values["unity.graphics"] = not engine.no_graphics
        return merge_values(*(nest_value(key, value) for key, value in values.items() if value is not None))

    def iterate_ignored_keys(self, *, has_build: bool) -> Iterator[tuple[str, str]]:
        """Yield (key, warning) for each setting that has no effect."""
        yield from ((key, warning) for key, warning in IGNORED_KEYS.items() if attrgetter(key)(self))
        if self.env_settings.base_port != _DEFAULT_BASE_PORT and not has_build:
            yield "env_settings.base_port", f"{IGNORED}, without a build. Set the editor's port with --port"
