"""Action histograms and observation ranges, estimated from snapshots, and the findings that they show."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unigym.core.text import format_number
from unigym.core.types import Spec
from unigym.diagnostics.context import BehaviorContext, Verdicts, format_list, get_action_names
from unigym.diagnostics.recorder import Snapshot
from unigym.diagnostics.transitions import is_elementwise

_BIN_COUNT = 10  # of a continuous action's histogram
_WINDOW_ROW_COUNT = 500  # the rows in the initial histogram, and the time constant of the recent one
_SATURATION_LEVEL = 0.99
_MAX_SUMMARY_COUNT = 64  # of actions, and of each sensor's elements
# Physical quantities in sensible units stay below the limit. A large sensor may hold contact forces, which are larger.
_MAX_MAGNITUDE, _LARGE_SENSOR_SIZE, _LARGE_SENSOR_FACTOR = 1000, 64, 100
_UNNORMALIZED_FACTOR = 0.1
_MIN_MAGNITUDE = 1e-4


def _get_bin_counts(spec: Spec) -> list[int]:
    return [_BIN_COUNT] * spec.continuous + list(spec.branches)


@dataclass
class Distributions:
    """The fields are lists, so that a checkpoint can store them.

    Attributes:
        initial_counts, recent_counts: The histograms of all actions, concatenated.
        lows, highs: For each sensor, the range of each element, or of all its elements together.
        empty_mask_counts: For each branch, the rows in which no action was allowed.
    """

    row_count: int = 0
    initial_counts: list[float] = field(default_factory=list)
    recent_counts: list[float] = field(default_factory=list)
    lows: list[list[float]] = field(default_factory=list)
    highs: list[list[float]] = field(default_factory=list)
    empty_mask_counts: list[int] = field(default_factory=list)

    def add_snapshots(self, spec: Spec, snapshots: list[Snapshot]) -> dict[str, float]:
        """Return the metrics of these snapshots."""
        actions, masks, sensor_values = zip(*snapshots)
        continuous, discrete = map(np.concatenate, zip(*actions))
        counts = self._add_actions(spec, continuous, discrete)
        values = [np.concatenate(parts) for parts in zip(*sensor_values)]
        lows, highs = [each.min(0) for each in values], [each.max(0) for each in values]
        self.lows = [np.minimum(old, new).tolist() for old, new in zip(self.lows or lows, lows)]
        self.highs = [np.maximum(old, new).tolist() for old, new in zip(self.highs or highs, highs)]
        metrics = {"observation/min": np.concatenate(lows).min(), "observation/max": np.concatenate(highs).max()}
        if spec.continuous:
            metrics["policy/saturation"] = np.mean(abs(continuous) >= _SATURATION_LEVEL)
        if spec.branches:
            starts = np.cumsum([0, *spec.branches[:-1]])
            is_empty = ~np.logical_or.reduceat(np.concatenate(masks), starts, 1)
            self.empty_mask_counts = np.add(self.empty_mask_counts or 0, is_empty.sum(0)).tolist()
            mode_counts = np.maximum.reduceat(counts[_BIN_COUNT * spec.continuous :], starts)
            metrics["policy/mode_frequency"] = mode_counts.mean() / len(discrete)
        return {name: float(value) for name, value in metrics.items()}

    def summarize(self, spec: Spec) -> dict[str, Any]:
        """Return this behavior's entry of `distributions` in the summary."""
        if not self.row_count:
            return {"actions": [], "observations": []}
        edges = np.cumsum(_get_bin_counts(spec))[:-1]
        initial, recent = (np.split(np.array(counts), edges) for counts in (self.initial_counts, self.recent_counts))
        bounds = [list(pair) for pair in spec.bounds] or [[-1, 1]] * spec.continuous
        actions = [
            {
                "name": name,
                "bounds": bounds[index] if index < spec.continuous else None,
                "initial": np.round(initial[index] / initial[index].sum(), 4).tolist(),
                "recent": np.round(recent[index] / recent[index].sum(), 4).tolist(),
            }
            for index, name in enumerate(get_action_names(spec)[:_MAX_SUMMARY_COUNT])
        ]
        observations = [
            {"sensor": sensor.name, "index": index if is_elementwise(sensor) else None, "min": low, "max": high}
            for sensor, lows, highs in zip(spec.sensors, self.lows, self.highs)
            for index, low, high in zip(range(_MAX_SUMMARY_COUNT), lows, highs)
        ]
        return {"actions": actions, "observations": observations}

    def diagnose(self, context: BehaviorContext, *, is_sample_complete: bool) -> Verdicts:
        messages = {
            "empty_action_mask": self._find_empty_mask(context),
            "observation_scale": self._find_large_values(context)
            or (self._find_small_values(context) if is_sample_complete else None),
        }
        return {code: message for code, message in messages.items() if message}

    def _add_actions(self, spec: Spec, continuous: np.ndarray, discrete: np.ndarray) -> np.ndarray:
        bin_counts = _get_bin_counts(spec)
        bins = np.minimum((continuous + 1) * (_BIN_COUNT / 2), _BIN_COUNT - 1).astype(np.int64)
        indices = np.concatenate([bins, discrete], 1) + np.cumsum([0, *bin_counts[:-1]])
        counts = np.bincount(indices.ravel(), minlength=sum(bin_counts))
        if self.row_count < _WINDOW_ROW_COUNT:
            self.initial_counts = np.add(self.initial_counts or 0, counts).tolist()
        decay = np.exp(-len(indices) / _WINDOW_ROW_COUNT)
        self.recent_counts = np.add(np.multiply(self.recent_counts or 0, decay), counts).tolist()
        self.row_count += len(indices)
        return counts

    def _find_empty_mask(self, context: BehaviorContext) -> str | None:
        if not any(self.empty_mask_counts):
            return None
        names = get_action_names(context.spec)[context.spec.continuous :]
        affected = [name for name, count in zip(names, self.empty_mask_counts) if count]
        advice = context.select_advice(
            unity="In WriteDiscreteActionMask, leave one action of each branch enabled, such as a no-op.",
            python="A mask is 1 where an action is allowed: check that it is not inverted, and always allow a no-op.",
        )
        return (
            f"The action mask allowed nothing in {format_list(affected)} in {max(self.empty_mask_counts):,} of "
            f"{self.row_count:,} sampled decisions, so the agent took a forbidden action. {advice}"
        )

    def _find_large_values(self, context: BehaviorContext) -> str | None:
        is_normalized = context.settings.normalize
        for sensor_index, sensor in enumerate(context.spec.sensors[: len(self.lows)]):
            magnitudes = np.maximum(np.negative(self.lows[sensor_index]), self.highs[sensor_index])
            limit = _MAX_MAGNITUDE * (1 if is_normalized else _UNNORMALIZED_FACTOR)
            limit *= _LARGE_SENSOR_FACTOR if np.prod(sensor.shape) > _LARGE_SENSOR_SIZE else 1
            if len(indices := np.flatnonzero(magnitudes > limit)):
                source = context.describe_sensor(sensor_index, indices.tolist() if is_elementwise(sensor) else ())
                where = context.select_advice(unity="in CollectObservations", python="in the environment")
                effect = (
                    "Running statistics adapt to that slowly"
                    if is_normalized
                    else "With normalize=false, that saturates the network"
                )
                return (
                    f"Observations are far from unit scale: {source} reached a magnitude of "
                    f"{format_number(magnitudes.max())}. {effect}. Check the unit and any sentinel value, and divide "
                    f"by the expected maximum {where}."
                )
        return None

    def _find_small_values(self, context: BehaviorContext) -> str | None:
        for sensor_index, (lows, highs) in enumerate(zip(self.lows, self.highs)):
            if lows != highs and (magnitude := max(-min(lows), *highs)) < _MIN_MAGNITUDE:
                return (
                    f"Observations are far from unit scale: {context.describe_sensor(sensor_index)} never exceeded a "
                    f"magnitude of {magnitude:.3g}. Check its unit, and rescale it to about [-1, 1]."
                )
        return None
