"""Findings about rewards that favor the wrong episode length.

An episode's end is compared with continuing, whose value is the mean reward per decision times the discount horizon.
Neither finding follows from that alone: a cost per step is correct if the end is the goal, and a reward per step if the
end is a failure. So each also needs evidence of which kind of end it is.
"""

import numpy as np

from unigym.core.text import format_number
from unigym.diagnostics.context import BehaviorContext, Verdicts
from unigym.diagnostics.transitions import Transitions

_MIN_EPISODE_COUNT = 10
_MIN_SIGN_FRACTION = 0.9
_MARGIN = 2  # the factor by which the values of ending and continuing must differ


def diagnose_incentives(context: BehaviorContext, sample: Transitions) -> Verdicts:
    lengths = sample.ages[sample.terminal]
    if len(lengths) < _MIN_EPISODE_COUNT or not np.ptp(lengths):  # the policy cannot choose when to end
        return {}
    return {
        "reward_favors_termination": _find_early_end_incentive(context, sample),
        "reward_favors_stalling": _find_stalling_incentive(context, sample),
    }


def _find_early_end_incentive(context: BehaviorContext, sample: Transitions) -> str | None:
    step_rewards = sample.reward[~sample.ended]
    is_failure, is_success = sample.terminal & (sample.reward <= 0), sample.terminal & (sample.reward > 0)
    failure_count = int(is_failure.sum())
    if np.mean(step_rewards < 0) < _MIN_SIGN_FRACTION or failure_count < max(
        _MIN_EPISODE_COUNT, sample.ended.sum() / 2
    ):
        return None
    step_reward, final_reward = float(step_rewards.mean()), float(sample.reward[is_failure].mean())
    if _MARGIN * final_reward <= step_reward * context.horizon:
        return None
    if is_success.any():
        returns = np.bincount(sample.episode_ids, sample.reward)[sample.episode_ids]
        is_unintended = returns[is_success].max() < returns[is_failure].max()
    else:
        # A failure has a penalty, or else occurs in nearly every random episode and in many different states.
        final_state_count = len(np.unique(sample.next_checksums[is_failure].sum(1)))
        is_typical = failure_count >= 0.95 * sample.ended.sum() and final_state_count > failure_count / 2
        is_unintended = final_reward < _MARGIN * step_reward or is_typical
    if not is_unintended:
        return None
    where = context.select_advice(unity=" with AddReward before EndEpisode", python="")
    return (
        f"Ending the episode early is the best policy: each decision is rewarded {format_number(step_reward)}, and "
        f"{failure_count:,} sampled episodes ended with a final reward of {format_number(final_reward)}, where "
        f"going on is worth {format_number(step_reward * context.horizon)}. Unless that end is the goal, penalize it "
        f"by more than that{where}, or lower the cost per decision."
    )


def _find_stalling_incentive(context: BehaviorContext, sample: Transitions) -> str | None:
    step_rewards = sample.reward[~sample.ended]
    if np.mean(step_rewards > 0) < _MIN_SIGN_FRACTION:
        return None
    step_reward = float(step_rewards.mean())
    # A success has a bonus: a final reward beyond the range of the others.
    bonuses = sample.reward[sample.terminal & (sample.reward > step_rewards.max() + step_rewards.std())]
    if len(bonuses) < _MIN_EPISODE_COUNT or _MARGIN * bonuses.mean() > step_reward * context.horizon:
        return None
    return (
        f"Never finishing is the best policy: {len(bonuses):,} sampled episodes ended with a bonus of "
        f"{format_number(bonuses.mean())}, but each decision is rewarded {format_number(step_reward)}, so going on is "
        f"worth {format_number(step_reward * context.horizon)}. Reward progress instead of time, or raise the bonus "
        "above that value."
    )
