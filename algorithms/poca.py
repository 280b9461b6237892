"""Multi-agent posthumous credit assignment (Cohen et al. 2022, arXiv:2111.05992).

The team's return continues after a member terminates, so its actions get credit for later rewards. Its advantage is
that return minus a counterfactual baseline, which observes every action but its own. Deviations: those of `ppo`, and:
- One single-head attention pass computes all baselines, where the paper runs residual self-attention once per member.
- The team's value is the mean of the living members' outputs, and its reward includes all their individual rewards.
- Advantages use the current baseline instead of the one at collection time, and are standardized per minibatch.
- With `vtrace`, each member's trace uses its own probability ratio, and clipping is centered on the learner's policy.
- Entropy recovery (`entropy_recovery`, see entropy_recovery.py) can replace the advantages until the first reward.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from unigym.algorithms.base import Algorithm, Metrics, compute_value_loss
from unigym.algorithms.ma_ppo import compute_team_policy_loss
from unigym.algorithms.ppo import ClipSettings
from unigym.algorithms.team_base import CentralizedOnPolicy
from unigym.core.batch import Batch, EncoderInput
from unigym.core.teams import TeamSpec
from unigym.core.types import Spec
from unigym.nets.actors import GaussianActor
from unigym.nets.reductions import average_over_shards, compute_total_weight
from unigym.nets.team_critic import TeamCritic


def compute_team_value(member_values: Tensor, alive_mask: Tensor) -> Tensor:
    """Average `member_values`, (rows, members), over the living members, to (rows, 1)."""
    return (member_values * alive_mask).sum(1, keepdim=True) / alive_mask.sum(1, keepdim=True).clamp(min=1)


def compute_counterfactual_advantage(baseline: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return `target - baseline`, standardized under `weight`, without a gradient. All are (rows, members)."""
    advantage, weight = target - baseline.detach(), weight / compute_total_weight(weight)
    centered = advantage - average_over_shards((advantage * weight).sum())
    return centered / (average_over_shards((centered * centered * weight).sum()).sqrt() + 1e-6)


def compute_baseline_loss(baseline: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Return the mean squared error of `baseline` under `weight`. All are (rows, members)."""
    return ((target - baseline).square() * weight).sum() / compute_total_weight(weight)


class POCA(CentralizedOnPolicy):
    Settings = ClipSettings
    single_agent_algorithm, shares_rewards = None, True
    settings: ClipSettings

    def __init__(self, team_spec: TeamSpec, settings: ClipSettings, policies: Sequence[Algorithm]) -> None:
        super().__init__(team_spec, settings, policies)
        self.critic = TeamCritic(self.encoder, settings, use_attention=True)
        self.baseline = TeamCritic(self.encoder, settings, use_attention=True)
        self.optimizer = self.adam(self.encoder, self.actors, self.critic, self.baseline)

    @staticmethod
    def create_actor(input_size: int, spec: Spec, settings: ClipSettings) -> GaussianActor:
        return GaussianActor(input_size, spec, settings, settings.initial_std)

    def predict_values(self, inputs: EncoderInput) -> Tensor:
        team = self.encoder(inputs)
        value = compute_team_value(self.critic(team).squeeze(2), team.alive_mask)
        return value.expand(-1, team.team_spec.member_count)

    def update(self, batch: Batch) -> Metrics:
        settings, team = self.settings, self.encoder(batch.seen)
        weight = team.acting_mask * batch.weight.unsqueeze(1)
        actions = self.baseline.encode_actions(team.split_actions(batch.action))
        baseline = self.baseline(team, teammate_actions=actions).squeeze(2)
        advantage = compute_counterfactual_advantage(baseline, batch.target, weight)
        advantage = torch.where(batch.is_recovering_entropy.unsqueeze(1), batch.advantage, advantage)

        policies = team.apply_actors(self.actors, batch.mask)
        actor_loss, metrics = compute_team_policy_loss(policies, team, batch, advantage, settings, self.progress)
        baseline_loss = compute_baseline_loss(baseline, batch.target, weight)
        value = compute_team_value(self.critic(team).squeeze(2), team.alive_mask)
        critic_loss = batch.mean(compute_value_loss(value[:, 0], batch.target[:, 0]))
        self.optimizer.minimize(actor_loss + settings.value_weight * (critic_loss + 0.5 * baseline_loss))
        return metrics | {"loss/critic": critic_loss, "loss/baseline": baseline_loss}
