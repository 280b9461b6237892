"""A run's learners, one per behavior."""

import logging
import sys
from collections.abc import Callable, Collection
from statistics import fmean
from typing import Any

import torch

from unigym.algorithms import algorithms
from unigym.algorithms.auxiliary.objectives import AuxiliaryObjectives
from unigym.algorithms.model import Model
from unigym.checkpoints.schema import Checkpoint
from unigym.core.errors import UsageError
from unigym.core.types import Spec, strip_team_id
from unigym.loops.learners.base import BehaviorLearner, create_behavior_rng
from unigym.loops.learners.team import get_learner_class
from unigym.loops.learners.team_member import TeamDirectory, TeamMember
from unigym.loops.models import check_spec, create_model, describe_changes, load_weights
from unigym.loops.progress import BehaviorProgress
from unigym.loops.state import TrainerState
from unigym.settings.config import BehaviorConfig, Config

log = logging.getLogger("unigym")

_MAX_ABSENT_STEPS = 10_000  # until then, a behavior may only be late to appear

# Takes a new learner, and the names of the behaviors that are known so far.
LearnerHook = Callable[[BehaviorLearner, Collection[str]], None]


class LearnerGroup(dict[str, BehaviorLearner]):
    """Creates a learner when its behavior first appears.

    Attributes:
        model_hooks: Called for every model, before its learner is created.
        setup_hooks: Called for every learner, before any weights or state are loaded.
        initialization_hooks: Called next for a learner that is not restored from a checkpoint, with all known specs.
    """

    def __init__(self, config: Config, state: TrainerState) -> None:
        super().__init__()
        self.config, self.state = config, state
        self.device = config.run.device  # of new models
        self.model_hooks: list[Callable[[Model], None]] = []
        self.setup_hooks: list[LearnerHook] = []
        self.initialization_hooks: list[Callable[[BehaviorLearner, dict[str, Spec]], None]] = []
        self._team_directory = TeamDirectory(config.seed)
        self._resume_steps: dict[str, int] = {}  # by restored behavior: its own step count at the resume
        self._first_step = 0

    @property
    def is_warming_up(self) -> bool:
        return any(learner.progress.is_warming_up for learner in self.values())

    @property
    def is_finished(self) -> bool:
        """Whether every behavior has used up its own `max_steps`, except those that have left the environment."""
        unfinished = [name for name, learner in self.items() if not learner.progress.is_finished]
        return len(unfinished) < len(self) and all(map(self._is_removed, unfinished))

    def get_or_create_learner(self, behavior: str, specs: dict[str, Spec]) -> BehaviorLearner:
        if behavior in self:
            check_spec(behavior, self[behavior].model.spec, specs[behavior])
        else:
            learner = self._create_learner(behavior, specs[behavior], specs)
            for hook in self.initialization_hooks:
                hook(learner, specs)
        return self[behavior]

    def restore_learner(self, checkpoint: Checkpoint) -> None:
        behavior = checkpoint.behavior
        learner = self._create_learner(behavior, checkpoint.spec, ())
        if bool(checkpoint.settings["self_play"]) != bool(learner.model.settings.self_play):
            raise UsageError(f"self_play cannot be turned on or off for {behavior} in a resume. Use --load instead.")
        load_weights(learner.model, checkpoint)
        learner.load_state_dict(checkpoint.learner_state)
        self._resume_steps[behavior], self._first_step = learner.progress.step_count, checkpoint.steps
        for change in describe_changes(learner.model, checkpoint).values():
            log.info("%s: %s", behavior, change)

    def run_updates(self, should_pause: Callable[[], bool]) -> None:
        for learner in self.values():
            learner.run_updates(should_pause)

    def end_warm_up(self) -> None:
        for learner in self.values():
            learner.end_warm_up()

    def get_progress(self, behavior: str | None = None) -> float:
        """Return the used fraction of the budget of `behavior` (without a team id), or the largest of any."""
        matching = [learner for name, learner in self.items() if behavior in (None, strip_team_id(name))]
        return max((learner.progress.get_fraction() for learner in matching), default=self._get_run_fraction())

    def average_over_teams(self, scores: dict[str, float]) -> dict[str, float]:
        """Give teammates their mean score, so that their best models come from the same step."""
        return {name: fmean(scores[other] for other in self[name].teammates if other in scores) for name in scores}

    def get_resolved_settings(self) -> dict[str, Any]:
        """Return the contents of `config.yaml`."""
        models = {name: learner.model for name, learner in self.items()}
        return self.config.to_dict({name: BehaviorConfig(m.algorithm_name, m.settings) for name, m in models.items()})

    def _is_removed(self, behavior: str) -> bool:
        """Return whether a restored behavior has made no decision for long since the resume."""
        is_idle = self[behavior].progress.step_count == self._resume_steps.get(behavior)
        return is_idle and self.state.step_count - self._first_step >= _MAX_ABSENT_STEPS

    def _get_run_fraction(self) -> float:
        return self.state.step_count / total_steps if (total_steps := self.config.run.total_steps) else 0

    def _create_learner(self, behavior: str, spec: Spec, known_behaviors: Collection[str]) -> BehaviorLearner:
        if sys.platform != "linux" and (clashes := [name for name in self if name.casefold() == behavior.casefold()]):
            raise UsageError(f"The behaviors {clashes[0]!r} and {behavior!r} would share a directory. Rename one.")
        config = self.config.get_behavior_config(behavior, spec)
        run = self.config.run.model_copy(update={"device": self.device})
        is_centralized = algorithms[config.algorithm].is_centralized
        if is_centralized and (role := next(iter(self._team_directory.roles.values()), None)):
            run = run.model_copy(update={"device": str(role.model.device)})
        model, rng = create_model(behavior, spec, config, run), create_behavior_rng(self.config.seed, behavior)
        for model_hook in self.model_hooks:
            model_hook(model)
        progress = BehaviorProgress(model.settings.max_steps, self._get_run_fraction)
        if model.settings.frozen:  # a team's optimizer would update even a member without a budget
            progress = BehaviorProgress(0, self._get_run_fraction, warmup_end_step=0)
            model.algorithm.requires_grad_(False)
        if is_centralized:
            self[behavior] = TeamMember(model, progress, rng, self._team_directory)
        else:
            self[behavior] = get_learner_class(model)(model, AuxiliaryObjectives(model, rng), progress, rng)
        for hook in self.setup_hooks:
            hook(self[behavior], known_behaviors)
        torch.set_num_threads(max(learner.model.thread_count for learner in self.values()))
        log.info("%s: %s; %s on %s", behavior, spec, model.algorithm_name, model.device)
        return self[behavior]
