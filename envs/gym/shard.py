"""The base class of the object that a worker of `ShardedVectorEnv` runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from unigym.core.seeding import derive_seed, sample_parameters
from unigym.envs.gym.info_statistics import InfoStatistics
from unigym.envs.seeding import seed_process


class Shard:
    """An episode's seed and options depend only on `seed`, the global environment index and the episode index."""

    envs: list[Any]

    def __init__(self, env_indices: list[int], seed: int) -> None:
        self.env_indices = env_indices
        self.parameters: dict[str, Any] = {}
        self.options: list[dict[str, float]] = [{} for _ in env_indices]
        self.info_statistics = InfoStatistics()
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self.seed, self.episode_indices = seed, [-1] * len(self.env_indices)

    def seed_process(self, seed: int) -> None:
        seed_process(seed)

    def set_parameters(self, values: dict[str, Any]) -> None:
        self.parameters = values

    def collect_statistics(self) -> dict[str, list[float]]:
        return self.info_statistics.pop_totals()

    def render(self) -> np.ndarray | None:
        frame = self.envs[0].render()
        return np.asarray(frame) if np.ndim(frame) > 1 else None

    def _advance_episode(self, index: int) -> None:
        self.episode_indices[index] += 1
        env_index, episode_index = self.env_indices[index], self.episode_indices[index]
        self.options[index] = sample_parameters(self.parameters, self.seed, env_index, episode_index)

    def _get_reset_kwargs(self, index: int) -> dict[str, Any]:
        env_index, episode_index = self.env_indices[index], self.episode_indices[index]
        seed = derive_seed(self.seed, env_index, episode_index) if episode_index else self.seed + env_index
        return {"seed": seed, "options": dict(self.options[index]) or None}
