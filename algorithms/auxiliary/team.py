"""Auxiliary objectives in a team. They apply to single agents, so each role also stores its members' own rows."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from unigym.algorithms.auxiliary.cloning import BehavioralCloning
from unigym.algorithms.auxiliary.objectives import AuxiliaryObjectives, Objectives
from unigym.algorithms.auxiliary.rewards import RewardModuleGroup
from unigym.algorithms.model import Model
from unigym.buffers.storage import NO_PENDING_ROW, LinkedStorage
from unigym.buffers.team_batcher import MemberRows, TeamBatcher
from unigym.capture import ArrayOutputs
from unigym.core.types import grow_for_slots

_MAX_MEMBER_ROWS = 2**24 - 1  # a float32 column holds their indices


class MemberObjectives(AuxiliaryObjectives):
    """One role's objectives and rows, which persist when its team merges or grows.

    Attributes:
        storage: The members' rows, if there are reward modules. The column `team_row_index` holds the team's row
            from before each was added, and `member_index` its column in the team's rewards.
        training_storage: The rows that the modules are trained on.
        observed_row_count: Off-policy, the rows that the modules have seen.
    """

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        super().__init__(model, rng)
        self.storage = self.training_storage = LinkedStorage(model.spec, 0, 1024, ring=False)
        self.observed_row_count = 0
        self.is_pretrained = False

    def state_dict(self) -> dict[str, Any]:
        counters = {"is_pretrained": self.is_pretrained, "observed_row_count": self.observed_row_count}
        return super().state_dict() | counters | {"storage": self.storage.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.is_pretrained = state["is_pretrained"]
        if state["storage"]:
            self.storage.load_state_dict(state["storage"])
            self.observed_row_count = state.get("observed_row_count", 0)


class TeamObjectives(Objectives):
    """Runs each role's objectives on that role's rows. `model` is the team's."""

    def __init__(self, model: Model, roles: Sequence[MemberObjectives], batcher: TeamBatcher) -> None:
        self.model, self.rng, self.demos = model, roles[0].rng, None
        self.roles, self.registry = roles, batcher.registry
        self.reward_group: TeamRewardGroup = TeamRewardGroup(roles, batcher)
        for role in roles:
            for module in role.reward_group.modules.values():
                module.model_settings.gamma = model.settings.gamma  # for the value of absorbing states
            if role.cloning:  # the parameters have moved into this team's flat vector
                role.cloning = BehavioralCloning(role.model, model.algorithm, role.rng)

    @abstractmethod
    def prepare_storages(self, team_storage: LinkedStorage) -> None:
        """Drop the roles' transitions, which refer to a previous team's storage."""

    def on_team_rows(self, team_storage: LinkedStorage) -> None:
        """Called after each `team_storage.add`."""

    def add_member_rows(self, members: dict[int, MemberRows], team_storage: LinkedStorage, *, ended: bool) -> None:
        """Store `members` (by role index), each with its team's pending row. Call this before adding the team rows."""
        for role_index, (rows, outputs) in members.items():
            storage = self.roles[role_index].storage
            if not (self.roles[role_index].reward_group.modules and rows.size):
                continue
            is_registered = self.registry.is_registered(role_index, rows)
            teams, member_indices = self.registry.get_positions(role_index, rows)
            storage.add(rows._replace(first=rows.first | ~is_registered), None, ended=ended)
            storage.write_actions(outputs)
            pending = grow_for_slots(team_storage.pending_indices, teams, NO_PENDING_ROW)[teams]
            team_rows = np.where(is_registered & (pending >= 0), pending % team_storage.capacity, -1)
            role_offset = sum(self.registry.member_counts[:role_index])
            storage.get_or_add_column("team_row_index")[storage.last_indices] = team_rows
            storage.get_or_add_column("member_index")[storage.last_indices] = role_offset + member_indices
            self._link_member_rows(storage, team_storage, team_rows, role_offset + member_indices)

    def run_pretraining(self, storage: LinkedStorage) -> None:
        for role in self.roles:
            if not role.is_pretrained:
                role.run_pretraining(role.storage)
                role.is_pretrained = True

    def run_updates(self, storage: LinkedStorage, update_count: int) -> None:
        for role in self.roles:
            role.run_updates(role.training_storage, update_count)

    def pop_results(self) -> list[ArrayOutputs]:
        return [results for role in self.roles for results in role.pop_results()]

    def state_dict(self) -> dict[str, Any]:
        return {"roles": [role.state_dict() for role in self.roles]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for role, role_state in zip(self.roles, state["roles"]):
            role.load_state_dict(role_state)

    def _link_member_rows(
        self, storage: LinkedStorage, team_storage: LinkedStorage, team_rows: np.ndarray, member_indices: np.ndarray
    ) -> None:
        """Called after each `add` to a role's `storage`."""


class TeamRolloutObjectives(TeamObjectives):
    """Adds the modules' rewards to each rollout once."""

    def prepare_storages(self, team_storage: LinkedStorage) -> None:
        for role in self.roles:
            role.storage.clear_links()

    def run_pretraining(self, storage: LinkedStorage) -> None:
        super().run_pretraining(storage)
        self.prepare_storages(storage)  # as the learner drops the team's warm-up rows

    def add_rewards(self, rollout: LinkedStorage, indices: np.ndarray) -> None:
        for role in self.roles:
            storage = role.training_storage = role.storage
            if not storage.transition_count:
                continue
            role.storage = storage.create_successor()
            storage.reward[:] = 0
            starts = np.flatnonzero(storage.next_indices[: len(storage)] >= 0)
            role.add_rewards(storage, starts)
            next_indices = storage.next_indices[starts]
            team_rows = storage.columns["team_row_index"][next_indices].astype(np.int64)
            member_indices = storage.columns["member_index"][next_indices].astype(np.int64)
            rewards = np.zeros_like(rollout.reward)
            np.add.at(rewards, (rollout.next_indices[team_rows.clip(-1)], member_indices), storage.reward[next_indices])
            rewards[-1] = 0  # the sentinel row received the rewards of team rows that have no successor
            rollout.reward += self.reward_group.share_rewards(rewards)


class TeamReplayObjectives(TeamObjectives):
    """Keeps a ring of each role's rows beside the team's replay, so that the modules score them when they are sampled.

    The replay's column `member_starts`, (rows, members), holds the role's row whose transition ended during the team's
    transition from each row, or -1.
    """

    def prepare_storages(self, team_storage: LinkedStorage) -> None:
        for role, member_count in zip(self.roles, self.registry.member_counts):
            capacity = min(team_storage.capacity * member_count, _MAX_MEMBER_ROWS) if role.reward_group.modules else 1
            role.storage = role.training_storage = LinkedStorage(role.model.spec, 0, capacity, ring=True)
            role.observed_row_count = 0

    def on_team_rows(self, team_storage: LinkedStorage) -> None:
        if self.reward_group.modules:
            _get_member_starts(team_storage)[team_storage.last_indices] = -1

    def add_rewards(self, rollout: LinkedStorage, indices: np.ndarray) -> None:
        raise TypeError("A replay is scored by reward_group.compute_rewards, when it is sampled.")

    def state_dict(self) -> dict[str, Any]:
        omitted = {} if getattr(self.model.settings, "save_replay", True) else {"storage": None}
        return {"roles": [role.state_dict() | omitted for role in self.roles]}

    def _link_member_rows(
        self, storage: LinkedStorage, team_storage: LinkedStorage, team_rows: np.ndarray, member_indices: np.ndarray
    ) -> None:
        starts = storage.previous_indices[storage.last_indices]
        is_linked = (starts >= 0) & (team_rows >= 0)
        _get_member_starts(team_storage)[team_rows[is_linked], member_indices[is_linked]] = starts[is_linked]


class TeamRewardGroup(RewardModuleGroup):
    """The reward modules of all roles, as an off-policy learner uses them. The roles train and save them."""

    def __init__(self, roles: Sequence[MemberObjectives], batcher: TeamBatcher) -> None:
        self.roles, self.batcher = roles, batcher
        self.modules = {
            f"{role.model.behavior}/{name}": module
            for role in roles
            for name, module in role.reward_group.modules.items()
        }

    def observe_rows(self, storage: LinkedStorage, indices: np.ndarray) -> None:
        for role in self.roles:
            if len(new_indices := role.storage.get_indices_since(role.observed_row_count)):
                role.reward_group.observe_rows(role.storage, new_indices)
                role.observed_row_count = role.storage.added_count

    def compute_rewards(self, storage: LinkedStorage, indices: np.ndarray) -> np.ndarray:
        """Return the rewards of the team's transitions from `indices`: (rows, members), or (rows, 1) if shared."""
        all_starts = _get_member_starts(storage)[indices].astype(np.int64)
        role_starts = np.split(all_starts, np.cumsum(self.batcher.registry.member_counts[:-1], dtype=int), 1)
        parts = [np.zeros(starts.shape, np.float32) for starts in role_starts]
        for role, starts, rewards in zip(self.roles, role_starts, parts):
            if not role.storage.transition_count:
                continue
            # If members respawn often, the role's ring overwrites a row before the team's does.
            team_rows = role.storage.columns["team_row_index"][role.storage.next_indices[starts]]
            is_stored = role.storage.is_complete(starts) & (team_rows == indices.astype(np.float32)[:, None])
            if is_stored.any():
                rewards[is_stored] = role.reward_group.compute_rewards(role.storage, starts[is_stored])
        return self.share_rewards(np.concatenate(parts, 1))

    def share_rewards(self, rewards: np.ndarray) -> np.ndarray:
        """Give each member the sum of `rewards`, (rows, members), if the algorithm shares individual rewards."""
        return rewards.sum(1, keepdims=True) if self.batcher.shares_rewards else rewards


def _get_member_starts(team_storage: LinkedStorage) -> np.ndarray:
    return team_storage.get_or_add_column("member_starts", (team_storage.spec.member_count,))
