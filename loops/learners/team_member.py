"""A behavior that acts alone and learns with its team, and the grouping of such behaviors."""

import logging
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from unigym.algorithms.auxiliary.team import MemberObjectives
from unigym.algorithms.model import Model
from unigym.buffers.team_batcher import MemberRows
from unigym.capture import ArrayOutputs, Arrays
from unigym.core.errors import UsageError
from unigym.core.types import Rows, strip_team_id
from unigym.loops.learners.base import BehaviorLearner
from unigym.loops.learners.team import Role, TeamLearner
from unigym.loops.progress import BehaviorProgress
from unigym.settings.compatibility import find_single_agent_alternative

_MAX_GROUP_COUNT = 100_000

log = logging.getLogger("unigym")


class TeamDirectory:
    """Maps behaviors to their `TeamLearner`. Behaviors with one algorithm merge once they are seen in one group."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.roles: dict[str, Role] = {}
        self.teams: dict[str, TeamLearner] = {}
        self._group_owners: dict[tuple[str, int], str] = {}  # by algorithm and group id

    def create_team(self, behaviors: Sequence[str], **options: Any) -> TeamLearner:
        """Move `behaviors` to a new team. `options` are passed to `TeamLearner`."""
        team = TeamLearner([self.roles[name] for name in sorted(behaviors)], self.seed, **options)
        self.teams |= dict.fromkeys(behaviors, team)
        return team

    def merge_teams(self, behavior: str, group_ids: np.ndarray) -> None:
        if len(self._group_owners) > _MAX_GROUP_COUNT:
            self._group_owners.clear()
        for group_id in set(group_ids.tolist()) - {0}:
            owner = self._group_owners.setdefault((self.roles[behavior].model.algorithm_name, group_id), behavior)
            if (first := self.teams[owner]) is not (second := self.teams[behavior]):
                team = self.create_team(
                    [*first.behaviors, *second.behaviors],
                    update_count=max(first.learner.update_count, second.learner.update_count),
                    initial_weights=[*first.initial_weights, *second.initial_weights],
                )
                _log_merge(*team.models)


def _log_merge(first: Model, *others: Model) -> None:
    names = ", ".join(model.behavior for model in others)
    log.info("%s and %s learn together, by the settings of %s.", first.behavior, names, first.behavior)
    for model, key in product(others, ("gamma", "reward_scale", "reward_clip")):
        if (value := getattr(first.settings, key)) != getattr(model.settings, key):
            log.warning("A team has one %s, so %s takes %s in place of its own.", key, model.behavior, value)


class MemberWriter:
    """Passes one behavior's rows to its current team."""

    def __init__(self, role: Role, directory: TeamDirectory) -> None:
        self.model, self.progress, self.directory = role.model, role.progress, directory
        self._has_teammates = False
        self.memory: Arrays = {}  # the recurrent state before the deciding rows

    def add(self, rows: Rows, memory: np.ndarray | None, *, ended: bool) -> None:
        if ended:
            team, role_index = self._get_team()
            is_member = team.batcher.registry.is_registered(role_index, rows)
            team.ended[role_index] = MemberRows(
                rows.take(is_member), {} if memory is None else {"memory": memory[is_member]}
            )
            return
        self.memory = {} if memory is None else {"memory": memory}
        if rows.team and (not self._has_teammates or rows.first.any()):
            self.directory.merge_teams(self.model.behavior, rows.team.group)
        if not self._has_teammates:
            self._has_teammates = bool(rows.team and rows.team.group.any())
            self._check_teammates()

    def write_actions(self, rows: Rows, outputs: ArrayOutputs) -> None:
        team, role_index = self._get_team()
        next_memory = {"next_memory": outputs["memory"]} if "memory" in outputs else {}
        team.deciding[role_index] = MemberRows(rows, {**outputs, **next_memory, **self.memory})
        self.progress.add_steps(rows.size)

    def _get_team(self) -> tuple[TeamLearner, int]:
        team = self.directory.teams[self.model.behavior]
        return team, team.behaviors.index(self.model.behavior)

    def _check_teammates(self) -> None:
        behavior, name = self.model.behavior, self.model.algorithm_name
        if not self._has_teammates and (alternative := find_single_agent_alternative(name)):
            raise UsageError(
                f"{name} is for teams, and the agents of {behavior} have no teammates. Use {alternative}. It can be "
                f"set for them alone, as behaviors.{strip_team_id(behavior)}.algorithm. If a Unity scene has teams "
                "but no groups, set unity.area_size."
            )


class TeamMember(BehaviorLearner):
    objectives: MemberObjectives
    writer: MemberWriter

    def __init__(
        self, model: Model, progress: BehaviorProgress, rng: np.random.Generator, directory: TeamDirectory
    ) -> None:
        role = directory.roles[model.behavior] = Role(model, MemberObjectives(model, rng), progress)
        super().__init__(model, role.objectives, progress, rng)
        self.directory, self.writer = directory, MemberWriter(role, directory)
        directory.create_team([model.behavior])

    @property
    def team(self) -> TeamLearner:
        return self.directory.teams[self.model.behavior]

    @property
    def update_count(self) -> int:  # type: ignore[override]
        return self.team.learner.update_count

    @property
    def teammates(self) -> list[str]:
        return self.team.behaviors

    @property
    def has_rows(self) -> bool:
        return self.team.learner.has_rows

    def run_updates(self, should_pause: Callable[[], bool]) -> None:
        progress = self.progress
        if self.objectives.cloning and progress.warmup_end_step is not None:
            # Cloning decays by the behavior's own steps, since a team's count restarts when it grows.
            self.model.algorithm.steps.fill_(progress.step_count - progress.warmup_end_step)
        self.team.run_updates(should_pause)
        if progress.warmup_end_step is None and self.team.learner.progress.warmup_end_step is not None:
            progress.warmup_end_step = progress.step_count

    def end_warm_up(self) -> None:
        if self.progress.warmup_end_step is None:
            self.progress.warmup_end_step = self.progress.step_count
            self.team.learner.end_warm_up()

    def collect_metrics(self) -> dict[str, float]:
        return self.team.learner.collect_metrics()

    def get_team_weights(self) -> dict[str, Any]:
        return self.team.get_weights()

    def inherit_training(self, update_count: int, team_weights: dict[str, Any] | None) -> None:
        initial_weights = [team_weights] if team_weights else []
        self.directory.create_team([self.model.behavior], update_count=update_count, initial_weights=initial_weights)

    def state_dict(self) -> dict[str, Any]:
        """The team's state is stored with the member that is restored last."""
        last = [name for name in self.directory.roles if name in self.teammates][-1]
        team = self.team.state_dict() if last == self.model.behavior else None
        return super().state_dict() | {"team": team, "pending_memory": self.writer.memory}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.writer.memory = {name: np.asarray(array).copy() for name, array in state.get("pending_memory", {}).items()}
        if saved := state["team"]:
            layout = {key: saved[key] for key in ("member_counts", "state_size")}
            self.directory.create_team(saved["behaviors"], **layout).load_state_dict(saved)
