"""Episode returns and lengths, summed on the simulator's device."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from unigym.core.tensor_environment import TensorEnvironment, TensorStep, shift_steps, sum_since_start
from unigym.loops.episodes import CompletedEpisodes


class TensorEpisodeTracker:
    """`EpisodeTracker` for segments. If `is_staggered`, first episodes were shortened, and are not reported."""

    def __init__(self, behavior: str, env: TensorEnvironment, *, is_staggered: bool) -> None:
        self.behavior, self.env_count = behavior, env.env_count
        self.returns, self.lengths = torch.zeros(2, env.env_count, dtype=torch.float64, device=env.device)
        self.ended_counts = torch.full((env.env_count,), 0 if is_staggered else 1, device=env.device)
        self.decision_count = self.completed_decision_count = self.max_open_length = 0

    def sum_segment(self, steps: TensorStep) -> dict[str, Tensor]:
        """Return the tensors that `find_episodes` needs on the host."""
        rewards, ones = steps.reward.double(), torch.ones_like(steps.reward, dtype=torch.float64)
        returns = sum_since_start(rewards, steps.is_first, self.returns)
        lengths = sum_since_start(ones, steps.is_first, self.lengths)
        ended_counts = steps.is_ended.cumsum(0) + self.ended_counts
        tensors = {
            "episode_returns": shift_steps(returns, self.returns) + rewards,
            "episode_lengths": (shift_steps(lengths, self.lengths) + 1).int(),
            "is_scored": steps.is_ended & (ended_counts > 1),
            "is_terminated": steps.is_terminated,
            "max_open_length": lengths[-1].max(),
        }
        self.returns, self.lengths, self.ended_counts = returns[-1], lengths[-1], ended_counts[-1]
        return tensors

    def find_episodes(self, host: Mapping[str, np.ndarray], decision_count: int) -> CompletedEpisodes:
        """Return the completed episodes in chronological order."""
        indices = np.flatnonzero(host["is_scored"])
        returns, lengths = host["episode_returns"].take(indices), host["episode_lengths"].take(indices).astype(np.int64)
        self.max_open_length = int(host["max_open_length"])
        self.decision_count += decision_count
        self.completed_decision_count += int(lengths.sum())
        is_representative, count = 2 * self.completed_decision_count >= self.decision_count, self.env_count
        episodes = CompletedEpisodes(
            self.behavior, indices % count, returns, lengths, count, is_representative, np.zeros(len(indices))
        )
        return episodes._replace(is_terminated=host["is_terminated"].take(indices))
