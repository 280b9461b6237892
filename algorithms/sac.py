"""Soft actor-critic (Haarnoja et al. 2018, arXiv:1812.05905), with discrete actions as in Christodoulou 2019.

Deviations:
- The actor, the temperature and the target networks are updated once per `delay` critic updates.
- 3-step returns, without the entropy of the intermediate steps, and layer normalization in the critics.
- The critics' action inputs are scaled up (`balance_critic_inputs`).
- Only the critics update the encoder. The next action is computed from the target encoder, which saves a pass.
- A sigmoid bounds the log standard deviation. Each action type has its own temperature, learned as a logarithm.
- For discrete actions, the expectation precedes the minimum over critics, and the target entropy follows the mask.
"""

from typing import ClassVar

import torch
from torch import Tensor

from unigym.algorithms.base import Metrics, OffPolicy, compute_explained_fraction, compute_td_target
from unigym.core.batch import Batch
from unigym.core.settings import MaxEntropySettings
from unigym.core.types import Spec
from unigym.nets.actors import SquashedActor
from unigym.nets.critics import Critics
from unigym.nets.optimizer import Target
from unigym.nets.temperature import Temperature


def compute_soft_value(q_values: Tensor, entropy_bonus: Tensor) -> Tensor:
    """Return equation 3, (rows,), with the minimum of `q_values`, (critics, rows)."""
    return q_values.amin(0) + entropy_bonus


def compute_soft_target(reward: Tensor, discount: Tensor, next_q_values: Tensor, entropy_bonus: Tensor) -> Tensor:
    """Return the TD target in equation 5, (rows,)."""
    return compute_td_target(reward, discount, compute_soft_value(next_q_values, entropy_bonus))


def compute_soft_actor_loss(q_values: Tensor, entropy_bonus: Tensor) -> Tensor:
    """Return equation 7, (rows,)."""
    return -compute_soft_value(q_values, entropy_bonus)


class SAC(OffPolicy):
    Settings: ClassVar[type[MaxEntropySettings]] = MaxEntropySettings
    settings: MaxEntropySettings

    def __init__(self, spec: Spec, settings: MaxEntropySettings) -> None:
        super().__init__(spec, settings)
        self.actor = SquashedActor(self.encoder.size, spec, settings)
        self.critics = Critics(self.encoder.size, spec, settings, ensemble_size=2)
        self.temperature = Temperature(settings)
        self.actor_optimizer = self.adam(self.actor, self.temperature)
        self.critic_optimizer = self.adam(self.encoder, self.critics)
        self.target = Target(self.critic_optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target_encoder, target_critics = self.target.nets
            next_features = target_encoder(batch.next_seen)
            sample = self.temperature.sample(self.actor(next_features, batch.next_mask))
            next_q_values = target_critics(next_features, sample.continuous, sample.discrete_probs)
            target = compute_soft_target(batch.reward, batch.discount, next_q_values, sample.entropy_bonus)

        features = self.encoder(batch.seen)
        q_values = self.critics.of(features, batch.action)
        metrics = self.fit(self.critic_optimizer, batch, q_values - target) | {"policy/value": q_values}
        if delayed:
            metrics["policy/explained_variance"] = compute_explained_fraction(q_values, target)
            features = features.detach()
            sample = self.temperature.sample(self.actor(features, batch.mask))
            q_values = self.critics(features, sample.continuous, sample.discrete_probs)
            actor_loss = compute_soft_actor_loss(q_values, sample.entropy_bonus)
            self.actor_optimizer.minimize(batch.mean(actor_loss + sample.temperature_loss))
            self.target.follow()
            metrics |= {"loss/actor": actor_loss, "policy/entropy_bonus": sample.entropy_bonus}
        return metrics
