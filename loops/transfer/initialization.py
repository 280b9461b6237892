"""Starts a new learner from a checkpoint: copies what fits, distills a policy that does not, and reports which."""

import logging
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from math import ceil, log
from typing import Any

from torch import Tensor, nn

from unigym.algorithms import algorithms
from unigym.algorithms.model import Model
from unigym.checkpoints.importers.mlagents import ImportedCheckpoint
from unigym.checkpoints.schema import Checkpoint
from unigym.core.errors import UsageError
from unigym.core.settings import EpsilonGreedySettings, OffPolicySettings, OnPolicySettings
from unigym.core.types import strip_team_id
from unigym.loops.learners.base import BehaviorLearner
from unigym.loops.models import describe_changes, is_spec_compatible, load_weights
from unigym.loops.transfer.distillation import Distillation
from unigym.loops.transfer.models import (
    adapt_model,
    adapt_team_weights,
    has_same_structure,
    have_same_policy,
    load_cpu_model,
)
from unigym.nets.optimizer import Target
from unigym.nets.temperature import Temperature
from unigym.nets.transfer.correspondence import Correspondence
from unigym.nets.transfer.networks import NetworkTransfer, reset_targets
from unigym.settings.run import RunSettings

_CRITIC_WARMUP_ROLLOUTS, _CRITIC_WARMUP_UPDATES = 2, 1000
_MAX_TEMPERATURE = 0.01  # a higher one would widen a trained policy before the critics can oppose that

# Returns a teammate's checkpoint and its correspondence to the environment, if it has one.
RoleLookup = Callable[[str], tuple[Checkpoint, Correspondence] | None]

logger = logging.getLogger("unigym")


class Initialization:
    """Loads `checkpoint` into `learner`, and adapts the settings that the first updates depend on.

    Args:
        given_keys: The settings that the user has set, which are not adapted.

    Attributes:
        distillation: If not None, the caller must run it.
    """

    def __init__(
        self,
        learner: BehaviorLearner,
        checkpoint: Checkpoint,
        correspondence: Correspondence,
        run: RunSettings,
        given_keys: Collection[str],
    ) -> None:
        self.learner, self.model, self.checkpoint = learner, learner.model, checkpoint
        self.correspondence, self.run, self.given_keys = correspondence, run, given_keys
        self.distillation: Distillation | None = None
        self._budget = min(self.model.settings.max_steps or sys.maxsize, run.total_steps or sys.maxsize)
        self._is_imported = isinstance(checkpoint, ImportedCheckpoint)
        self._has_same_structure = has_same_structure(self.model, checkpoint)

    def load_weights(self, find_role: RoleLookup) -> None:
        model, checkpoint, correspondence = self.model, self.checkpoint, self.correspondence
        if correspondence.is_unrelated:
            raise UsageError(
                f"The saved model of {model.behavior} is for [{checkpoint.spec}], but the environment has "
                f"[{model.spec}], and too little corresponds. Set load_mapping, or start without these weights."
            )
        if isinstance(checkpoint, ImportedCheckpoint) and checkpoint.assumptions:
            logger.info("  The checkpoint has no sensor names. Assuming that %s.", " and ".join(checkpoint.assumptions))
            self.checkpoint = replace(checkpoint, assumptions=[])
        for change in correspondence.changes:
            logger.info("  %s", change)
        self._set_default("critic_warmup_steps", 0)
        if checkpoint.trained:
            self._set_default("warmup", "policy")
        team_weights = self._get_team_weights(find_role)
        if self._is_unchanged():
            load_weights(model, checkpoint)
            if checkpoint.team and not team_weights:
                self._warm_up_critics()
        else:
            self._transfer_weights(has_team_critics=bool(team_weights))
        self.learner.inherit_training(checkpoint.updates, team_weights)

    def _is_unchanged(self) -> bool:
        correspondence, sensors = self.correspondence, zip(self.checkpoint.spec.sensors, self.model.spec.sensors)
        has_same_hints = all((a.is_table, a.category_count) == (b.is_table, b.category_count) for a, b in sensors)
        is_same_spec = correspondence.has_same_observations and correspondence.has_same_actions and has_same_hints
        is_same_spec = is_same_spec and is_spec_compatible(self.checkpoint.spec, self.model.spec)
        return is_same_spec and self._has_same_structure and not self._is_imported

    def _transfer_weights(self, *, has_team_critics: bool) -> None:
        model, algorithm, correspondence = self.model, self.model.algorithm, self.correspondence
        saved, initial_weights = load_cpu_model(self.checkpoint), model.copy_weights()
        transfer = NetworkTransfer(correspondence)
        transfer.transfer_algorithm(algorithm, saved.algorithm)
        teacher_settings = saved.settings.model_copy(update={"warmup": "policy"})
        get_teacher = cache(lambda: adapt_model(saved, correspondence, teacher_settings)[0])
        if not (is_policy_kept := self._has_same_structure or have_same_policy(model, get_teacher())):
            self._check_distillation()
            algorithm.load_state_dict(initial_weights)
            transfer = NetworkTransfer(correspondence)
            transfer.transfer_encoder(algorithm.encoder, saved.algorithm.encoder)
        reset_targets(algorithm)

        new_names = self._list_new_networks(transfer.copier.written)
        if algorithms[model.algorithm_name].is_centralized and not has_team_critics:
            new_names.append("centralized critics")
        if is_policy_kept:
            suffix = f", except for new ones in: {', '.join(new_names)}" if new_names else ""
            logger.info("  All weights that still apply are kept%s.", suffix)
        has_new_critics = bool({*new_names} - {"encoder", "critic_encoder", "temperature"})
        has_new_critics |= saved.settings.normalize_rewards != model.settings.normalize_rewards
        if has_new_critics or self._is_imported or not correspondence.has_same_actions:
            self._warm_up_critics()
        if "temperature" in new_names:
            _limit_temperature(algorithm)
        can_act = not (self.run.workers or algorithm.is_offline or model.settings.frozen)
        if not is_policy_kept or (has_new_critics and can_act and isinstance(model.settings, OffPolicySettings)):
            self._start_distillation(get_teacher(), is_fitted=is_policy_kept)

    def _list_new_networks(self, written: Collection[Tensor]) -> list[str]:
        """Return the names of the algorithm's children that have untrained parameters."""
        saved_names = {key.partition(".")[0] for key in self.checkpoint.weights}
        return [
            name
            for name, module in self.model.algorithm.named_children()
            if not isinstance(module, Target)
            and any(p.numel() and (p not in written or name not in saved_names) for p in module.parameters())
        ]

    def _get_team_weights(self, find_role: RoleLookup) -> dict[str, Any] | None:
        is_renamed = strip_team_id(self.checkpoint.behavior) != strip_team_id(self.model.behavior)
        if is_renamed or not (self.checkpoint.team and self._has_same_structure):
            return None
        team, own_role = self.checkpoint.team, (self.checkpoint, self.correspondence)
        found = [
            own_role if name == strip_team_id(self.checkpoint.behavior) else find_role(name) for name in team["roles"]
        ]
        roles = [role for role in found if role]
        if any(checkpoint.steps != self.checkpoint.steps for checkpoint, _ in roles):
            return None  # they include each teammate's policy, and would replace one that comes from elsewhere
        if all(each.has_same_observations and each.has_same_actions for _, each in roles):
            return team
        return adapt_team_weights(team, roles) if len(roles) == len(found) else None

    def _check_distillation(self) -> None:
        model, checkpoint = self.model, self.checkpoint
        changes = describe_changes(model, checkpoint)
        causes = [changes[key] for key in model.settings.get_structural_keys() if key in changes]
        if checkpoint.algorithm != model.algorithm_name:
            causes = [f"it was trained with {checkpoint.algorithm}, and this run uses {model.algorithm_name}"]
        cause = f"The saved policy of {model.behavior} has other networks ({', '.join(causes):.300})"
        if self.run.workers:
            raise UsageError(
                f"{cause}. To be distilled it must act during the warm-up, and rollout workers hold only the new "
                "policy. Start without --workers, and after the distillation --resume with them."
            )
        obstacles = {
            "an offline algorithm": model.algorithm.is_offline,
            "frozen=true": model.settings.frozen,
            "distillation_steps=0": not model.settings.distillation_steps,
        }
        if obstacle := next((name for name, applies in obstacles.items() if applies), None):
            raise UsageError(f"{cause}, and cannot be distilled with {obstacle}. Keep its algorithm and settings.")
        logger.info("  %s. It acts during the warm-up, and is then distilled into the new ones.", cause)

    def _start_distillation(self, teacher: Model, *, is_fitted: bool) -> None:
        settings = self.model.settings
        step_count = min(settings.distillation_steps, self._budget // 2)
        if step_count:
            settings.warmup_steps = max(settings.warmup_steps, step_count)
            self.distillation = Distillation(self.learner, teacher, is_fitted=is_fitted)

    def _warm_up_critics(self) -> None:
        """Q-learning has no policy that could wait for its critic."""
        settings = self.model.settings
        if settings.frozen or self.model.algorithm.is_offline or isinstance(settings, EpsilonGreedySettings):
            return
        if isinstance(settings, OnPolicySettings):
            self._set_default("critic_warmup_steps", _CRITIC_WARMUP_ROLLOUTS * settings.rollout)
        elif isinstance(settings, OffPolicySettings):
            step_count = ceil(_CRITIC_WARMUP_UPDATES * settings.steps_per_update)
            self._set_default("critic_warmup_steps", min(step_count, self._budget // 5))
        if step_count := settings.critic_warmup_steps:
            logger.info("  Only the critics learn for the first %s steps (critic_warmup_steps).", f"{step_count:,}")

    def _set_default(self, key: str, value: Any) -> None:
        """The model's parts share this settings object, and `config.yaml` is written from it."""
        if key not in self.given_keys:
            setattr(self.model.settings, key, value)


def _limit_temperature(algorithm: nn.Module) -> None:
    for module in algorithm.modules():
        for parameter in module.parameters() if isinstance(module, Temperature) else ():
            parameter.data.clamp_(max=log(_MAX_TEMPERATURE))
