"""Generative adversarial imitation learning (Ho and Ermon 2016, arXiv:1606.03476).

Deviations from the paper:
- The score is the discriminator's logit for "demonstrated" (Fu et al. 2018), clipped to [-10, 10].
- The discriminator also receives the next observation and the terminal flag.
- A zero-centered gradient penalty applies to interpolations between agent and demonstration features.
- Terminations are absorbing states (see `Likeness`).
- Any algorithm learns from the reward, not only TRPO. An off-policy one supplies agent samples from its replay buffer.
"""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn.functional import softplus

from unigym.algorithms.base import Metrics
from unigym.algorithms.rewards.base import Likeness, RewardSettings
from unigym.buffers import batches
from unigym.buffers.storage import LinkedStorage
from unigym.capture import Arrays
from unigym.core.batch import Batch
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec

_MAX_LOGIT = 10


class GAILSettings(RewardSettings):
    use_actions: bool = True
    """Include the actions in the discriminator's input (`use_actions` in ML-Agents)."""
    gradient_penalty: NonNegativeFloat = 1
    """Coefficient of the discriminator's squared gradient norm, between agent and demonstration transitions."""


def compute_discriminator_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the binary cross-entropy of `logits` (rows,), where `labels` is 1 for demonstrations and else 0."""
    return softplus(logits * (1 - 2 * labels)).mean()


def compute_gradient_penalty(discriminator: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Return the mean squared norm of the logit's gradient at `inputs` (rows, features)."""
    inputs = inputs.requires_grad_()
    (gradient,) = torch.autograd.grad(discriminator(inputs).sum(), inputs, create_graph=True)
    return gradient.square().sum(1).mean()


class GAIL(Likeness):
    Settings = GAILSettings
    settings: GAILSettings
    # Near the expert the rewards are mostly noise, which standardized advantages would follow in large steps.
    on_policy_defaults: ClassVar = {"target_kl": 0.02}

    def __init__(self, spec: Spec, settings: GAILSettings, model_settings: ModelSettings) -> None:
        super().__init__(spec, settings, model_settings)
        self.encoder = self.create_encoder()
        self.discriminator = self.create_mlp(2 * self.encoder.size + 1 + self.action_size * settings.use_actions, 1)
        self.optimizer = self.adam(self.encoder, self.discriminator)

    def forward(self, batch: Batch) -> Tensor:
        return self.discriminator(self._encode_transitions(batch)).squeeze(1).clamp(-_MAX_LOGIT, _MAX_LOGIT)

    def sample_batch(self, storage: LinkedStorage, rng: np.random.Generator) -> Arrays | None:
        """Return `batch_size` agent transitions, followed by as many from the demonstrations."""
        agent_batch = super().sample_batch(storage, rng)
        demo_indices = rng.choice(self.demos.transition_indices, self.settings.batch_size)
        demo_batch = batches.gather_single_steps(self.demos.storage, demo_indices, is_demonstration=True)
        return agent_batch and batches.concatenate_batches([agent_batch, demo_batch])

    def update(self, batch: Batch) -> Metrics:
        inputs = self._encode_transitions(batch)
        loss = compute_discriminator_loss(self.discriminator(inputs).squeeze(1), batch.is_demonstration)
        agent_inputs, demo_inputs = inputs.detach().chunk(2)
        interpolated = agent_inputs + torch.rand_like(agent_inputs[:, :1]) * (demo_inputs - agent_inputs)
        penalty = compute_gradient_penalty(self.discriminator, interpolated)
        self.optimizer.minimize(loss + self.settings.gradient_penalty * penalty)
        return {"loss": loss}

    def _encode_transitions(self, batch: Batch) -> Tensor:
        parts = [self.encoder(batch.seen), self.encoder(batch.next_seen), batch.terminal.unsqueeze(1)]
        return torch.cat([*parts, self.encode_actions(batch)] if self.settings.use_actions else parts, 1)
