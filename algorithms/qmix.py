"""QMIX (Rashid et al. 2018, arXiv:1803.11485): the team's Q-value is monotonic in each member's, so each acts greedily.

`vdn` (Sunehag et al. 2017, arXiv:1706.05296) sets `mixing: 0`, which sums the members' Q-values. Deviations: those of
`dqn`, and:
- `vdn` adds a value of the whole team's observations to the sum (`state_bias`), as VDN-S does in the QMIX paper.
- The hypernetwork takes each member's embedding and its teammates' mean, so it needs no fixed size or global state.
- The mixer's output layer averages its hidden units instead of summing them.
- Double Q-learning on transitions instead of whole episodes. Members have no id input, and by default no memory.
- A member that is not deciding repeats its last action.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from unigym.algorithms.base import Algorithm, Metrics, OffPolicy, compute_td_target
from unigym.algorithms.team_base import CentralizedAlgorithm
from unigym.core.batch import Action, Batch
from unigym.core.settings import QSettings, Structural
from unigym.core.teams import TeamSpec
from unigym.core.types import Spec
from unigym.nets.critics import QNetwork
from unigym.nets.optimizer import Target
from unigym.nets.team_critic import TeamCritic
from unigym.nets.team_encoder import TeamEncoder, TeamFeatures


class QMIXSettings(QSettings):
    mixing: Structural[NonNegativeInt]
    """Hidden size of the mixing network. With 0, the members' Q-values are summed (VDN)."""
    state_bias: Structural[bool] = False
    """With `mixing: 0`, add a learned value of the team's state, which absorbs what no member observes."""
    greedy_n_step: Literal[False] = False  # a team's rows do not record which actions were greedy


def compute_mixed_value(q_values: Tensor, mixer_parameters: Tensor, alive_mask: Tensor) -> Tensor:
    """Return the team's Q-value, (rows,), from the members' `q_values` and `alive_mask`, both (rows, members).

    Args:
        mixer_parameters: (rows, members, 3 * width + 1): a member's input weights, and then the hidden bias, output
            weights and output bias, which are averaged over the living members.
    """
    width, alive_mask = mixer_parameters.shape[2] // 3, alive_mask.unsqueeze(2)
    input_weights, shared = (mixer_parameters * alive_mask).split([width, 2 * width + 1], 2)
    hidden_bias, output_weights, output_bias = (shared.sum(1) / alive_mask.sum(1).clamp(min=1)).split(width, 1)
    hidden = (input_weights.abs() * q_values.unsqueeze(2)).sum(1) + hidden_bias
    elu = hidden.relu() + (hidden - hidden.relu()).exp() - 1
    return (elu * output_weights.abs()).mean(1) + output_bias.squeeze(1)


class Mixer(nn.Module):
    """Maps the members' Q-values, (rows, members), to the team's, (rows,)."""

    def __init__(self, encoder: TeamEncoder, settings: QMIXSettings) -> None:
        super().__init__()
        self.width = width = settings.mixing
        has_network = width or settings.state_bias
        self.hypernetwork = TeamCritic(encoder, settings, output_size=3 * width + 1) if has_network else None

    def forward(self, team: TeamFeatures, q_values: Tensor) -> Tensor:
        if self.hypernetwork is None:
            return (q_values * team.alive_mask).sum(1)
        if not self.width:
            return ((q_values + self.hypernetwork(team).squeeze(2)) * team.alive_mask).sum(1)
        return compute_mixed_value(q_values, self.hypernetwork(team), team.alive_mask)


class QMIX(CentralizedAlgorithm, OffPolicy):
    Settings = QMIXSettings
    actions = ("discrete",)
    single_agent_algorithm, shares_rewards = "dqn", True
    settings: QMIXSettings

    def __init__(self, team_spec: TeamSpec, settings: QMIXSettings, policies: Sequence[Algorithm]) -> None:
        super().__init__(team_spec, settings, policies)
        for actor in self.actors:
            actor.steps = self.steps
        self.mixer = Mixer(self.encoder, settings)
        self.optimizer = self.adam(self.encoder, self.actors, self.mixer)
        self.target = Target(self.optimizer, settings.tau)

    @staticmethod
    def create_actor(input_size: int, spec: Spec, settings: QMIXSettings) -> QNetwork:
        return QNetwork(input_size, spec, settings, torch.zeros(()))

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        with torch.no_grad():
            target_encoder, target_actors, target_mixer = self.target.nets
            next_team = target_encoder(batch.next_seen)
            if self.settings.double:
                next_actions = _select_greedy_actions(self.actors, self.encoder(batch.next_seen), batch.next_mask)
            else:
                next_actions = _select_greedy_actions(target_actors, next_team, batch.next_mask)
            next_q_value = target_mixer(next_team, _compute_member_q_values(target_actors, next_team, next_actions))
            target = compute_td_target(batch.reward[:, 0], batch.discount[:, 0], next_q_value)

        team = self.encoder(batch.seen)
        q_value = self.mixer(team, _compute_member_q_values(self.actors, team, team.split_actions(batch.action)))
        metrics = self.fit(self.optimizer, batch, (q_value - target).unsqueeze(0))
        if delayed:
            self.target.follow()
        return metrics | {"policy/value": q_value}


def _select_greedy_actions(actors: Any, team: TeamFeatures, mask: Tensor) -> list[Action]:
    actions = team.apply_actors([actor.compute_greedy_action for actor in actors], mask)
    return [
        action._replace(discrete=torch.where(role.acting_mask > 0, action.discrete, role.last_action.discrete))
        for action, role in zip(actions, team.roles)
    ]


def _compute_member_q_values(actors: Any, team: TeamFeatures, actions: Sequence[Action]) -> Tensor:
    roles = zip(actors, team.roles, actions)
    return team.join_roles([actor.of(role.features, action).mean((1, 2)) for actor, role, action in roles])
