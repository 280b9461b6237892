"""Scales the defaults with the number of environments, so that thousands of them need no tuning."""

from collections.abc import Sequence
from math import log2
from typing import Any

from unigym.settings.layers import Layer, merge_values
from unigym.settings.run import EvaluationSettings

_MIN_BASE_COUNT = 64
# Each default is multiplied by (environments / base count) to this power.
_EXPONENTS = {
    "total_steps": 3 / 4,
    "warmup_steps": 1,
    "batch_size": 1 / 2,
    "rollout": 1,
    "epochs": -1 / 6,
    "steps_per_update": 1,
    "epsilon_steps": 3 / 4,
}


def _round_value(key: str, value: float) -> float:
    if key == "batch_size":
        return 2 ** int(log2(value))
    if key == "total_steps":
        return int(float(f"{value:.2g}"))
    return value if key == "steps_per_update" else max(round(value), 1)


def scale_defaults(layers: Sequence[Layer], env_count: int) -> list[Layer]:
    """Return `layers`, followed by their values for `env_count` if that exceeds the count that they were tuned for."""
    values = merge_values(*(layer.values for layer in layers))
    ratio = env_count / max(_MIN_BASE_COUNT, values.get("gym", {}).get("copies", 0))
    if ratio < 2:
        return list(layers)
    ratio = 2 ** int(log2(ratio))
    scaled = {key: values[key] * ratio**exponent for key, exponent in _EXPONENTS.items() if values.get(key)}
    changes: dict[str, Any] = {key: _round_value(key, value) for key, value in scaled.items()}
    episode_count = values.get("evaluation", {}).get("episodes", EvaluationSettings().episodes)
    changes["evaluation"] = {"episodes": round(episode_count * ratio**0.5)}  # they run as one batch
    return [*layers, Layer(f"the defaults for {env_count} environments", changes)]
