"""Proximal policy optimization (Schulman et al. 2017, arXiv:1707.06347), with the clipped objective.

`appo` adds V-trace (Espeholt et al. 2018), with ratios truncated at 1, for rollouts of an older policy. Deviations:
- Advantages are standardized per rollout, and value targets by running statistics. The value loss is not clipped.
- With `target_kl`, the learning rate follows the KL divergence.
- Gradient norm clipping, and a cap of 10 on the log-ratio.
- `per_action_loss` clips each action dimension and branch separately, as ML-Agents does.
- Entropy recovery (`entropy_recovery`, see entropy_recovery.py) can replace the advantages until the first reward.
"""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from unigym.algorithms.actor_critic import ActorCritic, ActorCriticSettings, compute_actor_critic_loss
from unigym.algorithms.base import Metrics, compute_value_loss, estimate_kl
from unigym.core.batch import Action, Batch
from unigym.core.settings import OnPolicySettings, Schedule
from unigym.nets.distributions import HybridDistribution
from unigym.nets.optimizer import apply_schedule

RATIO_METRICS = ("policy/shift", "policy/kl", "policy/clip_fraction")  # the tags of `compute_ratio_statistics`


class ClipSettings(OnPolicySettings):
    clip: PositiveFloat
    """Clip range of the probability ratio (`epsilon` in ML-Agents, `clip_range` in SB3)."""
    clip_schedule: Schedule = "constant"
    """`linear` anneals `clip` to `final_clip` over the step budget (`epsilon_schedule` in ML-Agents)."""
    final_clip: NonNegativeFloat = 0
    """Clip range at the end of a linear `clip_schedule`."""
    entropy_weight: NonNegativeFloat
    """Coefficient of the entropy bonus (`beta` in ML-Agents, `ent_coef` in SB3)."""
    entropy_schedule: Schedule = "constant"
    """`linear` anneals `entropy_weight` to zero over the step budget (`beta_schedule` in ML-Agents)."""
    value_weight: NonNegativeFloat
    """Coefficient of the value loss (`vf_coef` in SB3)."""
    target_kl: PositiveFloat | None = None
    """KL divergence per iteration that the learning rate adapts to. With continuous actions it decays to a tenth."""
    per_action_loss: bool = False
    """Clip the ratio of each continuous dimension and branch, and average their losses, as ML-Agents does."""

    @property
    def stores_action_log_probs(self) -> bool:
        return self.per_action_loss


class PPOSettings(ClipSettings, ActorCriticSettings):
    pass


def compute_clipped_loss(ratio: Tensor, advantage: Tensor, clip: Any) -> Tensor:
    """Return the negative of equation 7, elementwise. Wherever the clipped term is the smaller, it is a constant."""
    unclipped = ratio * advantage
    clipped = (ratio.clamp(1 - clip, 1 + clip) * advantage).detach()
    return -torch.where(clipped < unclipped, clipped, unclipped)


def compute_ratio_statistics(ratio: Tensor, clip: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Return |ratio - 1|, the KL estimate, and 1 where the ratio is outside the clip range, each elementwise."""
    deviation = (ratio - 1).abs()
    return deviation, estimate_kl(ratio), (deviation > clip).float()


def compute_per_action_loss(
    policy: HybridDistribution, action: Action, old_log_probs: Action, weight: Tensor, advantage: Tensor, clip: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Return the policy loss, the entropy and the terms of `compute_ratio_statistics`, each (rows,)."""
    ratios = [
        ((new - old) * weight.unsqueeze(1)).clamp(max=10).exp()
        for new, old in zip(policy.compute_action_log_probs(action), old_log_probs)
    ]
    loss = policy.average_actions(*(compute_clipped_loss(ratio, advantage.unsqueeze(1), clip) for ratio in ratios))
    deviations = [(ratio - 1).abs() for ratio in ratios]
    clip_fraction = policy.average_actions(*((deviation > clip).float() for deviation in deviations))
    kl = estimate_kl(torch.cat(ratios, 1)).sum(1)
    return loss, policy.compute_per_action_entropy(), policy.average_actions(*deviations), kl, clip_fraction


class PPO(ActorCritic):
    Settings = PPOSettings
    settings: PPOSettings

    def update(self, batch: Batch) -> Metrics:
        settings = self.settings
        clip = apply_schedule(settings.clip, settings.clip_schedule, self.progress, settings.final_clip)
        entropy_weight = apply_schedule(settings.entropy_weight, settings.entropy_schedule, self.progress)

        policy, value = self.policy_and_value(batch)
        if settings.per_action_loss:
            policy_loss, entropy, *ratio_statistics = compute_per_action_loss(
                policy, batch.action, batch.action_log_probs, batch.weight, batch.advantage, clip
            )
        else:
            ratio = batch.compute_importance_ratio(policy.log_prob(batch.action))
            policy_loss = compute_clipped_loss(ratio, batch.advantage, clip)
            entropy, *ratio_statistics = policy.entropy(), *compute_ratio_statistics(ratio, clip)
        value_loss = compute_value_loss(value, batch.target)

        loss = compute_actor_critic_loss(policy_loss, value_loss, entropy, settings.value_weight, entropy_weight)
        self.optimizer.minimize(batch.mean(loss))
        metrics = {"loss/actor": policy_loss, "loss/critic": value_loss, "policy/entropy": entropy}
        return metrics | dict(zip(RATIO_METRICS, ratio_statistics))
