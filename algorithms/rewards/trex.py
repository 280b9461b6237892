"""Trajectory-ranked reward extrapolation (Brown et al. 2019, arXiv:1904.06387).

Pretraining fits a reward under which the better of two demonstrated episodes has the higher return. It uses only the
ranking of the recorded returns.

Deviations from the paper:
- An episode is represented by transitions sampled evenly from its whole length, not by a contiguous snippet.
  Every second pair is compared only up to the end of its shorter episode.
- The ranking logit is 4 times the difference of the mean rewards, not the difference of their sums.
- The score is the minimum of an ensemble of 4, so that out-of-distribution states are not rewarded by chance.
- The variance of the nonterminal rewards is penalized.
- The reward network also receives the terminal flag, and terminations are absorbing states (see `Likeness`).
"""

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn.functional import softplus

from unigym.algorithms.base import Metrics
from unigym.algorithms.rewards.base import Likeness, RewardSettings
from unigym.buffers import batches
from unigym.buffers.demonstrations import Demonstrations
from unigym.buffers.storage import LinkedStorage
from unigym.capture import Arrays
from unigym.core.batch import Batch
from unigym.core.errors import UsageError
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.layers import MLP

_ENSEMBLE_SIZE = 4
_LOGIT_SCALE = 4


class TREXSettings(RewardSettings):
    every: NonNegativeInt = 0
    pretrain: NonNegativeInt = 1000
    pairs: PositiveInt = 8
    """Episode pairs per update. Each episode contributes about `batch_size / 4` transitions."""
    shrinkage: NonNegativeFloat = 0.01
    """Coefficient of the penalty on the rewards' variance, which limits overfitting to single episodes."""


def compute_ranking_loss(rewards: Tensor) -> Tensor:
    """Return equation 2 for `rewards` of shape (ensemble, pairs, 2, steps), with each pair's better episode first."""
    better, worse = rewards.mean(3).unbind(2)
    return softplus(_LOGIT_SCALE * (worse - better)).mean()


def compute_variance_penalty(rewards: Tensor, terminal: Tensor) -> Tensor:
    """Return the mean squared deviation of `rewards` (ensemble, rows), counting 0 where `terminal` (rows,) is 1.

    Deviations are from the nonterminal mean. Shrinking toward zero would make states that no ranking covers outliers.
    """
    nonterminal = 1 - terminal
    mean_reward = (rewards * nonterminal).sum(1, keepdim=True) / (nonterminal.sum() + 1e-6)
    return ((rewards - mean_reward) * nonterminal).square().mean()


class TREX(Likeness):
    Settings = TREXSettings
    settings: TREXSettings

    def __init__(self, spec: Spec, settings: TREXSettings, model_settings: ModelSettings) -> None:
        super().__init__(spec, settings, model_settings)
        self.encoder = self.create_encoder()
        self.rewards = MLP(self.encoder.size + 1, settings.hidden, 1, "relu", ensemble_size=_ENSEMBLE_SIZE)
        self.optimizer = self.adam(self.encoder, self.rewards)

    def forward(self, batch: Batch) -> Tensor:
        return self._predict_rewards(batch).amin(0)

    def set_demonstrations(self, demos: Demonstrations) -> None:
        if len(set(demos.returns)) < 2:
            raise UsageError(f"trex ranks complete episodes by return, and {demos.source} has no two that differ.")
        super().set_demonstrations(demos)

    def observe_rows(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        """Keep the normalizers fixed, since updating them would change the fitted reward."""

    def sample_batch(self, storage: LinkedStorage, rng: np.random.Generator) -> Arrays:
        """Return demonstrated transitions in the order (pairs, 2, steps), with each pair's better episode first."""
        demos = self.demos
        first = rng.integers(len(demos.returns), size=self.settings.pairs)
        second = [rng.choice(np.flatnonzero(demos.returns != demos.returns[episode])) for episode in first]
        pairs = np.stack([first, second], 1)
        pairs = np.take_along_axis(pairs, np.argsort(-demos.returns[pairs], 1), 1)[:, :, None]
        starts, lengths = demos.episode_starts[pairs], demos.lengths[pairs]
        # A terminated episode is padded to the longer one's length by repeating its last transition.
        padded_lengths = np.where(demos.storage.terminal[starts + lengths], lengths.max(1, keepdims=True), lengths)
        # Terminations alone would explain most rankings, and leave the way to them unrewarded.
        padded_lengths[1::2] = np.maximum(lengths.min(1, keepdims=True) - 1, 1)[1::2]
        step_count = self.settings.batch_size // 4 + 1
        fractions = (np.arange(step_count) + rng.random((len(pairs), 1, step_count))) / step_count
        offsets = np.minimum((fractions * padded_lengths).astype(np.int64), lengths - 1)
        return batches.gather_single_steps(demos.storage, (starts + offsets).ravel(), is_demonstration=True)

    def update(self, batch: Batch) -> Metrics:
        rewards = self._predict_rewards(batch)
        loss = compute_ranking_loss(rewards.reshape(_ENSEMBLE_SIZE, self.settings.pairs, 2, -1))
        self.optimizer.minimize(loss + self.settings.shrinkage * compute_variance_penalty(rewards, batch.terminal))
        return {"loss": loss}

    def _predict_rewards(self, batch: Batch) -> Tensor:
        """Return each ensemble member's rewards, of shape (ensemble, rows)."""
        return self.rewards(torch.cat([self.encoder(batch.next_seen), batch.terminal.unsqueeze(1)], 1)).squeeze(2)
