"""Centralized learning for the behaviors that play in the same teams."""

import logging
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple, cast

import torch

from unigym.algorithms import algorithms
from unigym.algorithms.auxiliary.team import MemberObjectives, TeamReplayObjectives, TeamRolloutObjectives
from unigym.algorithms.base import OnPolicy
from unigym.algorithms.model import Model
from unigym.algorithms.team_base import CentralizedAlgorithm
from unigym.buffers.team_batcher import MemberRows, TeamBatcher
from unigym.capture import Arrays
from unigym.core.errors import UsageError
from unigym.core.seeding import derive_seed
from unigym.core.teams import RoleSpec, TeamSpec
from unigym.core.trees import map_leaves
from unigym.core.types import Rows, strip_team_id
from unigym.loops.learners.base import Learner, create_behavior_rng
from unigym.loops.learners.off_policy import OffPolicyLearner
from unigym.loops.learners.on_policy import OnPolicyLearner
from unigym.loops.progress import BehaviorProgress

_MIN_BATCH_ROWS = 16  # however large the team

log = logging.getLogger("unigym")


class Role(NamedTuple):
    """One behavior's state in a team. It outlives the teams as they merge and grow."""

    model: Model
    objectives: MemberObjectives
    progress: BehaviorProgress


def get_learner_class(model: Model) -> type[OnPolicyLearner | OffPolicyLearner]:
    return OnPolicyLearner if isinstance(model.algorithm, OnPolicy) else OffPolicyLearner


def get_team_algorithm(model: Model) -> type[CentralizedAlgorithm]:
    return cast(type[CentralizedAlgorithm], algorithms[model.algorithm_name])


def _stores_action_log_probs(models: Sequence[Model]) -> bool:
    """A team has one loss, so it is per action only if every behavior records per-action log-probabilities."""
    return all(model.settings.stores_action_log_probs for model in models)


def _create_team_model(team_spec: TeamSpec, models: Sequence[Model]) -> Model:
    """Combine the behaviors' own networks with centralized critics, under the first behavior's settings."""
    model, settings = copy(models[0]), models[0].settings
    memory = next((each.settings.memory for each in models if each.settings.memory), None)
    # Any member's reward modules turn off the normalization of the team's rewards, as they do for a single agent.
    rewards = {name: values for each in models for name, values in each.settings.rewards.items() if values}
    changes: dict[str, Any] = {"memory": memory, "max_steps": None, "rewards": rewards, "cloning": None}
    if settings.stores_action_log_probs:
        changes["per_action_loss"] = _stores_action_log_probs(models)
    min_row_count = max(_MIN_BATCH_ROWS, model.min_window_count * (memory.window if memory else 1))
    for key, decision_count in settings.model_dump(include={"batch_size", "rollout"}).items():
        # A team's row holds one decision per member.
        changes[key] = max(decision_count // team_spec.member_count, min(decision_count, min_row_count))
    model.spec, model.settings = team_spec.spec, settings.model_copy(update=changes)
    with model.device:
        model.algorithm = get_team_algorithm(model)(team_spec, model.settings, [each.algorithm for each in models])
    return model


def _weights_fit(weights: dict[str, Any], model: Model) -> bool:
    expected = model.algorithm.state_dict()
    return weights.keys() == expected.keys() and all(weights[name].shape == expected[name].shape for name in expected)


class TeamLearner:
    """Assembles its members' rows into one row per team, from which an ordinary learner learns.

    Args:
        roles: Sorted by behavior name.
        initial_weights: Results of `get_weights` from other runs. The first that fits is loaded.
        member_counts: The size of each role, by default 1. It grows with the teams.
        state_size: The size of the global state.
    """

    learner: Learner

    def __init__(
        self,
        roles: Sequence[Role],
        seed: int,
        update_count: int = 0,
        initial_weights: Sequence[dict[str, Any]] = (),
        member_counts: Sequence[int] = (),
        state_size: int = 0,
    ) -> None:
        self.roles, self.seed, self.initial_weights = roles, seed, list(initial_weights)
        self.models = [role.model for role in roles]
        self.behaviors = [model.behavior for model in self.models]
        specs = [model.spec for model in self.models]
        self.batcher = TeamBatcher(
            specs,
            [model.memory_size for model in self.models],
            TeamSpec(tuple(map(RoleSpec, specs, member_counts or [1] * len(specs))), state_size),
            shares_rewards=get_team_algorithm(self.models[0]).shares_rewards,
            per_action=_stores_action_log_probs(self.models),
        )
        # The members' rows since the last `assemble_rows`, by role index.
        self.ended: dict[int, MemberRows] = {}
        self.deciding: dict[int, MemberRows] = {}
        self._has_new_rows = False
        self._saved_episodes: dict[str, Any] | None = None
        self._create_learner(update_count, self.initial_weights)

    def assemble_rows(self) -> None:
        """Move the members' rows of one step to the buffer, as team rows."""
        self._assemble_ended_rows()
        deciding, self.deciding = self.deciding, {}
        if not deciding or self._is_finished():
            return
        self.objectives.add_member_rows(deciding, self.learner.buffer.storage, ended=False)
        rows, outputs = self.batcher.add_deciding(deciding)
        if self.batcher.team_spec != self.team_spec:
            self._resize_team()
        self._write_rows(rows, outputs, ended=False)
        self.learner.buffer.write_actions(rows, outputs)
        self.learner.progress.add_steps(sum(member.rows.size for member in deciding.values()))
        self._has_new_rows = True

    def run_updates(self, should_pause: Callable[[], bool]) -> None:
        """A local collector's rows are assembled here, so that this work also overlaps with the simulator."""
        self.assemble_rows()
        if self._has_new_rows:
            self._has_new_rows = False
            self.learner.run_updates(should_pause)
            if self.learner.latest_results:  # the initial weights are now out of date
                self.initial_weights.clear()

    def continue_episodes(self) -> None:
        """Call this after `load_state_dict` if the environment has restored its open episodes."""
        if self._saved_episodes:
            self.batcher.load_state_dict(self._saved_episodes)

    def get_weights(self) -> dict[str, Any]:
        weights = self.learner.model.algorithm.state_dict()
        return {
            "roles": list(map(strip_team_id, self.behaviors)),
            "state_size": self.team_spec.state_size,
            "weights": {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()},
        }

    def state_dict(self) -> dict[str, Any]:
        self._assemble_ended_rows()
        layout = {"behaviors": self.behaviors, "member_counts": self.batcher.registry.member_counts}
        return (
            self.get_weights() | layout | {"learner": self.learner.state_dict(), "episodes": self.batcher.state_dict()}
        )

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not _weights_fit(state["weights"], self.learner.model):
            raise UsageError(
                f"The saved critics of {self.behaviors[0]} do not fit. Keep critic_hidden, critics and mixing as "
                "they were, or start a new run with --load."
            )
        self.learner.model.algorithm.load_state_dict(state["weights"])
        self.learner.load_state_dict(state["learner"])
        # The arrays are copied, or they would keep the checkpoint file mapped.
        self._saved_episodes = map_leaves(state.get("episodes"), torch.Tensor, torch.clone)

    def _is_finished(self) -> bool:
        return all(role.progress.is_finished for role in self.roles)

    def _assemble_ended_rows(self) -> None:
        ended, self.ended = self.ended, {}
        if ended and not self._is_finished():
            self.objectives.add_member_rows(ended, self.learner.buffer.storage, ended=True)
            self._write_rows(*self.batcher.add_ended(ended), ended=True)

    def _resize_team(self) -> None:
        """The weights suit any number of members, but the stored rows do not."""
        if self.learner.progress.warmup_end_step is not None:
            names, size = " and ".join(self.behaviors), self.batcher.team_spec.member_count
            log.info("A team of %s has grown to %d members. Its buffer starts empty again.", names, size)
        update_count = self.learner.update_count
        self._create_learner(update_count, [self.get_weights()] * bool(update_count) + self.initial_weights)

    def _create_learner(self, update_count: int, candidate_weights: list[dict[str, Any]]) -> None:
        self.team_spec = self.batcher.team_spec
        model = _create_team_model(self.team_spec, self.models)
        for saved in candidate_weights:
            if saved["roles"] == list(map(strip_team_id, self.behaviors)) and _weights_fit(saved["weights"], model):
                model.algorithm.load_state_dict(saved["weights"])
                break
        objectives_class = TeamRolloutObjectives if isinstance(model.algorithm, OnPolicy) else TeamReplayObjectives
        self.objectives = objectives_class(model, [role.objectives for role in self.roles], self.batcher)
        progress = BehaviorProgress(get_run_fraction=self.roles[0].progress.get_fraction)
        rng = create_behavior_rng(derive_seed("team", self.seed), model.behavior)
        self.learner = get_learner_class(model)(model, self.objectives, progress, rng)
        self.learner.update_count = update_count
        self.objectives.prepare_storages(self.learner.buffer.storage)
        for member_model in self.models:  # their weights have moved into the new optimizer's flat vector
            member_model.clear_function_caches()

    def _write_rows(self, rows: Rows, outputs: Arrays, *, ended: bool) -> None:
        if not rows.size:
            return
        memory = None
        if self.learner.model.memory_size:
            memory = outputs["memory"].copy()
            memory[rows.first] = 0
        self.learner.buffer.add(rows, memory, ended=ended)
        self.objectives.on_team_rows(self.learner.buffer.storage)
