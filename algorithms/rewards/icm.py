"""The intrinsic curiosity module (Pathak et al. 2017, arXiv:1705.05363).

The score is a forward model's prediction error on embeddings that an inverse dynamics model trains, and which therefore
omit what the agent cannot affect.

Deviations from the paper:
- The score is the square root of the mean squared error, not the squared error (equation 6).
- An observation that recurs within an episode scores 0, as in NovelD (Zhang et al. 2021).
- Scores are centered and divided by their running standard deviation (see `Novelty`).
- Only the inverse loss trains the embeddings, and a layer norm fixes their scale.
- The two losses have equal weight and their own optimizer, in place of the joint objective (equation 7).
- The inverse loss of continuous actions is their squared error.
"""

from typing import ClassVar

import torch
from torch import Tensor, nn

from unigym.algorithms.base import Metrics
from unigym.algorithms.rewards.base import CuriositySettings, Novelty, NoveltySettings, Reward
from unigym.core.batch import Batch
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.distributions import MultiCategorical


def compute_inverse_loss(predicted: Tensor, continuous: Tensor, discrete_log_prob: Tensor) -> Tensor:
    """Return equation 3: the continuous actions' squared error plus the discrete actions' cross-entropy.

    Args:
        predicted: The estimate of the `continuous` actions, of shape (rows, size).
        discrete_log_prob: The predicted log-probability of the discrete actions taken, of shape (rows,).
    """
    return ((predicted - continuous).square().sum(1) - discrete_log_prob).mean()


class InverseDynamics(nn.Module):
    """Embeds an encoder's features, so that two consecutive embeddings predict the action between them."""

    def __init__(self, module: Reward, input_size: int) -> None:
        super().__init__()
        size, self.output_sizes = module.settings.features, [module.spec.continuous, module.branches.size]
        self.embed = module.create_mlp(input_size, size).append(nn.LayerNorm(size, elementwise_affine=False))
        self.inverse_model, self.branches = module.create_mlp(2 * size, module.action_size), module.branches

    def forward(self, features: Tensor) -> Tensor:
        return self.embed(features)

    def compute_loss(self, embedding: Tensor, next_embedding: Tensor, batch: Batch) -> Tensor:
        predicted, logits = self.inverse_model(torch.cat([embedding, next_embedding], 1)).split(self.output_sizes, 1)
        log_prob = MultiCategorical(logits, batch.mask, self.branches).log_prob(batch.action.discrete)
        return compute_inverse_loss(predicted, batch.action.continuous, log_prob)


class ICM(Novelty):
    Settings: ClassVar[type[NoveltySettings]] = CuriositySettings

    def __init__(self, spec: Spec, settings: NoveltySettings, model_settings: ModelSettings) -> None:
        super().__init__(spec, settings, model_settings)
        self.encoder = self.create_encoder()
        self.features = InverseDynamics(self, self.encoder.size)
        self.forward_model = self.create_mlp(settings.features + self.action_size, settings.features)
        self.optimizer = self.adam(self.encoder, self.features, self.forward_model)

    def forward(self, batch: Batch) -> Tensor:
        return self._compute_forward_errors(*self._embed_transitions(batch), batch).sqrt()

    def update(self, batch: Batch) -> Metrics:
        embedding, next_embedding = self._embed_transitions(batch)
        inverse_loss = self.features.compute_loss(embedding, next_embedding, batch)
        forward_loss = self._compute_forward_errors(embedding.detach(), next_embedding.detach(), batch).mean()
        self.optimizer.minimize(inverse_loss + forward_loss)
        return {"inverse_loss": inverse_loss, "forward_loss": forward_loss}

    def _embed_transitions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.features(self.encoder(batch.seen)), self.features(self.encoder(batch.next_seen))

    def _compute_forward_errors(self, embedding: Tensor, next_embedding: Tensor, batch: Batch) -> Tensor:
        """Return equation 5 as a mean over the embedding, of shape (rows,)."""
        predicted = self.forward_model(torch.cat([embedding, self.encode_actions(batch)], 1))
        return (predicted - next_embedding).square().mean(1)
