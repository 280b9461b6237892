"""Conservative Q-learning (Kumar et al. 2020, arXiv:2006.04779), as CQL(H) on soft actor-critic.

The log-sum-exp is exact over discrete actions and sampled over continuous ones. Deviations: those of `sac`, except that
returns are 1-step, and:
- The samples are the dataset's action, one policy action and uniform actions, without importance weights.
- The penalty's coefficient is fixed, with no Lagrange multiplier.
- The TD target has no entropy bonus, which would reward actions outside the dataset.
"""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from unigym.algorithms.base import Metrics, Offline, compute_td_target, compute_value_loss
from unigym.algorithms.sac import SAC, compute_soft_actor_loss, compute_soft_value
from unigym.core.batch import Batch
from unigym.core.settings import MaxEntropySettings


class CQLSettings(MaxEntropySettings):
    conservatism: NonNegativeFloat
    """Coefficient of the conservative penalty (alpha in the paper)."""
    samples: PositiveInt
    """Uniformly sampled continuous actions per row in the conservative penalty."""


def compute_cql_target(reward: Tensor, discount: Tensor, next_q_values: Tensor, entropy_bonus: Tensor) -> Tensor:
    """Return SAC's TD target without its `entropy_bonus`, (rows,)."""
    return compute_td_target(reward, discount, compute_soft_value(next_q_values, entropy_bonus) - entropy_bonus)


def compute_conservative_loss(q_values: Tensor, one_hot: Tensor, mask_penalty: Tensor) -> tuple[Tensor, Tensor]:
    """Return the penalty of equation 4 and the Q-value of the dataset's action, both (critics, rows).

    Args:
        q_values: (critics, continuous samples, rows, branches, width). Sample 0 is the dataset's continuous action.
        one_hot: The dataset's discrete action, (rows, branches, width). Without branches it is empty.
        mask_penalty: The additive action mask, in the shape of `one_hot`.
    """
    if not one_hot.numel():
        data_q_value = q_values[:, 0].mean((2, 3))
        return (q_values.logsumexp(1) - q_values[:, 0]).mean((2, 3)), data_q_value
    data_q_value = (q_values[:, 0] * one_hot).sum(3).mean(2)
    return (q_values + mask_penalty).logsumexp((1, 4)).mean(2) - data_q_value, data_q_value


class CQL(SAC, Offline):
    Settings = CQLSettings
    settings: CQLSettings

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target_encoder, target_critics = self.target.nets
            next_features = target_encoder(batch.next_seen)
            sample = self.temperature.sample(self.actor(next_features, batch.next_mask))
            next_q_values = target_critics(next_features, sample.continuous, sample.discrete_probs)
            target = compute_cql_target(batch.reward, batch.discount, next_q_values, sample.entropy_bonus)

        features, branches = self.encoder(batch.seen), self.critics.branches
        sample = self.temperature.sample(self.actor(features.detach(), batch.mask))
        q_values = self._evaluate_samples(features, batch.action.continuous, sample.continuous.detach())
        one_hot, mask_penalty = branches.one_hot(batch.action.discrete), branches.penalty(batch.mask)
        conservative_loss, q_value = compute_conservative_loss(q_values, one_hot, mask_penalty)
        td_loss = compute_value_loss(q_value, target)
        self.critic_optimizer.minimize(batch.mean(td_loss + self.settings.conservatism * conservative_loss))
        metrics = {"loss/critic": td_loss, "loss/excess": conservative_loss, "error": (q_value[0] - target).abs()}
        metrics["policy/value"] = q_value
        if delayed:
            q_values = self.critics(features.detach(), sample.continuous, sample.discrete_probs)
            metrics["loss/actor"] = compute_soft_actor_loss(q_values, sample.entropy_bonus)
            self.actor_optimizer.minimize(batch.mean(metrics["loss/actor"] + sample.temperature_loss))
            self.target.follow()
        return metrics

    def _evaluate_samples(self, features: Tensor, data_action: Tensor, policy_action: Tensor) -> Tensor:
        """Return the `q_values` of `compute_conservative_loss`."""
        actions = data_action.unsqueeze(0)
        if policy_action.numel():
            uniform = 2 * torch.rand(self.settings.samples, *policy_action.shape, device=policy_action.device) - 1
            actions = torch.cat([actions, policy_action.unsqueeze(0), uniform])
        features = features.expand(len(actions), -1, -1).flatten(0, 1)
        return self.critics.compute_branch_values(features, actions.flatten(0, 1)).unflatten(1, actions.shape[:2])
