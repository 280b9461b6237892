"""A time limit for backends that cannot reset a single agent."""

import numpy as np

from unigym.core.environment import Environment
from unigym.core.types import Rows, Step, grow_for_slots
from unigym.wrappers.base import Wrapper


class TimeLimit(Wrapper):
    """Truncates an episode after `max_step` decisions. The next episode continues from the same simulator state."""

    def __init__(self, env: Environment, max_step: int) -> None:
        super().__init__(env)
        self.max_step = max_step

    def transform_step(self, behavior: str, step: Step) -> Step:
        ended, deciding = step
        if not deciding.size:
            return step
        counts = self.slot_states.get(behavior, np.zeros(1, np.int64))
        counts = self.slot_states[behavior] = grow_for_slots(counts, deciding.slot)
        lengths = counts[deciding.slot] * ~deciding.first
        is_truncated = lengths >= self.max_step
        counts[deciding.slot] = lengths * ~is_truncated + 1
        ended = Rows.concatenate(ended, deciding.take(is_truncated))
        return Step(ended, deciding._replace(first=deciding.first | is_truncated))
