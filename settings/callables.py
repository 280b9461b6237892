"""Converts the Python objects that some settings accept to values that `config.yaml` can store."""

from collections.abc import Callable, Mapping
from math import isfinite
from typing import Any

from unigym.core.errors import UsageError
from unigym.nets.extractors import feature_extractors

_SCHEDULE_INTERVAL_COUNT = 100


def convert_callables(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Tabulate a `learning_rate` function, and register a `feature_extractor` under its name, also per behavior."""
    values = dict(settings)
    if isinstance(behaviors := values.get("behaviors"), Mapping):
        values["behaviors"] = {
            name: convert_callables(section) if isinstance(section, Mapping) else section
            for name, section in behaviors.items()
        }
    if callable(function := values.get("learning_rate")):
        if "learning_rate_schedule" in values:
            raise UsageError("learning_rate is a function, so it cannot be combined with learning_rate_schedule.")
        values |= _tabulate_learning_rate(function)
    if callable(factory := values.get("feature_extractor")):
        name = getattr(getattr(factory, "func", factory), "__name__", type(factory).__name__)  # `func` of a `partial`
        feature_extractors.register(name)(factory)
        values["feature_extractor"] = name
    return values


def _tabulate_learning_rate(function: Callable[[float], float]) -> dict[str, Any]:
    """`function` takes the remaining fraction of the budget, as in Stable-Baselines3."""
    count = _SCHEDULE_INTERVAL_COUNT
    rates = [float(function((count - index) / count)) for index in range(count + 1)]
    if not all(isfinite(rate) and rate >= 0 for rate in rates) or not any(rates):
        raise UsageError("The learning_rate function must return finite, non-negative values, and not only 0.")
    return {"learning_rate": max(rates), "learning_rate_schedule": [rate / max(rates) for rate in rates]}
