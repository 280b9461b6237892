"""The running statistics of wrappers such as `NormalizeObservation` and `NormalizeReward`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from unigym.core.errors import UsageError
from unigym.envs.gym.wrapper_chain import has_base_class, list_layers

_PROBE_MAGNITUDE = 1e30  # an input beyond any clipping bound


def _skip_update(batch: Any) -> None:
    """Replaces `RunningMeanStd.update`. Before Gymnasium 1.0 the wrappers have no `update_running_mean`."""


class WrapperStatistics:
    """Every `RunningMeanStd` among the wrappers of one copy, keyed by attribute name and ordinal: `obs_rms.0`."""

    def __init__(self, *envs: Any) -> None:
        """`envs` is one environment, or a vector environment and one of its sub-environments."""
        self.layers = [layer for env in envs for layer in list_layers(env)]
        self.entries: dict[str, tuple[Any, Any]] = {}  # the wrapper and its RunningMeanStd
        counts: Counter[str] = Counter()
        for layer in reversed(self.layers):
            for name, value in getattr(layer, "__dict__", {}).items():
                is_running_mean_std = type(value).__name__ == "RunningMeanStd"
                if is_running_mean_std and isinstance(getattr(value, "mean", None), (np.ndarray, np.generic)):
                    self.entries[f"{name}.{counts[name]}"] = layer, value
                    counts[name] += 1

    def state_dict(self) -> dict[str, dict[str, Any]]:
        """Return `mean`, `var` and `count` by key, and the `discounted_reward` of a `NormalizeReward`."""
        state = {}
        for key, (layer, moments) in self.entries.items():
            state[key] = {"mean": np.array(moments.mean), "var": np.array(moments.var), "count": float(moments.count)}
            if "discounted_reward" in vars(layer):
                state[key]["discounted_reward"] = np.array(layer.discounted_reward)
        return state

    def load_state_dict(self, state: dict[str, dict[str, Any]]) -> None:
        for key, saved in state.items():
            layer, moments = self.entries.get(key, (None, None))
            if moments is not None and np.shape(moments.mean) == saved["mean"].shape:
                moments.mean, moments.var, moments.count = saved["mean"].copy(), saved["var"].copy(), saved["count"]
                if "discounted_reward" in saved:
                    layer.discounted_reward = saved["discounted_reward"].copy()
            elif key.startswith("obs_rms"):
                raise UsageError(
                    f"The model was trained with NormalizeObservation on observations of shape {saved['mean'].shape}, "
                    "but this environment has no such wrapper. Add it to gym.wrappers or to the factory."
                )

    def freeze(self) -> None:
        for _, moments in self.entries.values():
            moments.update = _skip_update

    def unfreeze(self) -> None:
        for _, moments in self.entries.values():
            vars(moments).pop("update", None)

    def describe_normalization(self) -> dict[str, Any] | None:
        """Return how observations are normalized, given the statistics `obs_rms.0`, or None if they are not.

        The result holds `epsilon` and the clipping bounds `low` and `high`, or else `unsupported_wrapper`: the name of
        a wrapper that changes the normalized observations in another way.
        """
        if "obs_rms.0" not in self.entries:
            return None
        wrapper, _ = self.entries["obs_rms.0"]
        if not has_base_class(type(wrapper), "NormalizeObservation"):
            return {"unsupported_wrapper": type(wrapper).__name__}
        low, high, space = -_PROBE_MAGNITUDE, _PROBE_MAGNITUDE, wrapper.observation_space
        for layer in reversed(self.layers[: self.layers.index(wrapper)]):
            if has_base_class(type(layer), "VectorObservationWrapper"):
                return {"unsupported_wrapper": type(layer).__name__}
            if hasattr(layer, "num_envs"):
                continue
            if has_base_class(type(layer), "ObservationWrapper"):
                if not (bounds := _probe_clipping(layer, space.shape)):
                    return {"unsupported_wrapper": type(layer).__name__}
                low, high = max(low, bounds[0]), min(high, bounds[1])
            elif layer.observation_space.shape != space.shape and not has_base_class(
                type(layer), "FrameStackObservation"
            ):
                return {"unsupported_wrapper": type(layer).__name__}
            space = layer.observation_space
        return {"epsilon": float(wrapper.epsilon), "low": low, "high": high}


def _probe_clipping(layer: Any, shape: tuple[int, ...]) -> tuple[float, float] | None:
    """Return the bounds of a stateless `layer` that only clips or reshapes its input of `shape`, and otherwise None."""
    if has_base_class(type(layer), "TransformObservation"):
        with suppress(Exception), np.errstate(all="ignore"):  # a user's function may reject the inputs in any way
            ramp = np.linspace(0.5, 1, int(np.prod(shape)), dtype=np.float32).reshape(shape)
            inputs = [scale * ramp for scale in (-_PROBE_MAGNITUDE, _PROBE_MAGNITUDE, -3, 0.1, 3)]
            outputs = np.array([np.ravel(layer.observation(values.copy())) for values in inputs], np.float32)
            low, high = float(outputs.min()), float(outputs.max())
            if np.allclose(outputs, np.clip(inputs, low, high).reshape(outputs.shape)):
                return low, high
    return None


def pool_statistics(states: Sequence[dict[str, dict[str, Any]]]) -> dict[str, dict[str, Any]]:
    """Return the moments of all copies' samples together. `count` is the mean count of a copy."""
    pooled = {}
    for key in states[0]:
        means, variances, counts = ([state[key][name] for state in states] for name in ("mean", "var", "count"))
        weights = np.maximum(counts, 1e-12)
        mean = np.average(means, 0, weights)
        variance = np.average(variances + np.square(means - mean), 0, weights)
        dtype = np.result_type(means[0], np.float32)
        pooled[key] = {"mean": np.array(mean, dtype), "var": np.array(variance, dtype), "count": float(np.mean(counts))}
    return pooled


def get_normalization_arrays(interface: dict[str, Any], shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Return `mean`, `std`, `low` and `high`: the model's input is `clip((observation - mean) / std, low, high)`.

    `shape` is that of the observation space, and of `mean` and `std`.
    """
    normalization, moments = interface["normalization"], interface["wrapper_statistics"]["obs_rms.0"]
    # np.resize repeats the values for a stack of frames.
    mean, variance = (np.resize(np.asarray(moments[name]), shape) for name in ("mean", "var"))
    return mean, np.sqrt(variance + normalization["epsilon"]), normalization["low"], normalization["high"]
