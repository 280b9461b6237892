"""Train, resume, play, export and load: the entry points that the command line and the Python interface share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from unigym.checkpoints.files import SavedModels
from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.core.paths import CONFIG_FILE
from unigym.core.timer import PhaseTimer
from unigym.experiments.builder import build_trainer
from unigym.experiments.check import check_environment
from unigym.experiments.run_lookup import find_run
from unigym.experiments.scene_files import load_scene_defaults, load_scene_loop
from unigym.experiments.stored_settings import (
    add_load_layers,
    read_inference_layer,
    read_resume_layer,
    select_stored_loads,
)
from unigym.experiments.trust import register_trusted_run
from unigym.loops.backends import find_build_path
from unigym.loops.callbacks.base import Callback
from unigym.loops.phases import RunHandle, run_training_phases
from unigym.loops.policy_sources import ModelSource, is_onnx_file, open_policy_source
from unigym.settings.config import Config, parse_run_settings
from unigym.settings.layers import Layer, merge_values
from unigym.settings.run import NO_BACKEND

if TYPE_CHECKING:
    from unigym.experiments.evaluation import Evaluation
    from unigym.experiments.policy import Policy


class Result(NamedTuple):
    """A run's directory, and the contents of its `summary.json`."""

    folder: Path
    summary: dict[str, Any]


@dataclass
class Experiment:
    """One invocation from the command line or the Python interface.

    Attributes:
        layers: The caller's settings.
        make_env: The function that a script passed to make the environment.
        make_evaluation_env: Likewise, for a held-out evaluation environment.
        opened_env: The training environment, if the caller has already opened it.
    """

    layers: Sequence[Layer]
    make_env: Callable[..., Any] | None = None
    timer: PhaseTimer = field(default_factory=PhaseTimer)
    make_evaluation_env: Callable[..., Any] | None = None
    opened_env: Environment | None = None

    def train(self, *, resume: bool = False, callbacks: Sequence[Callback] = ()) -> Result:
        layers, values = list(self.layers), self._merge_layers()
        resumed_run = find_run(layers, self.make_env, values.get("name")) if resume else None
        if resumed_run:
            stored = read_resume_layer(resumed_run, layers, self.make_env)
            layers = [stored, *layers, select_stored_loads(stored)]
        else:
            layers = add_load_layers(layers, self.make_env)
        build = find_build_path(parse_run_settings(layers))
        config = Config([*load_scene_defaults(build), *layers])
        if config.is_offline and not build and not any("backend" in layer.values for layer in layers):
            config = Config([*layers, Layer("no environment", {"backend": NO_BACKEND})])
        loop_class = load_scene_loop(build)
        options = {"make_evaluation_env": self.make_evaluation_env, "opened_env": self.opened_env}
        with build_trainer(config, self.timer, self.make_env, resumed_run, callbacks, **options) as trainer:
            register_trusted_run(trainer.run_directory)
            trainer.run(partial(run_training_phases, trainer, loop_class))
        return Result(trainer.run_directory, trainer.state.summary)

    def check(self) -> list[dict[str, Any]]:
        build = find_build_path(parse_run_settings(self.layers))
        return check_environment(Config([*load_scene_defaults(build), *self.layers]), self.make_env)

    def play(self) -> Result:
        from unigym.experiments.inference import build_inference_trainer

        source = self._find_source()
        config = self._read_inference_config(source)
        loop_class = load_scene_loop(find_build_path(config.run))
        with build_inference_trainer(config, self.timer, self.make_env, source) as trainer:
            trainer.run(lambda: loop_class(RunHandle(trainer)).inference())
        return Result(trainer.run_directory, trainer.state.summary)

    def evaluate(self, run: "str | Path | Policy", behavior: str | None) -> "Evaluation":
        from unigym.experiments.evaluation import evaluate_policy

        if isinstance(run, str | Path):
            config = self._read_inference_config(source := find_run(self.layers, self.make_env, str(run)))
            return evaluate_policy(config, self.make_env, open_policy_source(source, config.run), behavior)
        config = self._read_inference_config(run.source)
        return evaluate_policy(config, self.make_env, ModelSource(config.run, run.checkpoint), behavior)

    def export(self, output: Path | None = None) -> list[Path]:
        from unigym.experiments.export import export_policies
        from unigym.experiments.imported_models import is_spec_uncertain, read_environment_specs

        if output and not is_onnx_file(output):
            raise UsageError(f"The output {output} must be a file name that ends in .onnx.")
        if is_onnx_file(source := self._find_source()):
            raise UsageError(f"{source} is already an ONNX file. Export a run or a checkpoint.")
        config, specs = Config(self.layers), None  # rejects unknown settings
        if "backend" in self._merge_layers() and any(map(is_spec_uncertain, SavedModels(source).values())):
            specs = read_environment_specs(config, self.make_env)
        return export_policies(source, parse_run_settings(self.layers), output=output, specs=specs)

    def load_policy(self, behavior: str | None) -> "Policy":
        from unigym.experiments.imported_models import DeferredPolicy, is_spec_uncertain
        from unigym.experiments.policy import Policy

        Config(self.layers)  # rejects unknown settings
        if is_onnx_file(source := self._find_source()):
            raise UsageError(f"{source} has no model to load. Play it with unigym.play or unigym.evaluate.")
        models = SavedModels(source)
        if not behavior and len(models) > 1:
            raise UsageError(f"Name one of the run's behaviors: {', '.join(models)}.")
        run = parse_run_settings([Layer("a policy for one agent", {"device": "cpu"}), *self.layers])
        checkpoint = models.select(behavior or next(iter(models)))
        return (DeferredPolicy if is_spec_uncertain(checkpoint) else Policy)(checkpoint, run, source)

    def _read_inference_config(self, source: Path) -> Config:
        layers = list(self.layers)
        if ((run := source.parent.parent if source.is_file() else source) / CONFIG_FILE).is_file():
            layers.insert(0, read_inference_layer(run, layers))
        build = find_build_path(parse_run_settings(layers))
        # Without a limit from the caller it plays until stopped, whatever the algorithm's budget.
        return Config([Layer("--inference", {"total_steps": None}), *load_scene_defaults(build), *layers])

    def _merge_layers(self) -> dict[str, Any]:
        return merge_values(*(layer.values for layer in self.layers))

    def _find_source(self) -> Path:
        values = self._merge_layers()
        return find_run(self.layers, self.make_env, values.get("load") or values.get("name"))
