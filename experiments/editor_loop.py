"""Training across presses of Play in the Unity editor, with scene edits in between."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from unigym.checkpoints.files import read_latest_checkpoints
from unigym.checkpoints.run_directory import has_name
from unigym.checkpoints.schema import Checkpoint
from unigym.core.environment import Environment, PlayModeExitedError
from unigym.core.parameters import ParameterValue
from unigym.core.paths import get_behavior_directory
from unigym.core.types import Spec, strip_team_id
from unigym.experiments.jobs import Experiment, Result
from unigym.experiments.run_lookup import read_run_settings
from unigym.loops.backends import EnvironmentFactory
from unigym.loops.callbacks.base import Callback
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.models import is_spec_compatible
from unigym.loops.state import TrainerState
from unigym.settings.config import Config
from unigym.settings.layers import Layer

log = logging.getLogger("unigym")


class _PlayModeCallback(Callback):
    next_step = float("inf")
    has_left_play_mode = False

    def on_training_end(self, state: TrainerState) -> None:
        self.has_left_play_mode = isinstance(state.error, PlayModeExitedError)


def train_across_plays(experiment: Experiment, *, resume: bool) -> Result:
    """Train, and whenever the editor leaves Play mode, save and wait for the next Play.

    An unchanged scene resumes the run. An edited one starts a new run from its weights, since the stored
    observations, actions and scores no longer apply.
    """
    play_mode = _PlayModeCallback()
    result = None
    while not result:
        with suppress(PlayModeExitedError):  # before the first step
            result = experiment.train(resume=resume, callbacks=[play_mode])
    first_name = result.folder.name
    while play_mode.has_left_play_mode:
        log.info("Saved. Edit the scene if you like, and press Play to continue, or Ctrl-C to stop.")
        with tempfile.TemporaryDirectory() as directory:
            factory = EnvironmentFactory(config := Config([read_run_settings(result.folder)]), Path(directory), None)
            with closing(factory.open("train")) as env, suppress(PlayModeExitedError):
                env.set_parameters(_read_parameters(result.folder, config))  # a scene may read them only as it loads
                env.reset()  # waits for Play, and reveals the behaviors
                result = _continue_training(experiment.layers, env, result.folder, first_name, play_mode)
    return result


def _read_parameters(run: Path, config: Config) -> Mapping[str, ParameterValue]:
    curriculum = CurriculumManager(config.run, config.seed)
    if checkpoint := next(iter(read_latest_checkpoints(run).values()), None):
        curriculum.load_state_dict(checkpoint.curriculum)
    return curriculum.get_parameters()


def _continue_training(
    layers: Sequence[Layer], env: Environment, run: Path, first_name: str, callback: Callback
) -> Result:
    saved = read_latest_checkpoints(run)
    if all(_fits_saved_model(saved, behavior, spec) for behavior, spec in env.specs.items()):
        layer = Layer("the editor loop", {"name": str(run)})
        return Experiment([*layers, layer], opened_env=env).train(resume=True, callbacks=[callback])
    names = (f"{first_name}-edit{index}" for index in count(1))
    name = next(name for name in names if not any(has_name(path, name) for path in run.parent.iterdir()))
    log.info("The scene has changed, so training continues in the new run %s.", name)
    # The stored settings also hold those of a first Play that was itself a resume.
    stored = read_run_settings(run)
    lessons = next(iter(saved.values())).curriculum["lesson_indices"]
    # The latest weights, like a resume, and not the best ones.
    behaviors = {
        behavior: {"load": str(_get_checkpoint_path(run, checkpoint)), "load_mapping": None}
        for behavior, checkpoint in saved.items()
    }
    values = {"name": name, "load": str(run), "lesson": lessons, "behaviors": behaviors, "unlisted_behaviors": True}
    values["load_mapping"] = None  # it described an earlier edit
    return Experiment([stored, *layers, Layer("the editor loop", values)], opened_env=env).train(callbacks=[callback])


def _get_checkpoint_path(run: Path, checkpoint: Checkpoint) -> Path:
    return get_behavior_directory(run, checkpoint.behavior) / f"checkpoint-{checkpoint.steps}.pt"


def _fits_saved_model(saved: dict[str, Checkpoint], behavior: str, spec: Spec) -> bool:
    if not (checkpoint := saved.get(behavior) or saved.get(strip_team_id(behavior))):
        return not saved  # a renamed behavior may take over another's weights
    return is_spec_compatible(checkpoint.spec, spec)
