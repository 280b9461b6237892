"""Statistics of all rewards, and the findings that they show."""

from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

import numpy as np

from unigym.core.text import format_number
from unigym.diagnostics.context import BehaviorContext, Verdicts
from unigym.diagnostics.episodes import EpisodeStatistics

_MIN_FINAL_COUNT = 1000
# Until a sparse reward is first found it cannot be told from none, so during a run a finding needs more evidence.
_SPARSE_DECISION_COUNT, _SPARSE_EPISODE_COUNT, _MAX_SPARSE_DECISION_COUNT = 20_000, 2000, 100_000
_STEP_COST_DECISION_COUNT = 500_000
_MIN_OUTLIER, _MIN_GAP_OCTAVES, _MAX_OUTLIER_FRACTION, _MIN_OTHER_COUNT = 1000, 7, 0.05, 100


@dataclass
class RewardStatistics:
    """Counts the rewards of a run.

    Attributes:
        octave_counts: The nonzero rewards, by the exponent of the least power of 2 above their magnitude.
    """

    count: int = 0
    min_reward: float = inf
    max_reward: float = -inf
    octave_counts: dict[int, int] = field(default_factory=dict)

    @property
    def is_constant(self) -> bool:
        return self.min_reward >= self.max_reward

    @property
    def max_magnitude(self) -> float:
        return max(self.max_reward, -self.min_reward, 0)

    @property
    def nonzero_count(self) -> int:
        return sum(self.octave_counts.values())

    def add_rewards(self, rewards: np.ndarray) -> None:
        self.count += len(rewards)
        self.min_reward = min(self.min_reward, float(rewards.min(initial=inf)))
        self.max_reward = max(self.max_reward, float(rewards.max(initial=-inf)))
        if len(exponents := np.frexp(rewards[rewards != 0])[1]):
            offset = int(exponents.min())
            for exponent, count in enumerate(np.bincount(exponents - offset).tolist(), offset):
                if count:
                    self.octave_counts[exponent] = self.octave_counts.get(exponent, 0) + count

    def diagnose(self, context: BehaviorContext, episodes: EpisodeStatistics, *, is_final: bool) -> Verdicts:
        verdicts: Verdicts = {"reward_outlier": message} if (message := self._find_outlier(context)) else {}
        # A constant reward other than 0 is informative if the policy influences how long it is received.
        if not self.is_constant or (self.max_reward and episodes.is_length_informative) or context.has_other_objective:
            verdicts["constant_reward"] = None
        elif self._is_constancy_established(context, episodes, is_final):
            verdicts["constant_reward"] = self._describe_constant_reward(context)
        return verdicts

    def _is_constancy_established(self, context: BehaviorContext, episodes: EpisodeStatistics, is_final: bool) -> bool:
        if self.max_reward < 0 and not episodes.terminated_count and (episodes.episode_count or context.time_limit):
            return self.count >= _STEP_COST_DECISION_COUNT  # the cost of a goal that has not been reached yet
        # With many agents, decisions add up long before the reward or the failure that ends their first episodes.
        is_endless = episodes.max_open_length > (context.time_limit or _MIN_FINAL_COUNT / 2)
        if 2 * episodes.decision_count < self.count and not is_endless:
            return False
        if is_final:
            return self.count >= _MIN_FINAL_COUNT
        is_enough = episodes.episode_count >= _SPARSE_EPISODE_COUNT or self.max_reward > 0
        return self.count >= (_SPARSE_DECISION_COUNT if is_enough else _MAX_SPARSE_DECISION_COUNT)

    def _describe_constant_reward(self, context: BehaviorContext) -> str:
        advice = context.select_advice(
            unity="Check that AddReward is reached, with a value that depends on the agent.",
            python="Check the reward that step() returns.",
        )
        lengths = ", and no episode terminated early" if self.max_reward else ""
        return (
            f"All {self.count:,} rewards were {format_number(self.max_reward)}{lengths}, so no policy scores better "
            f"than another. {advice} If the goal is only hard to reach, reward progress, start with an easier lesson, "
            "or try --set rewards.rnd=true."
        )

    def _find_outlier(self, context: BehaviorContext) -> str | None:
        """A goal's reward may be far above a step's cost, so an outlier must also be large in absolute terms."""
        if self.max_magnitude < _MIN_OUTLIER or context.settings.reward_clip:
            return None
        exponents, outlier_count = sorted(self.octave_counts, reverse=True), 0
        for exponent, next_exponent in pairwise(exponents):
            outlier_count += self.octave_counts[exponent]
            other_count = self.nonzero_count - outlier_count
            if outlier_count > _MAX_OUTLIER_FRACTION * other_count or other_count < _MIN_OTHER_COUNT:
                break
            if exponent - next_exponent >= _MIN_GAP_OCTAVES:
                return (
                    f"{outlier_count:,} of {self.count:,} rewards had a magnitude of up to "
                    f"{format_number(self.max_magnitude)}, while all others were below "
                    f"{format_number(2.0**next_exponent)}, so they dominate what is learned. Look for a division by a "
                    "small number or a physics glitch, and bound the reward, or set reward_clip."
                )
        return None
