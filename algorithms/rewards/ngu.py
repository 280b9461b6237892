"""The intrinsic reward of Never Give Up (Badia et al. 2020, arXiv:2002.06038): episodic times lifelong novelty.

Episodic novelty is a pseudo-count of similar earlier observations, computed once when a row is added. Lifelong novelty
is the score of `RND`, computed whenever a row is sampled.

Deviations from the paper, besides those of `RND`:
- There is one policy with one `strength`, not a family of policies, and n-step targets replace Retrace.
- The kernel constant epsilon is 0.1, far above the paper's. There is no cluster distance and no maximum similarity.
- An observation counts itself, in place of the constant c, which bounds episodic novelty by 1.
- Episodic memory holds the last `reach` decisions. With an on-policy algorithm, it starts at the rollout's first row.
- Lifelong novelty is standardized over the batch, not by running statistics.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt

from unigym.algorithms.base import Metrics
from unigym.algorithms.rewards.base import NoveltySettings
from unigym.algorithms.rewards.icm import InverseDynamics
from unigym.algorithms.rewards.rnd import RND
from unigym.buffers import batches
from unigym.buffers.storage import LinkedStorage
from unigym.core.batch import Batch, EncoderInput
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.layers import evaluation_mode
from unigym.nets.normalizer import Normalizer

_KERNEL_EPSILON = 0.1  # the normalized squared distance at which a neighbor counts as one half
_MAX_LIFELONG_NOVELTY = 5
_EMBEDDING_BATCH_SIZE = 256


class NGUSettings(NoveltySettings):
    neighbors: PositiveInt = 10
    """Number of nearest neighbors in the episodic pseudo-count."""
    reach: Annotated[int, Field(ge=1, le=4096)] = 128
    """Length of the episodic memory, in decisions."""


def compute_episodic_novelty(squared_distances: np.ndarray, mean_squared_distance: float) -> np.ndarray:
    """Return equations 2 and 3, from `squared_distances` (rows, neighbors) that are infinite for missing neighbors."""
    counts = (_KERNEL_EPSILON / (squared_distances / (mean_squared_distance + 1e-12) + _KERNEL_EPSILON)).sum(1)
    return (1 + counts) ** -0.5


class NGU(RND):
    Settings = NGUSettings
    settings: NGUSettings

    def __init__(self, spec: Spec, settings: NGUSettings, model_settings: ModelSettings) -> None:
        super().__init__(spec, settings, model_settings)
        self.episodic_encoder = self.create_encoder()
        self.features = InverseDynamics(self, self.encoder.size)
        self.episodic_optimizer = self.adam(self.episodic_encoder, self.features)
        self.distances = Normalizer()

    def update(self, batch: Batch) -> Metrics:
        embedding, next_embedding = (self.features(self.episodic_encoder(obs)) for obs in (batch.seen, batch.next_seen))
        loss = self.features.compute_loss(embedding, next_embedding, batch)
        self.episodic_optimizer.minimize(loss)
        return super().update(batch) | {"inverse_loss": loss}

    def observe_rows(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        super().observe_rows(storage, indices)
        for start in range(0, len(indices), _EMBEDDING_BATCH_SIZE):
            self._store_episodic_novelty(storage, indices[start : start + _EMBEDDING_BATCH_SIZE])

    def compute_rewards(self, scores: np.ndarray, storage: LinkedStorage, indices: np.ndarray) -> np.ndarray:
        """Equation 1."""
        lifelong = 1 + (scores - scores.mean()) / (scores.std() + 1e-12)
        episodic = storage.get_or_add_column("episodic")[storage.next_indices[indices]]
        return super().compute_rewards(episodic * lifelong.clip(1, _MAX_LIFELONG_NOVELTY), storage, indices)

    @torch.no_grad()
    def _store_episodic_novelty(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        arrays = batches.gather_observations(storage, indices).values()
        obs = tuple(torch.as_tensor(array, device=self.distances.mean.device) for array in arrays)
        embeddings = storage.get_or_add_column("embedded", (self.settings.features,))
        with evaluation_mode(self.episodic_encoder):
            embeddings[indices] = self.features(self.episodic_encoder(EncoderInput(obs, obs[0][:0]))).cpu().numpy()
        predecessors = batches.get_predecessors(storage, indices, self.settings.reach)
        differences = embeddings[predecessors] - embeddings[indices, None]
        squared_distances = np.where(predecessors >= 0, np.einsum("rkf,rkf->rk", differences, differences), np.inf)
        nearest = np.sort(squared_distances, 1)[:, : self.settings.neighbors]
        if np.isfinite(nearest).any():
            self.distances.update(torch.from_numpy(nearest[np.isfinite(nearest)]))
        storage.get_or_add_column("episodic")[indices] = compute_episodic_novelty(nearest, float(self.distances.mean))
