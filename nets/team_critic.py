"""A centralized critic whose parameters do not depend on the team's size."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unigym.core.batch import Action
from unigym.core.settings import ModelSettings
from unigym.nets.distributions import Branches
from unigym.nets.layers import MLP, Dense
from unigym.nets.team_encoder import TeamEncoder, TeamFeatures

JointActions = Sequence[tuple[Tensor, Tensor]]  # for each role: continuous actions, and one-hot discrete actions


class TeamCritic(nn.Module):
    """Maps each member's embedding, and the mean or attention-weighted mean of its teammates', to `output_size`."""

    teammate_mask: Tensor

    def __init__(
        self, encoder: TeamEncoder, settings: ModelSettings, *, use_attention: bool = False, output_size: int = 1
    ) -> None:
        super().__init__()
        team_spec = encoder.team_spec
        width, *head_sizes = settings.critic_hidden or settings.hidden or [64]
        branch_layouts = [Branches(role.spec.branches) for role in team_spec.roles]
        self.branches: Any = nn.ModuleList(branch_layouts)
        self.embed = nn.ModuleList(
            Dense(size + role.spec.continuous + branches.size + 3, width, bias_std=0.3)
            for size, role, branches in zip(encoder.feature_sizes, team_spec.roles, branch_layouts)
        )
        self.embed_state = Dense(team_spec.state_size, width, gain=0.3) if team_spec.state_size else None
        self.key = Dense(width, width, gain=width**-0.5) if use_attention else None
        self.head = MLP(2 * width, head_sizes or [width], output_size, "relu", layer_norm=settings.layer_norm)
        self.register_buffer("teammate_mask", 1 - torch.eye(team_spec.member_count), persistent=False)

    def encode_actions(self, actions: Sequence[Action]) -> JointActions:
        return [
            (action.continuous.clamp(-1, 1), branches.one_hot(action.discrete))
            for action, branches in zip(actions, self.branches)
        ]

    def forward(
        self, team: TeamFeatures, own_actions: JointActions | None = None, teammate_actions: JointActions | None = None
    ) -> Tensor:
        """Return (rows, members, output_size). The last action of a member that is not deciding is always an input.

        Args:
            own_actions: From which each member's output reads that member's action, if at all.
            teammate_actions: From which it reads the other members' actions, if at all.
        """
        own = self._embed_members(team, own_actions)
        teammates = own if teammate_actions is own_actions else self._embed_members(team, teammate_actions)
        x = torch.cat([own, self._pool_teammates(own, teammates, team.alive_mask.unsqueeze(2))], 2)
        return self.head(x.flatten(0, 1)).unflatten(0, x.shape[:2])

    def _embed_members(self, team: TeamFeatures, actions: JointActions | None) -> Tensor:
        embeddings, last_actions = [], self.encode_actions([role.last_action for role in team.roles])
        for index, role in enumerate(team.roles):
            action = _flatten_action(*last_actions[index]) * (1 - role.acting_mask)
            if actions is not None:
                action = action + _flatten_action(*actions[index]) * role.acting_mask
            embeddings.append(self.embed[index](torch.cat([role.features, action, role.flags], 1)))
        x = team.join_roles(embeddings) * team.alive_mask.unsqueeze(2)
        return torch.relu(x if self.embed_state is None else x + self.embed_state(team.state).unsqueeze(1))

    def _pool_teammates(self, own: Tensor, teammates: Tensor, alive_mask: Tensor) -> Tensor:
        """A zero embedding counts as one more teammate, so that the result also encodes their number."""
        teammates = teammates * alive_mask
        if self.key is None:
            return (teammates.sum(1, keepdim=True) - teammates) / (alive_mask.sum(1, keepdim=True) - alive_mask + 1)
        keys = self.key(teammates.flatten(0, 1)).view_as(teammates)
        scores = own @ keys.mT + (alive_mask.mT * self.teammate_mask - 1) * 1e9
        return torch.cat([scores, torch.zeros_like(alive_mask)], 2).softmax(2)[:, :, :-1] @ teammates


def _flatten_action(continuous: Tensor, one_hot: Tensor) -> Tensor:
    return torch.cat([continuous, one_hot.flatten(1)], 1)
