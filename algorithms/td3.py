"""Twin delayed DDPG (Fujimoto et al. 2018, arXiv:1802.09477).

Deviations:
- The actor maximizes the mean of both critics instead of the first, with an L2 penalty on its pre-activations.
- 3-step returns, and layer normalization in the critics. Only the critics update the encoder.
- The critics' action inputs are scaled up (`balance_critic_inputs`).
- Discrete actions use the Gumbel-softmax in the actor loss. In the target, their probabilities replace the smoothing.
"""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from unigym.algorithms.base import Metrics, OffPolicy, compute_explained_fraction, compute_td_target
from unigym.algorithms.ddpg import compute_deterministic_actor_loss
from unigym.core.batch import Batch
from unigym.core.settings import DeterministicSettings
from unigym.core.types import Spec
from unigym.nets.actors import DeterministicActor
from unigym.nets.critics import Critics
from unigym.nets.optimizer import Target


class TD3Settings(DeterministicSettings):
    target_noise: NonNegativeFloat
    """Standard deviation of the target policy smoothing noise (`target_policy_noise` in SB3)."""
    target_noise_clip: NonNegativeFloat
    """Maximum absolute value of the smoothing noise (`target_noise_clip` in SB3)."""


def smooth_action(action: Tensor, noise: Tensor, noise_clip: float) -> Tensor:
    """Apply target policy smoothing (equation 14)."""
    return (action + noise.clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def compute_clipped_double_target(reward: Tensor, discount: Tensor, next_q_values: Tensor) -> Tensor:
    """Return the TD target (equation 10) from the minimum of `next_q_values` over its first axis, the critics."""
    return compute_td_target(reward, discount, next_q_values.amin(0))


class TD3(OffPolicy):
    Settings: ClassVar[type[TD3Settings]] = TD3Settings
    settings: TD3Settings
    actor: DeterministicActor

    def __init__(self, spec: Spec, settings: TD3Settings) -> None:
        super().__init__(spec, settings)
        self.actor = DeterministicActor(self.encoder.size, spec, settings)
        self.critics = Critics(self.encoder.size, spec, settings, ensemble_size=2)
        self.actor_optimizer = self.adam(self.actor)
        self.critic_optimizer = self.adam(self.encoder, self.critics)
        self.actor_target = Target(self.actor_optimizer, settings.tau)
        self.critic_target = Target(self.critic_optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target_encoder, target_critics = self.critic_target.nets
            next_features = target_encoder(batch.next_seen)
            continuous, categorical = self.actor_target.nets[0](next_features, batch.next_mask)
            noise = self.settings.target_noise * torch.randn_like(continuous)
            continuous = smooth_action(continuous, noise, self.settings.target_noise_clip)
            next_q_values = target_critics(next_features, continuous, categorical.probs)
            target = compute_clipped_double_target(batch.reward, batch.discount, next_q_values)

        features = self.encoder(batch.seen)
        q_values = self.critics.of(features, batch.action)
        metrics = self.fit(self.critic_optimizer, batch, q_values - target) | {"policy/value": q_values}
        if delayed:
            metrics["policy/explained_variance"] = compute_explained_fraction(q_values, target)
            features = features.detach()
            continuous, one_hot, penalty = self.actor.sample_differentiable_action(features, batch.mask)
            actor_loss = compute_deterministic_actor_loss(self.critics(features, continuous, one_hot), penalty)
            metrics |= self.update_actor(features, batch, actor_loss)
            self.actor_target.follow()
            self.critic_target.follow()
        return metrics

    def update_actor(self, features: Tensor, batch: Batch, actor_loss: Tensor) -> Metrics:
        """Take one gradient step on `actor_loss`, (rows,). `td3_bc` adds its cloning loss here."""
        loss = batch.mean(actor_loss)
        self.actor_optimizer.minimize(loss)
        return {"loss/actor": loss}
