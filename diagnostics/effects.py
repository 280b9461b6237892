"""Findings about what the actions do: nothing, nothing yet, or nothing that a one-step episode can use.

The policy's noise makes the initial sample a randomized experiment. Both the action and its outcome are regressed on
the observation, and an action has an effect if their residuals depend on each other.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from unigym.diagnostics.context import BehaviorContext, Verdicts, format_list, get_action_names
from unigym.diagnostics.regression import (
    LinearRegression,
    PiecewiseRegression,
    compute_dependence_scores,
    standardize_columns,
)
from unigym.diagnostics.transitions import Transitions, is_elementwise

MIN_DECISION_COUNT = 2000  # at which an effect that explains 3% of an outcome's variance is found
_MAX_STATE_SIZE, _MAX_OUTCOME_SIZE, _RANDOM_FEATURE_COUNT = 48, 96, 32
_MAX_ACTIONS_PER_BRANCH = 16
_MAX_LAG, _MAX_VELOCITY_SIZE = 4, 8
_MAX_SIMPLE_STATE_SIZE = 32
_MAX_RECURRING_FRACTION = 0.1  # distinct observations per decision, below which they count as recurring
# The regressions leave some confounding, so a score must exceed the significance threshold by a margin.
_MIN_SCORE, _CLEAR_SCORE = 1.2, 2
_MIN_ACTION_NOISE = 0.1  # the fraction of an action's variance that the observation must leave unexplained


@dataclass
class _Experiment:
    """Each test returns one score per action, which is significant above 1."""

    sample: Transitions

    def __post_init__(self) -> None:
        sample = self.sample
        features, next_features = np.hstack(sample.features), np.hstack(sample.next_features)
        self.state = state = standardize_columns(features, max_count=_MAX_STATE_SIZE)
        self.next_state = standardize_columns(next_features, max_count=_MAX_STATE_SIZE)
        self.changes = standardize_columns(next_features - features, max_count=_MAX_OUTCOME_SIZE)
        # Random Fourier features, for a nonlinear policy or reward. The generator is not one of the run's.
        rng = np.random.default_rng(0)
        weights = rng.normal(0, 1 / max(state.shape[1], 1) ** 0.5, (state.shape[1], _RANDOM_FEATURE_COUNT))
        waves = np.cos(state @ weights + rng.uniform(0, 2 * np.pi, _RANDOM_FEATURE_COUNT))
        # The previous change stands in for velocities that are not observed.
        previous_changes = standardize_columns(sample.shift_values(self.changes, -1), max_count=_MAX_VELOCITY_SIZE)
        self.inputs = standardize_columns(state, waves, previous_changes)
        self.regression = PiecewiseRegression(self.inputs, sample.times)
        columns = [standardize_columns(values, abs(values)) for values in sample.continuous.T]
        for values in sample.discrete.T:
            frequent = np.argsort(-np.bincount(values))[:_MAX_ACTIONS_PER_BRANCH]
            columns.append(standardize_columns(values[:, None] == frequent))
        self.actions = [self.regression.compute_residuals(each) for each in columns]

    @cached_property
    def rewards(self) -> np.ndarray:
        """The residuals of the reward and the termination now and soon, and of the rest of the episode's return."""
        sample = self.sample
        now = np.column_stack([sample.reward, abs(sample.reward), sample.terminal])
        later = [sample.shift_values(now, lag) for lag in range(1, _MAX_LAG + 1)]
        sums = np.cumsum(sample.reward)
        last_indices = np.searchsorted(sample.episode_ids, sample.episode_ids, "right") - 1
        return self.regression.compute_residuals(standardize_columns(now, *later, sums[last_indices] - sums))

    def test_observation(self, lag: int) -> np.ndarray:
        """Test for an effect on the change of the observation, `lag` decisions later."""
        changes = self.sample.shift_values(self.changes, lag)
        outcomes = standardize_columns(changes, abs(changes), self.sample.shift_values(self.sample.is_changed, lag))
        return self.test_outcomes(self.regression.compute_residuals(outcomes))

    def test_outcomes(self, residuals: np.ndarray) -> np.ndarray:
        return np.array([compute_dependence_scores(each, residuals).max(initial=0) for each in self.actions])

    def test_interactions(self, residuals: np.ndarray, is_tested: np.ndarray) -> np.ndarray:
        """Test for an effect whose sign depends on the observation, or on the episode's first, previous or next one."""
        sample, scores = self.sample, np.zeros(len(self.actions))
        first_state = self.state[np.arange(len(sample)) - sample.ages]
        moderators = np.hstack([self.inputs, first_state, sample.shift_values(self.state, -1), self.next_state])
        for index in np.flatnonzero(is_tested):
            action = self.actions[index]
            products = (action[:, :, None] * residuals[:, None]).reshape(len(sample), -1)
            scores[index] = compute_dependence_scores(products, moderators).max(initial=0)
        return scores

    def test_observation_interactions(self, is_tested: np.ndarray) -> np.ndarray:
        changes = standardize_columns(self.changes, max_count=_MAX_STATE_SIZE)
        return self.test_interactions(self.regression.compute_residuals(changes), is_tested)

    def is_reward_predictable(self) -> bool:
        """Return whether a test could see the reward's dependence on the action, or the reward needs no action."""
        if self.state.shape[1] <= _MAX_SIMPLE_STATE_SIZE:
            return True
        rewards = set(zip(self.sample.next_checksums.sum(1).tolist(), self.sample.reward.tolist()))
        if len(rewards) == len(dict(rewards)) < len(self.sample) * _MAX_RECURRING_FRACTION:
            return True  # the next observation determines it
        regression = LinearRegression(standardize_columns(self.inputs, self.next_state, self.sample.terminal))
        return regression.compute_explained_fraction(self.sample.reward) > 0.5


def diagnose_effects(context: BehaviorContext, sample: Transitions) -> Verdicts:
    verdicts: Verdicts = {}
    # Most environments show every action's effect in a part of the sample, which is cheaper.
    scores = _Experiment(sample.select_earliest(1 / 4)).test_observation(0)
    if scores.min() <= _MIN_SCORE:
        experiment = _Experiment(sample)
        scores = experiment.test_observation(0)
        verdicts = _diagnose_weak_effects(context, experiment, scores > _MIN_SCORE)
    # A contextual bandit has one-step episodes by design: its action determines the reward, and changes no state.
    is_bandit = np.ptp(sample.reward) and scores.max() < _CLEAR_SCORE and not verdicts.get("ineffective_action")
    if sample.ended.mean() > 0.99 and not is_bandit:
        advice = context.select_advice(
            unity="Check when EndEpisode is called, that OnEpisodeBegin resets what triggers it, and that Max Step is "
            "larger than the Decision Period.",
            python="Check `terminated` and `truncated` in step(), and that reset() clears what sets them.",
        )
        verdicts["one_step_episodes"] = (
            f"{sample.ended.sum():,} of {len(sample):,} sampled decisions ended their episode, so the agent never sees "
            f"what its actions lead to. {advice}"
        )
    return verdicts


def is_time_observed(sample: Transitions) -> bool:
    """Return whether an element of the observation, or a linear function of it, counts the episode's decisions."""
    stride = 5
    state, ages = standardize_columns(*(each[::stride] for each in sample.features)), sample.ages[::stride]
    most_correlated = np.argsort(-abs(state.T @ ages))[:_MAX_STATE_SIZE]
    return LinearRegression(state[:, most_correlated]).compute_explained_fraction(ages) > 0.99


def _diagnose_weak_effects(context: BehaviorContext, experiment: _Experiment, is_immediate: np.ndarray) -> Verdicts:
    """`is_immediate` marks the actions that are already known to affect the next observation."""
    sample, sensors = experiment.sample, context.spec.sensors
    # One action may be a message to another agent, or change only a few pixels, but not all of them.
    is_each_tested = not context.is_multi_agent and all(map(is_elementwise, sensors))
    is_speaker = context.has_other_behaviors and not sample.is_changed.any()
    # Sums over an image's regions may hide the agent, unless the scene is so simple that its images recur.
    has_vector = any(
        is_elementwise(sensor) and np.any(values != values[0]) for sensor, values in zip(sensors, sample.features)
    )
    is_hidden = not has_vector and len(np.unique(sample.checksums.sum(1))) > len(sample) * _MAX_RECURRING_FRACTION
    if is_speaker or is_hidden or is_immediate.all() or (is_immediate.any() and not is_each_tested):
        return {}
    if (is_immediate := is_immediate | (experiment.test_observation_interactions(~is_immediate) > _MIN_SCORE)).all():
        return {}
    later_scores = np.array([experiment.test_observation(lag) for lag in range(1, _MAX_LAG + 1)])
    if is_each_tested and not is_immediate.any() and later_scores.max() > _CLEAR_SCORE:
        lag = int(np.argmax(later_scores.max(1) > later_scores.max() / 2)) + 1
        has_history = context.settings.memory or any(sensor.frames > 1 for sensor in sensors)
        return {} if has_history else {"stale_observation": _describe_delay(context, sample, lag)}
    is_effective = is_immediate | (later_scores.max(0) > _MIN_SCORE)
    is_effective |= experiment.test_outcomes(experiment.rewards) > _MIN_SCORE
    is_effective |= experiment.test_interactions(experiment.rewards, ~is_effective) > _MIN_SCORE
    if (is_effective.any() and not is_each_tested) or not experiment.is_reward_predictable():
        return {}
    is_random = np.array([each.size and each.var(0).max() >= _MIN_ACTION_NOISE for each in experiment.actions], bool)
    names = list(compress(get_action_names(context.spec), is_random & ~is_effective))
    return {"ineffective_action": _describe_ineffective_actions(context, sample, names)} if names else {}


def _describe_ineffective_actions(context: BehaviorContext, sample: Transitions, names: list[str]) -> str:
    advice = context.select_advice(
        unity="Check that OnActionReceived applies each entry of ContinuousActions and DiscreteActions, that the "
        "Actions in Behavior Parameters have the right sizes, and that the Rigidbody is not kinematic or frozen.",
        python="Check that step() applies it, and that the observation shows the result.",
    )
    return (
        f"No effect of {format_list(names)} was found on the observation, the reward or the end of the episode, in "
        f"{len(sample):,} sampled decisions and the {_MAX_LAG} after each. {advice}"
    )


def _describe_delay(context: BehaviorContext, sample: Transitions, lag: int) -> str:
    advice = context.select_advice(
        unity="Observe current values and not cached ones, add velocities, or raise Stacked Vectors.",
        python="Build the observation after applying the action, add velocities, or stack observations with `frames`.",
    )
    return (
        f"In {len(sample):,} sampled decisions, an action had no effect on the next observation, and showed only "
        f"{lag + 1} decisions later. {advice}"
    )
