"""Multi-agent PPO (Yu et al. 2022, arXiv:2103.01955): PPO whose critic observes the team and the global state.

Each member maximizes its individual reward plus the group reward, so a team may contain competitors. Deviations:
- The critic takes the mean of the teammates' embeddings instead of a fixed-length state.
- It keeps predicting a terminated member's value until another member takes that index.
- The value loss is a squared error, neither clipped nor Huber. The other deviations of `ppo` apply too.
- With `vtrace`, each member's trace uses its own probability ratio, and clipping is centered on the learner's policy.
- Entropy recovery (`entropy_recovery`, see entropy_recovery.py) can replace the advantages until the first reward.
"""

from collections.abc import Sequence

from torch import Tensor

from unigym.algorithms.base import Algorithm, Metrics, compute_value_loss
from unigym.algorithms.ppo import (
    RATIO_METRICS,
    ClipSettings,
    compute_clipped_loss,
    compute_per_action_loss,
    compute_ratio_statistics,
)
from unigym.algorithms.team_base import CentralizedOnPolicy
from unigym.core.batch import Batch, EncoderInput
from unigym.core.teams import TeamSpec
from unigym.core.types import Spec
from unigym.nets.actors import GaussianActor
from unigym.nets.distributions import HybridDistribution
from unigym.nets.optimizer import apply_schedule
from unigym.nets.reductions import compute_total_weight
from unigym.nets.team_critic import TeamCritic
from unigym.nets.team_encoder import TeamFeatures


def compute_team_policy_loss(
    policies: Sequence[HybridDistribution],
    team: TeamFeatures,
    batch: Batch,
    advantage: Tensor,
    settings: ClipSettings,
    progress: Tensor,
) -> tuple[Tensor, Metrics]:
    """Return PPO's clipped loss minus the entropy bonus, averaged over the deciding members, and its metrics.

    `policies` has one distribution per role, and `advantage` is (rows, members).
    """
    actions, weight = team.split_actions(batch.action), team.acting_mask * batch.weight.unsqueeze(1)
    clip = apply_schedule(settings.clip, settings.clip_schedule, progress, settings.final_clip)
    if settings.per_action_loss:
        old_log_probs = team.split_actions(batch.action_log_probs)
        roles = zip(policies, actions, old_log_probs, team.split_roles(weight), team.split_roles(advantage))
        role_terms = [compute_per_action_loss(*role, clip) for role in roles]
        loss, entropy, *ratio_statistics = map(team.join_roles, zip(*role_terms))
    else:
        log_prob = team.join_roles([policy.log_prob(action) for policy, action in zip(policies, actions)])
        entropy = team.join_roles([policy.entropy() for policy in policies])
        ratio = ((log_prob - batch.log_prob) * weight).clamp(max=10).exp()
        loss, *ratio_statistics = compute_clipped_loss(ratio, advantage, clip), *compute_ratio_statistics(ratio, clip)

    weight = weight / compute_total_weight(weight)
    loss, entropy, *ratio_statistics = ((term * weight).sum() for term in (loss, entropy, *ratio_statistics))
    metrics = {"loss/actor": loss, "policy/entropy": entropy, **dict(zip(RATIO_METRICS, ratio_statistics))}
    return loss - apply_schedule(settings.entropy_weight, settings.entropy_schedule, progress) * entropy, metrics


class MAPPO(CentralizedOnPolicy):
    Settings = ClipSettings
    single_agent_algorithm, shares_rewards = "ppo", False
    settings: ClipSettings

    def __init__(self, team_spec: TeamSpec, settings: ClipSettings, policies: Sequence[Algorithm]) -> None:
        super().__init__(team_spec, settings, policies)
        self.critic = TeamCritic(self.encoder, settings)
        self.optimizer = self.adam(self.encoder, self.actors, self.critic)

    @staticmethod
    def create_actor(input_size: int, spec: Spec, settings: ClipSettings) -> GaussianActor:
        return GaussianActor(input_size, spec, settings, settings.initial_std)

    def predict_values(self, inputs: EncoderInput) -> Tensor:
        return self.critic(self.encoder(inputs)).squeeze(2)

    def update(self, batch: Batch) -> Metrics:
        settings, team = self.settings, self.encoder(batch.seen)
        policies = team.apply_actors(self.actors, batch.mask)
        actor_loss, metrics = compute_team_policy_loss(policies, team, batch, batch.advantage, settings, self.progress)
        critic_loss = batch.mean(compute_value_loss(self.critic(team).squeeze(2), batch.target).mean(1))
        self.optimizer.minimize(actor_loss + settings.value_weight * critic_loss)
        return metrics | {"loss/critic": critic_loss}
