"""Deep deterministic policy gradient (Lillicrap et al. 2016, arXiv:1509.02971).

`dpg` (Silver et al. 2014) sets `tau: 1`, so that the target networks equal the online networks. Deviations:
- Uncorrelated Gaussian exploration noise instead of Ornstein-Uhlenbeck noise, unless `noise_correlation` is set.
- 3-step returns, layer normalization in the critic instead of batch normalization, and no weight decay.
- An L2 penalty on the actor's pre-activations. Only the critic updates the encoder.
- The critic's action inputs are scaled up (`balance_critic_inputs`).
- Discrete actions use the Gumbel-softmax in the actor loss, and their probabilities in the target.
"""

import torch
from torch import Tensor

from unigym.algorithms.base import Metrics, OffPolicy, compute_explained_fraction, compute_td_target
from unigym.core.batch import Batch
from unigym.core.settings import DeterministicSettings
from unigym.core.types import Spec
from unigym.nets.actors import DeterministicActor
from unigym.nets.critics import Critics
from unigym.nets.optimizer import Target


def compute_deterministic_actor_loss(q_values: Tensor, saturation_penalty: Tensor) -> Tensor:
    """Return the actor loss, (rows,), given the `q_values` of its actions, (critics, rows)."""
    return saturation_penalty - q_values.mean(0)


class DDPG(OffPolicy):
    Settings = DeterministicSettings
    settings: DeterministicSettings
    actor: DeterministicActor

    def __init__(self, spec: Spec, settings: DeterministicSettings) -> None:
        super().__init__(spec, settings)
        self.actor = DeterministicActor(self.encoder.size, spec, settings)
        self.critic = Critics(self.encoder.size, spec, settings, ensemble_size=1)
        self.actor_optimizer = self.adam(self.actor)
        self.critic_optimizer = self.adam(self.encoder, self.critic)
        self.actor_target = Target(self.actor_optimizer, settings.tau)
        self.critic_target = Target(self.critic_optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target_encoder, target_critic = self.critic_target.nets
            next_features = target_encoder(batch.next_seen)
            continuous, categorical = self.actor_target.nets[0](next_features, batch.next_mask)
            next_q_value = target_critic(next_features, continuous, categorical.probs)
            target = compute_td_target(batch.reward, batch.discount, next_q_value)

        features = self.encoder(batch.seen)
        q_values = self.critic.of(features, batch.action)
        metrics = self.fit(self.critic_optimizer, batch, q_values - target) | {"policy/value": q_values}
        if delayed:
            metrics["policy/explained_variance"] = compute_explained_fraction(q_values, target)
            features = features.detach()
            continuous, one_hot, penalty = self.actor.sample_differentiable_action(features, batch.mask)
            actor_loss = compute_deterministic_actor_loss(self.critic(features, continuous, one_hot), penalty)
            metrics["loss/actor"] = batch.mean(actor_loss)
            self.actor_optimizer.minimize(metrics["loss/actor"])
            self.actor_target.follow()
            self.critic_target.follow()
        return metrics
