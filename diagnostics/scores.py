"""The history of a behavior's returns, and the findings that it shows."""

from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

import numpy as np

from unigym.core.text import format_number
from unigym.diagnostics.context import BehaviorContext, Verdicts

_MIN_GROUP_SIZE, _MAX_GROUP_COUNT = 20, 64
# In standard errors. The peak is the best of many groups, so it needs the largest margin.
_PLATEAU_MARGIN, _IMPROVEMENT_MARGIN, _PEAK_MARGIN = 2, 3, 5
_COLLAPSE_FRACTION = 0.75  # of the gain from the initial return to the peak
_MIN_PLATEAU_GROUP_COUNT, _MIN_PLATEAU_STEP_COUNT, _MIN_PLATEAU_UPDATE_COUNT = 5, 20_000, 2000
_MIN_PLATEAU_REWARD_COUNT = 1000  # with fewer, the test could miss that a rare reward has become more frequent
_MIN_BUDGET_FRACTION = 0.25
_MIN_KL = 1e-4  # a hundredth of a usual iteration's
# A greedy policy often lags behind early in a run, so a gap is then reported only if the run ends with it.
_EVALUATION_COUNT, _MIN_GAP_STEP_COUNT, _MIN_FINAL_GAP_STEP_COUNT = 3, 100_000, 10_000


class Progress(NamedTuple):
    """How far a behavior's training is. `budget_fraction` is 1 once it has ended, and rewards of 0 are not counted."""

    step_count: int = 0
    update_count: int = 0
    budget_fraction: float = 0
    reward_count: int = 0


class _Group(NamedTuple):
    """Consecutive episodes, of which the last ended before `step`."""

    step: float
    size: float
    mean: float
    variance: float

    def exceeds(self, other: "_Group", margin: float) -> bool:
        """Return whether the mean is higher by `margin` standard errors of the difference (Welch's test)."""
        return self.mean - other.mean > margin * sqrt(self.variance / self.size + other.variance / other.size)


def _pool_groups(groups: list[_Group]) -> _Group:
    size = sum(group.size for group in groups)
    mean = groups[0].mean + sum(group.size * (group.mean - groups[0].mean) for group in groups) / size
    variance = sum(group.size * (group.variance + (group.mean - mean) ** 2) for group in groups) / size
    return _Group(groups[-1].step, size, mean, variance)


@dataclass
class ScoreHistory:
    """Training returns in a bounded number of groups, and the latest evaluations.

    Attributes:
        group_values: The fields of each `_Group`. The last may be too small to use yet.
        evaluations: The step and the score of each.
    """

    group_values: list[list[float]] = field(default_factory=list)
    evaluations: list[list[float]] = field(default_factory=list)

    def add_returns(self, step: int, returns: np.ndarray) -> None:
        if not len(returns):
            return
        values, group = self.group_values, _Group(step, len(returns), float(returns.mean()), float(returns.var()))
        if values and (last := _Group(*values[-1])).size < _MIN_GROUP_SIZE:
            values[-1] = list(_pool_groups([last, group]))
        else:
            values.append(list(group))
        if len(values) > _MAX_GROUP_COUNT:  # merge the two neighbors with the shortest span, but keep the first group
            index = min(range(1, len(values) - 2), key=lambda index: values[index + 1][0] - values[index - 1][0])
            values[index : index + 2] = [list(_pool_groups([_Group(*each) for each in values[index : index + 2]]))]

    def add_evaluation(self, step: int, score: float) -> None:
        self.evaluations = [*self.evaluations, [step, float(score)]][-_EVALUATION_COUNT:]

    def is_improved(self, margin: float = _IMPROVEMENT_MARGIN) -> bool | None:
        """Return whether the recent returns exceed the initial ones by `margin` standard errors, or None if unknown."""
        if len(groups := self._get_groups()) < 2:
            return None
        early = [groups[0], _pool_groups(groups[: max(len(groups) // 4, 1)])]
        late = [groups[-1], _pool_groups(groups[len(groups) // 2 :])]
        return any(recent.exceeds(initial, margin) for recent in late for initial in early)

    def diagnose(self, context: BehaviorContext, progress: Progress, max_kl: float | None) -> Verdicts:
        groups = self._get_groups()
        if len(groups) < 2 or context.settings.self_play:  # against improving opponents, returns are not comparable
            return {}
        verdicts: Verdicts = {} if context.has_other_behaviors else {"score_collapse": _find_collapse(groups)}
        if progress.budget_fraction >= _MIN_BUDGET_FRACTION:
            verdicts["greedy_score_gap"] = self._find_greedy_gap(groups, progress)
            if not context.has_other_behaviors and not verdicts["score_collapse"]:
                verdicts["score_plateau"] = self._find_plateau(context, groups, progress, max_kl)
        return verdicts

    def _get_groups(self) -> list[_Group]:
        return [group for group in map(_Group._make, self.group_values) if group.size >= _MIN_GROUP_SIZE]

    def _find_plateau(
        self, context: BehaviorContext, groups: list[_Group], progress: Progress, max_kl: float | None
    ) -> str | None:
        """Every solved task has a plateau, so this reports only one at the initial return, or far below the target."""
        is_frozen = max_kl is not None and max_kl < _MIN_KL
        is_early = progress.step_count < _MIN_PLATEAU_STEP_COUNT or progress.update_count < _MIN_PLATEAU_UPDATE_COUNT
        is_early |= progress.reward_count < _MIN_PLATEAU_REWARD_COUNT
        if len(groups) < _MIN_PLATEAU_GROUP_COUNT or (is_early and not is_frozen):
            return None
        half = [group for group in groups if group.step > groups[-1].step / 2]
        initial, recent, target = groups[0], _pool_groups(half), context.target_reward
        advice = "Try another learning_rate, more exploration, a denser reward, or memory=true if the state is hidden."
        if is_frozen:
            advice = f"An update barely changes the policy (KL divergence at most {max_kl:.1g}). Raise learning_rate."
        is_flat = is_frozen or (not self.is_improved(_PLATEAU_MARGIN) and _pool_groups(groups).variance)
        if is_flat and not context.is_pretrained:
            return (
                f"The mean training return has not improved in {progress.update_count:,} updates: it was "
                f"{format_number(initial.mean)} at first, and {format_number(recent.mean)} in the last "
                f"{recent.size:,.0f} episodes. {advice}"
            )
        if target is None or len(half) < 2 * _MIN_PLATEAU_GROUP_COUNT:
            return None
        best = max([recent.mean, *(score for _, score in self.evaluations)])
        is_rising = _pool_groups(half[len(half) // 2 :]).exceeds(_pool_groups(half[: len(half) // 2]), _PLATEAU_MARGIN)
        if is_rising or best >= (initial.mean + target) / 2 or not recent.variance:
            return None
        return (
            f"The mean training return has stayed at {format_number(recent.mean)} since step {half[0].step:,.0f}, less "
            f"than halfway from {format_number(initial.mean)} to the target of {format_number(target)}. {advice}"
        )

    def _find_greedy_gap(self, groups: list[_Group], progress: Progress) -> str | None:
        min_step_count = _MIN_GAP_STEP_COUNT if progress.budget_fraction < 1 else _MIN_FINAL_GAP_STEP_COUNT
        evaluations = [(step, score) for step, score in self.evaluations if step > groups[-1].step / 3]
        if len(evaluations) < 2 or progress.step_count < min_step_count:
            return None
        steps, scores = zip(*evaluations)
        sampled = _pool_groups([group for group in groups if group.step >= steps[0]] or groups[-1:])
        gain, deviation = sampled.mean - groups[0].mean, sqrt(sampled.variance)
        numbers = (
            f"The greedy policy scored {', '.join(map(format_number, scores))} in the last evaluations, while the "
            f"sampled actions of training scored {format_number(sampled.mean)}."
        )
        if sampled.mean - max(scores) > max(2 * deviation, abs(gain) / 2, 1e-6):
            return (
                f"{numbers} The policy relies on its randomness, as it must if different states look the same, and "
                "inference is greedy. Add observations or memory=true, or sample in inference with --stochastic."
            )
        excess = min(scores) - sampled.mean
        if progress.step_count >= _MIN_PLATEAU_STEP_COUNT and excess > max(5 * deviation, 10 * gain, 1e-6):
            return (
                f"{numbers} Exploration is too strong for training to see what the policy can do. Lower "
                "entropy_weight, epsilon or action_noise, whichever the algorithm has."
            )
        return None


def _find_collapse(groups: list[_Group]) -> str | None:
    """The last fifth of the run, and at least three groups, must all have lost most of what was gained."""
    recent_count = max(sum(group.step > 0.8 * groups[-1].step for group in groups), 3)
    if len(groups) < recent_count + 2:
        return None
    initial, recent = groups[0], _pool_groups(groups[-recent_count:])
    peak = max(groups[:-recent_count], key=lambda group: group.mean)
    limit = peak.mean - _COLLAPSE_FRACTION * (peak.mean - initial.mean)
    is_significant = peak.exceeds(initial, _PEAK_MARGIN) and peak.exceeds(recent, _PEAK_MARGIN)
    if not is_significant or any(group.mean > limit for group in groups[-recent_count:]):
        return None
    return (
        f"The mean training return collapsed from {format_number(peak.mean)} at step {peak.step:,.0f} to "
        f"{format_number(recent.mean)}; it started at {format_number(initial.mean)}. best.pt keeps the best model. "
        "Lower learning_rate or set learning_rate_schedule=linear, and check whether the environment changed."
    )
