"""Statistics of all episode lengths, and the findings that they show."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from unigym.diagnostics.context import BehaviorContext, Verdicts
from unigym.diagnostics.recorder import Recording

# Open episode lengths at which an environment without a declared time limit is reported: during a run, and at its end.
_MAX_OPEN_LENGTH, _MAX_FINAL_OPEN_LENGTH = 5000, 500
_MIN_TIME_LIMIT = 10  # a shorter fixed length is a game of a few turns
_MIN_LIMIT_COUNT = 10
_HAZARD_WINDOW = 4  # the lengths before the longest, from which the termination rate is estimated
_SIGNIFICANCE_LEVEL = 1e-6


@dataclass
class EpisodeStatistics:
    """Counts the episodes of a run.

    Attributes:
        decision_count: The decisions in completed episodes.
        termination_counts: By length, for the longest episodes.
        is_time_observed: Whether the observation tells the episode's age, or None if that is not known yet.
    """

    episode_count: int = 0
    decision_count: int = 0
    terminated_count: int = 0
    min_length: int = 0
    max_length: int = 0
    max_truncated_length: int = 0
    max_open_length: int = 0
    termination_counts: dict[int, int] = field(default_factory=dict)
    is_time_observed: bool | None = None

    @property
    def is_length_informative(self) -> bool:
        """Whether the policy may influence when an episode terminates."""
        return bool(self.terminated_count) and self.max_length - self.min_length > 1

    def add_recording(self, recording: Recording) -> None:
        lengths, terminal = recording.lengths, recording.terminal
        self.max_open_length = max(self.max_open_length, recording.max_open_length)
        if not len(lengths):
            return
        self.episode_count += len(lengths)
        self.decision_count += int(lengths.sum())
        self.terminated_count += int(terminal.sum())
        self.min_length = int(lengths.min(initial=self.min_length or lengths[0]))
        self.max_length = int(lengths.max(initial=self.max_length))
        self.max_truncated_length = int(lengths[~terminal].max(initial=self.max_truncated_length))
        min_counted = self.max_length - 1 - _HAZARD_WINDOW
        counts = Counter(self.termination_counts) + Counter(lengths[terminal & (lengths >= min_counted)].tolist())
        self.termination_counts = {length: count for length, count in counts.items() if length >= min_counted}

    def diagnose(self, context: BehaviorContext, *, is_final: bool) -> Verdicts:
        verdicts: Verdicts = {"time_limit_as_termination": self._find_terminating_time_limit(context)}
        max_length = context.time_limit or (_MAX_FINAL_OPEN_LENGTH if is_final else _MAX_OPEN_LENGTH)
        if self.episode_count:
            verdicts["no_episode_end"] = None
        elif self.max_open_length > max_length:
            advice = context.select_advice(
                unity="Set Max Step on the Agent, or call EndEpisode when it succeeds or fails.",
                python="Return `terminated` or `truncated` from step().",
            )
            verdicts["no_episode_end"] = (
                f"No episode has ended, although one has lasted {self.max_open_length:,} decisions, so there is no "
                f"return to score. {advice} If the task is endless, pass --max-step."
            )
        return verdicts

    def _find_terminating_time_limit(self, context: BehaviorContext) -> str | None:
        """Every episode that reaches the limit terminates, although few do in the steps before it."""
        limit = self.max_length
        is_exceeded = self.max_truncated_length >= limit - 1 or self.max_open_length > limit
        if self.is_time_observed is not False or limit < _MIN_TIME_LIMIT or is_exceeded:
            return None
        # With a Decision Period, episodes of equal duration may differ by one decision.
        limit_count = sum(count for length, count in self.termination_counts.items() if length >= limit - 1)
        earlier_count = sum(self.termination_counts.values()) - limit_count
        rate = (earlier_count + 1) / (_HAZARD_WINDOW * limit_count + earlier_count + 2)
        if limit_count < _MIN_LIMIT_COUNT or limit_count * np.log(min(2 * rate, 1)) > np.log(_SIGNIFICANCE_LEVEL):
            return None
        advice = context.select_advice(
            unity="Use Max Step or EpisodeInterrupted for a timeout, not EndEpisode",
            python="Return truncated=True and terminated=False at a time limit",
        )
        return (
            f"A time limit is reported as a termination: {limit_count:,} episodes terminated after {limit:,} "
            f"decisions, and none lasted longer. The critic learns that those states are worth nothing. {advice}, or "
            "add the remaining time to the observation."
        )
