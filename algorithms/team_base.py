"""Centralized training with decentralized execution: each behavior acts alone, and its team learns as one agent."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unigym.algorithms.base import Algorithm, OnPolicy
from unigym.core.batch import ACTION_LOG_PROBS, Batch
from unigym.core.settings import ModelSettings
from unigym.core.teams import TeamSpec
from unigym.core.types import Spec
from unigym.nets.actors import Actor
from unigym.nets.team_encoder import TeamEncoder

_INACTIVE_LOG_PROB = 1e6


class MemberPolicy(Algorithm):
    """One behavior's encoder and actor, which are all that inference and export need."""

    def __init__(self, spec: Spec, settings: ModelSettings, algorithm_class: type["CentralizedAlgorithm"]) -> None:
        super().__init__(spec, settings)
        self.actor = algorithm_class.create_actor(self.encoder.size, spec, settings)


class CentralizedAlgorithm(Algorithm):
    """Precedes `OnPolicy` or `OffPolicy` among the base classes. Its weights must not depend on the member count.

    Attributes:
        single_agent_algorithm: The name to suggest for agents without teammates, or None if it supports them.
        shares_rewards: Whether each member receives all members' individual rewards, besides the group reward.
        actors: One per role.
    """

    is_centralized = True
    single_agent_algorithm: ClassVar[str | None]
    shares_rewards: ClassVar[bool]

    encoder: Any  # a `TeamEncoder`

    def __init__(self, team_spec: TeamSpec, settings: ModelSettings, policies: Sequence[Algorithm]) -> None:
        encoder = TeamEncoder(team_spec, [policy.encoder for policy in policies], settings.normalize)
        super().__init__(team_spec.spec, settings, encoder)
        self.actors: Any = nn.ModuleList(policy.actor for policy in policies)

    @staticmethod
    def create_actor(input_size: int, spec: Spec, settings: Any) -> Actor:
        """Create one role's actor. `settings` is an instance of the subclass's `Settings`."""
        raise NotImplementedError

    @classmethod
    def create_for_behavior(cls, spec: Spec, settings: ModelSettings) -> Algorithm:
        return MemberPolicy(spec, settings, cls)


class CentralizedOnPolicy(CentralizedAlgorithm, OnPolicy):
    """With `vtrace`, the clip range is centered on the policy at the start of the iteration.

    Centered on a worker's older policy, it pulls each update back to that one, and teams then fail to coordinate.
    """

    recenters_clipping = True

    def compute_log_probs(self, batch: Batch) -> dict[str, Tensor]:
        """`log_prob` is (rows, members). For a member that does not decide it is so high that V-trace's ratio is 1."""
        team = self.encoder(batch.seen)
        roles = list(zip(team.apply_actors(self.actors, batch.mask), team.split_actions(batch.action)))
        log_probs = team.join_roles([policy.log_prob(action) for policy, action in roles])
        columns = {"log_prob": torch.where(team.acting_mask > 0, log_probs, _INACTIVE_LOG_PROB)}
        if self.settings.stores_action_log_probs:
            kinds = zip(*(policy.compute_action_log_probs(action) for policy, action in roles))
            for name, parts in zip(ACTION_LOG_PROBS, kinds):
                columns[name] = torch.cat([part.unflatten(0, (len(log_probs), -1)).flatten(1) for part in parts], 1)
        return columns
