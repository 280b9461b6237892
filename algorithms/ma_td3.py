"""Multi-agent DDPG (Lowe et al. 2017, arXiv:1706.02275), with TD3's twin critics and smoothing (Ackermann et al. 2019).

`ma_ddpg` has one critic and no target noise, and `ma_dpg` also has `tau: 1`. Each member maximizes its individual
reward plus the group reward, so a team may contain competitors. Deviations:
- All members share the critics, which take the mean of the teammates' embeddings. A behavior's members share an actor.
- The critics keep predicting a terminated member's value until another member takes that index.
- 3-step returns, and layer normalization in the critics. Only the critics update the encoders.
- An L2 penalty on the actors' pre-activations. Discrete actions use the straight-through Gumbel-softmax.
- No policy ensembles, and no inferred policies of other agents.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from unigym.algorithms.base import Algorithm, Metrics, OffPolicy
from unigym.algorithms.td3 import TD3Settings, compute_clipped_double_target, smooth_action
from unigym.algorithms.team_base import CentralizedAlgorithm
from unigym.core.batch import Batch
from unigym.core.settings import Structural
from unigym.core.teams import TeamSpec
from unigym.nets.actors import DeterministicActor
from unigym.nets.optimizer import Target
from unigym.nets.team_critic import TeamCritic


class MATD3Settings(TD3Settings):
    critics: Structural[Annotated[int, Field(ge=1, le=10)]]
    """Number of critics. The TD target uses their minimum."""


def compute_member_actor_loss(q_values: Tensor, saturation_penalty: Tensor, acting_mask: Tensor) -> Tensor:
    """Reduce (rows, members) to the loss of equation 6, (rows,). Members that are not deciding contribute 0."""
    return ((saturation_penalty - q_values) * acting_mask).mean(1)


class MATD3(CentralizedAlgorithm, OffPolicy):
    Settings = MATD3Settings
    single_agent_algorithm, shares_rewards = "td3", False
    create_actor: Any = DeterministicActor
    settings: MATD3Settings

    def __init__(self, team_spec: TeamSpec, settings: MATD3Settings, policies: Sequence[Algorithm]) -> None:
        super().__init__(team_spec, settings, policies)
        self.critics: Any = nn.ModuleList(TeamCritic(self.encoder, settings) for _ in range(settings.critics))
        self.actor_optimizer = self.adam(self.actors)
        self.critic_optimizer = self.adam(self.encoder, self.critics)
        self.actor_target = Target(self.actor_optimizer, settings.tau)
        self.critic_target = Target(self.critic_optimizer, settings.tau)

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target = compute_clipped_double_target(batch.reward, batch.discount, self.compute_next_q_values(batch))

        team = self.encoder(batch.seen)
        actions = self.critics[0].encode_actions(team.split_actions(batch.action))
        stored_q_values = torch.stack([critic(team, actions, actions).squeeze(2) for critic in self.critics])
        td_errors = stored_q_values - target
        metrics = self.fit(self.critic_optimizer, batch, td_errors.permute(0, 2, 1).flatten(0, 1))
        if delayed:
            # Each member's action is resampled, while its teammates keep their stored actions.
            team = team.detach()
            samplers = [actor.sample_differentiable_action for actor in self.actors]
            continuous, one_hot, penalties = zip(*team.apply_actors(samplers, batch.mask))
            q_values = self.critics[0](team, list(zip(continuous, one_hot)), actions).squeeze(2)
            actor_loss = compute_member_actor_loss(q_values, team.join_roles(penalties), team.acting_mask)
            metrics["loss/actor"] = batch.mean(actor_loss)
            self.actor_optimizer.minimize(metrics["loss/actor"])
            self.actor_target.follow()
            self.critic_target.follow()
        return metrics | {"policy/value": stored_q_values, "error": td_errors[0].abs().mean(1)}

    def compute_next_q_values(self, batch: Batch) -> Tensor:
        """Return the target critics' values of the smoothed target actions, (critics, rows, members)."""
        target_nets: Any = (*self.critic_target.nets, *self.actor_target.nets)
        encoder, critics, actors = target_nets
        team, actions = encoder(batch.next_seen), []
        for continuous, categorical in team.apply_actors(actors, batch.next_mask):
            noise = self.settings.target_noise * torch.randn_like(continuous)
            smoothed = smooth_action(continuous, noise, self.settings.target_noise_clip)
            actions.append((smoothed, categorical.branches.one_hot(categorical.sample())))
        return torch.stack([critic(team, actions, actions).squeeze(2) for critic in critics])
