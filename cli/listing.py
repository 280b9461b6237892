"""The output of `--list`: each registered component and its source file."""

import inspect
from typing import Any

from unigym.algorithms import algorithms
from unigym.algorithms.base import OnPolicy
from unigym.algorithms.rewards import reward_modules
from unigym.buffers.replay import replay_buffers
from unigym.envs.backend import Backend
from unigym.loops.backends import backends
from unigym.nets.extractors import feature_extractors
from unigym.nets.images import image_encoders
from unigym.settings.presets import PRESET_DIRECTORY


def describe_algorithm(name: str) -> tuple[str, str]:
    """Return an algorithm's category and the action types that it supports."""
    algorithm = algorithms[name]
    category = "on-policy" if issubclass(algorithm, OnPolicy) else "off-policy"
    category = "teams, " * algorithm.is_centralized + category
    return "offline" if algorithm.is_offline else category, ", ".join(algorithm.actions)


def _get_source_file(component: Any) -> str:
    return inspect.getfile(component.open if isinstance(component, Backend) else component)


def format_registries() -> str:
    lines = ["Algorithms"]
    lines += [
        "  {:<12}{:<20}{:<30}{}".format(name, *describe_algorithm(name), _get_source_file(algorithms[name]))
        for name in algorithms
    ]
    for title, registry in (
        ("Reward modules", reward_modules),
        ("Image encoders", image_encoders),
        ("Feature extractors", feature_extractors),
        ("Replay buffers", replay_buffers),
        ("Backends", backends),
    ):
        lines += [title, *(f"  {name:<18}{_get_source_file(registry[name])}" for name in registry)]
    presets = sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))
    return "\n".join([*lines, f"Presets, in {PRESET_DIRECTORY}", f"  {', '.join(presets)}"])
