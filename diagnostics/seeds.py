"""Checks that an environment's resets depend on the seed, and on nothing else."""

from fractions import Fraction

import numpy as np

from unigym.core.environment import Environment

_Observations = dict[tuple[str, int], np.ndarray]  # by behavior and sensor index


def find_ignored_seeds(env: Environment, seed: int) -> dict[str, str]:
    """Reset `env`, which must support `reseed`, three times. Return a message for each affected behavior."""
    first, repeated, other = (_reset_environment(env, each) for each in (seed, seed, seed + 1))
    messages: dict[str, str] = {}
    for (behavior, index), obs in first.items():
        if not np.array_equal(obs, repeated.get((behavior, index), ())):
            name = env.specs[behavior].sensors[index].name
            messages[behavior] = (
                f"Two resets with the same seed gave different values of sensor {name!r}, so runs cannot be "
                "reproduced or resumed exactly. In reset(), call super().reset(seed=seed), and take "
                "all random numbers from self.np_random."
            )
    if messages or not all(np.array_equal(obs, other.get(key, ())) for key, obs in first.items()):
        return messages
    return {
        behavior: (
            f"Resets with different seeds gave the same values of sensor {sensor.name!r}, although these look random, "
            "so every episode starts alike. In reset(), use the seed argument instead of a fixed seed."
        )
        for (behavior, index), obs in first.items()
        if (sensor := env.specs[behavior].sensors[index]).kind == "vector" and _is_irregular(obs[0])
    }


def _reset_environment(env: Environment, seed: int) -> _Observations:
    env.reseed(seed)
    return {(name, index): obs for name, step in env.reset().items() for index, obs in enumerate(step.deciding.obs)}


def _is_irregular(values: np.ndarray) -> bool:
    """Return whether half of the values are neither short decimals nor simple fractions, as a fixed start's are."""

    def is_round(value: float) -> bool:
        candidates = round(value, 4), float(Fraction(value).limit_denominator(100))
        return any(abs(value - candidate) <= 2e-7 * abs(value) for candidate in candidates)

    finite = [value for value in values[:64].tolist() if np.isfinite(value)]
    return 0 < len(finite) <= 2 * sum(not is_round(value) for value in finite)
