"""Behavioral cloning (Pomerleau 1991): supervised learning of the demonstrated action.

Deviations from maximum likelihood:
- Continuous means are fitted by squared error and their variances separately, so that a constant action dimension
  cannot dominate the loss.
- Gaussian noise on the features prevents overfitting a small dataset. It acts as a ridge penalty, whose best
  coefficient is proportional to the feature count divided by the dataset size.
"""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unigym.algorithms.base import Metrics, Offline
from unigym.core.batch import Batch
from unigym.core.settings import OffPolicySettings
from unigym.core.types import Spec
from unigym.nets.actors import GaussianActor
from unigym.nets.imitation import compute_cloning_loss


class BCSettings(OffPolicySettings):
    feature_noise: NonNegativeFloat
    """The standard deviation of the feature noise is min(feature_noise * sqrt(features / dataset size), 1)."""
    initial_std: PositiveFloat
    """Initial standard deviation of continuous actions, whose range is [-1, 1]."""


def compute_variance_loss(mean: Tensor, log_std: Tensor, expert_action: Tensor) -> Tensor:
    """Return the loss, (rows,), that regresses the variance on the squared residuals. `mean` gets no gradient."""
    return ((2 * log_std).exp() - (mean.detach() - expert_action).square()).square().sum(1)


class BC(Offline):
    Settings = BCSettings
    settings: BCSettings

    def __init__(self, spec: Spec, settings: BCSettings) -> None:
        super().__init__(spec, settings)
        self.actor = GaussianActor(self.encoder.size, spec, settings, settings.initial_std)
        self.optimizer = self.adam(self.encoder, self.actor)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        features = self.encoder(batch.seen)
        noise_std = (self.settings.feature_noise * (self.encoder.size / self.dataset_size).sqrt()).clamp(max=1)
        policy = self.actor(features + noise_std * torch.randn_like(features), batch.mask)
        mean, log_std = policy.continuous.mean, policy.continuous.log_std
        losses = compute_cloning_loss(mean, policy.discrete, batch.action)
        self.optimizer.minimize(batch.mean(losses + compute_variance_loss(mean, log_std, batch.action.continuous)))
        return {"loss/cloning": batch.mean(losses), "error": losses}
