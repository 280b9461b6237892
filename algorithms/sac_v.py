"""The original soft actor-critic (Haarnoja et al. 2018, arXiv:1801.01290), which bootstraps from a value network.

Deviations: a learned temperature and discrete actions, as in `sac`, and the deviations listed there.
"""

import torch

from unigym.algorithms.base import Metrics, OffPolicy, compute_td_target
from unigym.algorithms.sac import compute_soft_actor_loss
from unigym.core.batch import Batch
from unigym.core.settings import MaxEntropySettings
from unigym.core.types import Spec
from unigym.nets.actors import SquashedActor
from unigym.nets.critics import Critics, ValueNetwork
from unigym.nets.optimizer import Target
from unigym.nets.temperature import Temperature


class SACV(OffPolicy):
    Settings = MaxEntropySettings
    settings: MaxEntropySettings

    def __init__(self, spec: Spec, settings: MaxEntropySettings) -> None:
        super().__init__(spec, settings)
        self.actor = SquashedActor(self.encoder.size, spec, settings)
        self.critics = Critics(self.encoder.size, spec, settings, ensemble_size=2)
        self.value = ValueNetwork(self.encoder.size, settings)
        self.temperature = Temperature(settings)
        self.actor_optimizer = self.adam(self.actor, self.temperature)
        self.critic_optimizer = self.adam(self.encoder, self.critics, self.value)
        self.target = Target(self.critic_optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target_encoder, _, target_value = self.target.nets
            next_value = target_value(target_encoder(batch.next_seen))
            q_target = compute_td_target(batch.reward, batch.discount, next_value)  # equation 8

        features = self.encoder(batch.seen)
        sample = self.temperature.sample(self.actor(features.detach(), batch.mask))
        q_values = self.critics(features.detach(), sample.continuous, sample.discrete_probs)
        actor_loss = compute_soft_actor_loss(q_values, sample.entropy_bonus)  # equation 12
        value_target = -actor_loss.detach()  # the soft value
        if delayed:
            self.actor_optimizer.minimize(batch.mean(actor_loss + sample.temperature_loss))

        q_errors = self.critics.of(features, batch.action) - q_target  # equation 7
        value_error = self.value(features) - value_target  # equation 5
        metrics = self.fit(self.critic_optimizer, batch, torch.cat([q_errors, value_error.unsqueeze(0)]))
        if delayed:
            self.target.follow()
        metrics["policy/value"] = q_values
        return metrics | {"loss/actor": actor_loss, "policy/entropy_bonus": sample.entropy_bonus}
