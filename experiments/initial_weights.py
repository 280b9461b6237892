"""Chooses the saved model that each behavior of a new run starts from."""

import logging
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from unigym.checkpoints.files import SavedModels
from unigym.checkpoints.schema import Checkpoint
from unigym.core.environment import Interface
from unigym.core.errors import UsageError
from unigym.core.paths import CONFIG_FILE
from unigym.core.types import Spec, strip_team_id
from unigym.experiments.run_lookup import find_named_run
from unigym.loops.learners.base import BehaviorLearner
from unigym.loops.models import is_spec_compatible
from unigym.loops.transfer.distillation import DistillationCallback
from unigym.loops.transfer.initialization import Initialization
from unigym.nets.transfer.correspondence import Correspondence
from unigym.settings.config import Config
from unigym.settings.layers import merge_values

_SPACE_KEYS = ("spaces", "flattened_space")

log = logging.getLogger("unigym")


class InitialWeights:
    """Applies each behavior's `load` setting.

    Attributes:
        callback: Runs the distillations that loading has started.
    """

    def __init__(self, config: Config) -> None:
        self.config, self.callback = config, DistillationCallback()
        self._read_models = cache(lambda name: SavedModels(find_named_run(config.run, name)))

    def initialize_learner(self, learner: BehaviorLearner, specs: Mapping[str, Spec]) -> None:
        """`specs` are those of all behaviors that have appeared."""
        behavior, settings = learner.model.behavior, learner.model.settings
        if not (match := self._match_behavior(behavior, specs)):
            if settings.frozen:
                raise UsageError(f"{behavior} is frozen, but has no saved model. Name one with --load.")
            if settings.load:
                log.warning("%s is not in %s, so it starts untrained.", behavior, settings.load)
            return
        checkpoint, source = match[0], self._read_models(settings.load).source
        is_renamed = strip_team_id(checkpoint.behavior) != strip_team_id(behavior)
        log.info("%s starts from the weights %sin %s", behavior, f"of {checkpoint.behavior} " * is_renamed, source)

        def find_role(role: str) -> tuple[Checkpoint, Correspondence] | None:
            name = next((name for name in specs if strip_team_id(name) == role), None)
            return self._match_behavior(name, specs) if name else None

        initialization = Initialization(learner, *match, self.config.run, self._list_given_keys(behavior))
        initialization.load_weights(find_role)
        if initialization.distillation:
            self.callback.add_distillation(initialization.distillation)

    def read_interfaces(self, specs: Mapping[str, Spec], restored: Collection[str]) -> dict[str, Interface]:
        """Return what the environment must match of the saved models. Before any spec is known, use the saved names."""
        interfaces: dict[str, Interface] = {}
        restored_names = {*map(strip_team_id, restored), ""} if restored else set()
        for behavior in specs or ["", *self.config.run.behaviors]:
            name = self.config.get_behavior_config(behavior, specs.get(behavior)).settings.load
            if not name or strip_team_id(behavior) in restored_names:
                continue
            models = self._read_models(name)
            if not specs:
                interfaces |= models.get_interfaces([behavior] if behavior else models)
            elif checkpoint := self._select_checkpoint(behavior, specs, name):
                interfaces[behavior] = _get_applicable_interface(checkpoint, specs[behavior])
        return interfaces

    def _match_behavior(self, behavior: str, specs: Mapping[str, Spec]) -> tuple[Checkpoint, Correspondence] | None:
        settings = self.config.get_behavior_config(behavior, specs[behavior]).settings
        if not (settings.load and (checkpoint := self._select_checkpoint(behavior, specs, settings.load))):
            return None
        return checkpoint, Correspondence(checkpoint.spec, specs[behavior], settings.load_mapping)

    def _select_checkpoint(self, behavior: str, specs: Mapping[str, Spec], source_name: str) -> Checkpoint | None:
        """Without a model of its name, a behavior takes the only one that is left over, if it is likely its own."""
        models, spec = self._read_models(source_name), specs[behavior]
        saved_names, names = ({*map(strip_team_id, each)} for each in (models, specs))
        if strip_team_id(behavior) in saved_names:
            return models.select(behavior, spec)
        is_own_source = source_name != self.config.default_behavior.settings.load
        candidates = saved_names if is_own_source or models.source.is_file() else saved_names - names
        if len(candidates) != 1:
            return None
        checkpoint = models.select(min(candidates), spec)
        is_only_choice = is_own_source or len(names) == len(saved_names) == 1
        return checkpoint if is_only_choice or is_spec_compatible(checkpoint.spec, spec) else None

    def _list_given_keys(self, behavior: str) -> set[str]:
        """A stored run's settings do not count, since they list every key."""
        values = merge_values(*(values for source, values in self.config.layers if Path(source).name != CONFIG_FILE))
        sections = [(values.get("behaviors") or {}).get(name) or {} for name in (behavior, strip_team_id(behavior))]
        return set(values).union(*sections)


def _get_applicable_interface(checkpoint: Checkpoint, spec: Spec) -> Interface:
    """An environment can reorder its keys to match the saved spaces, but it rejects spaces that were edited."""
    sensors, saved_sensors = (sorted((s.name, s.shape) for s in each.sensors) for each in (spec, checkpoint.spec))
    if sensors != saved_sensors:
        return {"spaces": None}
    actions, saved_actions = (
        (sorted(each.action_names), each.continuous, sorted(each.branches)) for each in (spec, checkpoint.spec)
    )
    return checkpoint.interface | ({} if actions == saved_actions else dict.fromkeys(_SPACE_KEYS))
