"""Findings about the observations in the initial sample: constant, duplicated, stale or saturated."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from unigym.core.text import format_number
from unigym.diagnostics.context import BehaviorContext, Verdicts
from unigym.diagnostics.transitions import Transitions, is_elementwise

# Larger sensors are often dumps of a simulator's state, in which padding, repetition and clipping are normal.
_MAX_SIZE_WITHOUT_CONSTANTS, _MAX_SIZE_WITHOUT_REDUNDANCY = 8, 64
_MIN_DISTINCT_COUNT = 20  # an element with fewer values is a flag or a category
_MIN_SATURATED_FRACTION, _MIN_FRACTION_PER_LIMIT, _LIMIT_TOLERANCE = 0.75, 0.1, 1e-3
_MIN_REPEAT_FRACTION, _MIN_NOVEL_FRACTION = 1 / 3, 0.95
_MIN_EPISODE_LENGTH = 8  # a shorter episode may be one question that is answered in several decisions
_MIN_CHANGES_PER_EPISODE = 3  # a cue appears and disappears
_MIN_EVENT_COUNT = 30


def diagnose_observations(context: BehaviorContext, sample: Transitions) -> Verdicts:
    return {
        "constant_observation": _find_constant_sensor(context, sample) or _find_constant_elements(context, sample),
        "duplicate_observation": _find_duplicate_sensors(context, sample) or _find_duplicate_elements(context, sample),
        "stale_observation": _find_periodic_updates(context, sample) or _find_repeated_values(context, sample),
        "saturated_observation": _find_saturated_elements(context, sample),
    }


def _iterate_small_sensors(
    context: BehaviorContext, sample: Transitions, max_size: int
) -> Iterator[tuple[int, np.ndarray]]:
    for index, (sensor, values) in enumerate(zip(context.spec.sensors, sample.features)):
        if is_elementwise(sensor) and 0 < values.shape[1] <= max_size * sensor.frames:
            yield index, values[:, -(values.shape[1] // sensor.frames) :]  # the newest frame


def _is_real_valued(values: np.ndarray) -> bool:
    return len(np.unique(values)) >= _MIN_DISTINCT_COUNT


def _get_observation_advice(context: BehaviorContext) -> str:
    return context.select_advice(
        unity="Check that CollectObservations adds current values, as many as Vector Observation > Space "
        "Size, and that each sensor component points at the right object.",
        python="Check that reset() and step() build the observation from the current state.",
    )


def _find_constant_sensor(context: BehaviorContext, sample: Transitions) -> str | None:
    is_constant = np.all(sample.checksums == sample.checksums[0], 0)
    for index, sensor in enumerate(context.spec.sensors):
        # A goal may be fixed, and a single number may be a placeholder beside the real sensors.
        is_optional = sensor.goal or sensor.name.endswith("desired_goal") or sensor.shape == (sensor.frames,)
        if is_constant[index] and all(sensor.shape) and (is_constant.all() or not is_optional):
            return (
                f"The {context.describe_sensor(index)} had the same value in all {len(sample):,} sampled decisions, so "
                f"it tells the agent nothing. {_get_observation_advice(context)}"
            )
    return None


def _find_constant_elements(context: BehaviorContext, sample: Transitions) -> str | None:
    for index, values in _iterate_small_sensors(context, sample, _MAX_SIZE_WITHOUT_CONSTANTS):
        indices = np.flatnonzero(np.all(values == values[0], 0))
        # In a one-hot vector, a constant element is only a state that was not visited.
        if len(indices) and any(map(_is_real_valued, values.T)):
            return (
                f"The {context.describe_sensor(index, indices.tolist())} had the same value "
                f"({format_number(values[0, indices[0]])}) in all {len(sample):,} sampled decisions, while its other "
                f"elements changed. {_get_observation_advice(context)}"
            )
    return None


def _find_duplicate_sensors(context: BehaviorContext, sample: Transitions) -> str | None:
    sensors, checksums = context.spec.sensors, sample.checksums.T
    # A goal-conditioned environment repeats a part of its observation as `achieved_goal`.
    indices = [index for index, sensor in enumerate(sensors) if not sensor.name.endswith("achieved_goal")]
    for first, second in combinations(indices, 2):
        if np.array_equal(checksums[first], checksums[second]) and _is_real_valued(checksums[first]):
            return (
                f"The {context.describe_sensor(first)} and the {context.describe_sensor(second)} were equal in all "
                f"{len(sample):,} sampled decisions. Check that one of them was not meant to observe something else."
            )
    return None


def _find_duplicate_elements(context: BehaviorContext, sample: Transitions) -> str | None:
    for index, values in _iterate_small_sensors(context, sample, _MAX_SIZE_WITHOUT_REDUNDANCY):
        groups = defaultdict(list)
        for element_index, column in enumerate(values.T):
            groups[column.tobytes()].append(element_index)
        for indices in groups.values():
            if len(indices) > 1 and _is_real_valued(values[:, indices[0]]):
                where = context.select_advice(unity="AddObservation call", python="entry of the observation")
                return (
                    f"The {context.describe_sensor(index, indices)} held the same number in all {len(sample):,} "
                    f"sampled decisions. Look for a repeated {where} that was meant to be another quantity."
                )
    return None


def _find_periodic_updates(context: BehaviorContext, sample: Transitions) -> str | None:
    """A state that changes when it happens to, or in bursts, often changes twice in a row. One on a timer does not."""
    sources = {"observation": sample.is_changed}
    for index, sensor in enumerate(context.spec.sensors):
        if sensor.kind == "image":
            sources[context.describe_sensor(index)] = sample.checksums[:, index] != sample.next_checksums[:, index]
    has_successor = sample.shift_values(~sample.ended, 1)
    for source, is_changed in sources.items():
        first, second = is_changed[has_successor], sample.shift_values(is_changed, 1)[has_successor]
        expected_count = first.sum() * second.sum() / max(len(first), 1)  # if changes were independent
        is_recurring = second.sum() >= _MIN_CHANGES_PER_EPISODE * (sample.episode_ids[-1] + 1)
        if is_recurring and expected_count >= _MIN_EVENT_COUNT and not np.any(first & second):
            advice = context.select_advice(
                unity="Update it in FixedUpdate, not in Update or a coroutine, or raise the Decision Period to match.",
                python="Update it in every step(), or repeat each action until the next update.",
            )
            return (
                f"The {source} changed after only {is_changed.mean():.0%} of {len(sample):,} sampled decisions, and "
                f"never twice in a row, so the agent acts on an old state. {advice}"
            )
    return None


def _find_repeated_values(context: BehaviorContext, sample: Transitions) -> str | None:
    """Real-valued observations do not repeat by chance. An action may stop the agent, but not every action."""
    is_changed, checksums = sample.is_changed, sample.checksums.sum(1)
    new_values = checksums[(sample.ages == 0) | np.roll(is_changed, 1)]
    if (
        any(sensor.kind == "image" for sensor in context.spec.sensors)  # a game may pause
        or len(sample) < _MIN_EPISODE_LENGTH * sample.ended.sum()
        or len(np.unique(new_values)) < max(_MIN_NOVEL_FRACTION * len(new_values), 10)
    ):
        return None
    repeat_fractions = [1 - is_changed.mean()]
    for actions in sample.discrete.T:
        counts = np.bincount(actions)
        is_frequent = counts >= _MIN_EVENT_COUNT
        repeat_fractions += list(np.bincount(actions, ~is_changed)[is_frequent] / counts[is_frequent])
    if min(repeat_fractions) < _MIN_REPEAT_FRACTION:
        return None
    return (
        f"The observation was exactly the previous one after {repeat_fractions[0]:.0%} of {len(sample):,} sampled "
        f"decisions, whatever the action, so the agent acts on an old state. {_get_observation_advice(context)}"
    )


def _find_saturated_elements(context: BehaviorContext, sample: Transitions) -> str | None:
    """Both limits must be frequent: a ray that hits nothing, or a force without contact, rests at one."""
    for index, values in _iterate_small_sensors(context, sample, _MAX_SIZE_WITHOUT_REDUNDANCY):
        low, high = values.min(0), values.max(0)
        tolerance = _LIMIT_TOLERANCE * (high.astype(np.float64) - low)
        at_low, at_high = np.mean(values <= low + tolerance, 0), np.mean(values >= high - tolerance, 0)
        is_saturated = at_low + at_high >= _MIN_SATURATED_FRACTION
        is_saturated &= np.minimum(at_low, at_high) >= _MIN_FRACTION_PER_LIMIT
        if indices := [int(each) for each in np.flatnonzero(is_saturated) if _is_real_valued(values[:, each])]:
            first = indices[0]
            return (
                f"The {context.describe_sensor(index, indices)} was at its limits ({format_number(low[first])} and "
                f"{format_number(high[first])}) in {at_low[first] + at_high[first]:.0%} of {len(sample):,} sampled "
                "decisions, so its size is lost. Divide it by its expected maximum before clamping it."
            )
    return None
