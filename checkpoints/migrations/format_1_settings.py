"""Settings that format 1 lacks, with the values that reproduce how its runs were trained."""

from collections.abc import Collection
from typing import Any

_PREVIOUS_VALUES: dict[str, Any] = {
    "normalize_rewards": False,
    "detect_observation_types": False,
    "balance_critic_inputs": False,
    "attenuate_sparse_inputs": False,
    "greedy_n_step": False,
    "target_kl": None,
    "hindsight": 0,
    "visit_bonus": 0,
    "critic_only": [],
    "state_bias": False,
}


def migrate_settings(values: dict[str, Any], known_keys: Collection[str]) -> dict[str, Any]:
    """Return `values` with the missing settings among `known_keys`, the fields of the algorithm's settings class."""
    values = {key: value for key, value in _PREVIOUS_VALUES.items() if key in known_keys} | values
    for name in ("icm", "rnd"):
        if isinstance(module := (values.get("rewards") or {}).get(name), dict):
            values["rewards"] = values["rewards"] | {name: {"revisit_window": 0} | module}
    return values
