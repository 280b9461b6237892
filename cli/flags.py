"""Converts parsed command-line options to settings layers."""

import logging
from itertools import product
from pathlib import Path
from typing import Any

from unigym.core import yaml_files
from unigym.core.errors import UsageError
from unigym.settings.coercion import expand_user_paths
from unigym.settings.files import read_config, read_ignoring_duplicates, read_sampler_file
from unigym.settings.layers import Layer, merge_values, nest_value, parse_assignment
from unigym.settings.mlagents.layouts import is_trainer_file
from unigym.settings.mlagents.options import IGNORED_KEYS
from unigym.settings.mlagents.translation import parse_run_options

log = logging.getLogger("unigym")

# The setting key of each flag that takes a value.
_STRING_FLAGS = {
    "--algorithm": "algorithm",
    "--gym-env": "gym.id",
    "--pettingzoo": "gym.id",
    "--env-python": "gym.python",
    "--demo": "demo",
    "--against": "against",
    "--record-demo": "record_demo",
    "--ray": "ray",
    "--env": "unity.build",
    "--device": "device",
    "--torch-device": "device",
    "--name": "name",
    "--run-id": "name",
    "--base-dir": "base_dir",
    "--results-dir": "base_dir",
    "--load": "load",
    "--initialize-from": "load",
    "--record": "record",
    "--env-args": "unity.arguments",
}
_NUMERIC_FLAGS = {
    "--gym-agents": "gym.copies",
    "--gym-env-seed": "gym.seed",
    "--port": "unity.port",
    "--base-port": "unity.port",
    "--num-envs": "unity.players",
    "--num-areas": "unity.areas",
    "--time-scale": "unity.time_scale",
    "--timeout-wait": "unity.timeout",
    "--width": "unity.width",
    "--height": "unity.height",
    "--quality-level": "unity.quality_level",
    "--target-frame-rate": "unity.target_frame_rate",
    "--capture-frame-rate": "unity.capture_frame_rate",
    "--max-lifetime-restarts": "unity.restarts",
    "--workers": "workers",
    "--learners": "learners",
    "--max-step": "max_step",
    "--seed": "seed",
    "--total-steps": "total_steps",
    "--max-episode": "max_episode",
    "--max-seconds": "max_seconds",
    "--lesson": "lesson",
    "--target-reward": "target_reward",
    "--save-frequency": "checkpoints.episodes",
    "--render-episode": "render_episode",
}
_IMPLIED_SETTINGS: dict[str, dict[str, Any]] = {
    "--gym": {"backend": "gym"},
    "--gym-env": {"backend": "gym"},
    "--pettingzoo": {"backend": "pettingzoo"},
    "--env": {"backend": "unity"},
    "--unity": {"backend": "unity", "unity": {"build": None}},
    "--graphic": {"unity": {"graphics": True}},
    "--no-graphics": {"unity": {"graphics": False}},
    "--stochastic": {"evaluation": {"stochastic": True}},
    "--fill-in": {"fill_in": True},
    "--noop-choose": {"warmup": "random"},
}
_IGNORED_FLAGS = {
    "--force": IGNORED_KEYS["checkpoint_settings.force"],
    "--train": IGNORED_KEYS["checkpoint_settings.train_model"],
    "--debug": IGNORED_KEYS["debug"],
    "--no-graphics-monitor": IGNORED_KEYS["engine_settings.no_graphics_monitor"],
    "--restarts-rate-limit-n": IGNORED_KEYS["env_settings.restarts_rate_limit_n"],
    "--restarts-rate-limit-period-s": IGNORED_KEYS["env_settings.restarts_rate_limit_period_s"],
    "--deterministic": "has no effect: training samples actions, and --inference is greedy",
}
_MUTUALLY_EXCLUSIVE_FLAGS = [
    *product(("--gym-env", "--gym", "--pettingzoo", "--env-python"), ("--env", "--unity", "--num-envs")),
    ("--gym-env", "--pettingzoo"),
    ("--gym", "--pettingzoo"),
    ("--env", "--gym-agents"),
    ("--graphic", "--no-graphics"),
    ("--resume", "--load"),
    *product(("--check",), ("--resume", "--inference", "--export")),
    ("--config-file", "CONFIG"),
]


def get_mode_flags(options: dict[str, Any]) -> dict[str, bool]:
    """Return the `--resume` and `--inference` flags that a trainer file's `checkpoint_settings` enable."""
    path = options["--config-file"] or options["CONFIG"]
    if not (path and is_trainer_file(document := read_ignoring_duplicates(path))):
        return {}
    requested = parse_run_options(path, document).checkpoint_settings
    is_new_run = options["--load"] or options["--initialize-from"]
    modes = {
        "--resume": (requested.resume or requested.load_model) and not is_new_run,
        "--inference": requested.inference,
    }
    return {flag: True for flag, is_enabled in modes.items() if is_enabled}


def build_layers(options: dict[str, Any]) -> list[Layer]:
    """Return the layers of the config file, `--sampler`, `--set` and the flags, in increasing precedence."""
    for first, second in _MUTUALLY_EXCLUSIVE_FLAGS:
        if options[first] and options[second]:
            raise UsageError(f"{first} and {second} cannot be used together.")
    for flag, warning in _IGNORED_FLAGS.items():
        if options[flag]:
            log.warning("%s %s.", flag, warning)
    layers = [read_sampler_file(path)] if (path := options["--sampler"]) else []
    layers += map(parse_assignment, options["--set"])
    layers += [Layer(flag, values) for flag, values in _IMPLIED_SETTINGS.items() if options[flag]]
    layers += [
        Layer(flag, expand_user_paths(nest_value(key, options[flag])))
        for flag, key in _STRING_FLAGS.items()
        if options[flag]
    ]
    assignments = {flag: f"{key}={options[flag]}" for flag, key in _NUMERIC_FLAGS.items() if options[flag]}
    if options["--seed"] == "-1":  # a random seed, as in mlagents-learn
        assignments["--seed"] = "seed=none"
    layers += [Layer(flag, parse_assignment(text).values) for flag, text in assignments.items()]
    if not (path := options["--config-file"] or options["CONFIG"]):
        return layers
    if options["CONFIG"] and not Path(path).exists():
        hint = yaml_files.suggest_text_suffix(Path(path)) or " Quote a path that has spaces."
        raise UsageError(f"The settings file {path} does not exist.{hint}")
    file_layer = read_config(Path(path), merge_values(*(layer.values for layer in layers)))
    if options["--inference"] or options["--export"] or "--resume" in get_mode_flags(options):
        file_layer.values.pop("load", None)  # use the run's own weights, not those that initialized it
    return [file_layer, *layers]
