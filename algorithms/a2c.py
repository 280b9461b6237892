"""Advantage actor-critic (Mnih et al. 2016, arXiv:1602.01783): one synchronous policy gradient step per rollout.

`pg` sets `gae_lambda: 1`, which is REINFORCE (Williams 1992): the critic is only a baseline, and bootstraps truncated
episodes. Deviations:
- Adam instead of RMSProp, and gradient norm clipping.
- GAE instead of n-step advantages. Advantages and value targets are standardized.
- The standard deviation of continuous actions does not depend on the state.
- A bound penalty on continuous action means outside [-1, 1].
- Entropy recovery (`entropy_recovery`, see entropy_recovery.py) can replace the advantages until the first reward.
"""

from pydantic import NonNegativeFloat
from torch import Tensor

from unigym.algorithms.actor_critic import ActorCritic, ActorCriticSettings, compute_actor_critic_loss
from unigym.algorithms.base import Metrics, compute_value_loss
from unigym.core.batch import Batch


class A2CSettings(ActorCriticSettings):
    entropy_weight: NonNegativeFloat
    """Coefficient of the entropy bonus (`beta` in ML-Agents, `ent_coef` in SB3)."""
    value_weight: NonNegativeFloat
    """Coefficient of the value loss (`vf_coef` in SB3)."""


def compute_policy_gradient_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    return -log_prob * advantage


def compute_bound_loss(mean: Tensor) -> Tensor:
    """Return the squared excess of `mean` over [-1, 1], (rows,). Clipped actions give no gradient that restores it."""
    return (mean.abs() - 1).relu().square().sum(1)


class A2C(ActorCritic):
    Settings = A2CSettings
    settings: A2CSettings

    def update(self, batch: Batch) -> Metrics:
        value_weight, entropy_weight = self.settings.value_weight, self.settings.entropy_weight
        policy, value = self.policy_and_value(batch)
        policy_loss = compute_policy_gradient_loss(policy.log_prob(batch.action), batch.advantage)
        value_loss, entropy = compute_value_loss(value, batch.target), policy.entropy()
        loss = compute_actor_critic_loss(policy_loss, value_loss, entropy, value_weight, entropy_weight)
        self.optimizer.minimize(batch.mean(loss + compute_bound_loss(policy.continuous.mean)))
        return {"loss/actor": policy_loss, "loss/critic": value_loss, "policy/entropy": entropy}
