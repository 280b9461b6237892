"""A run's demonstrations: read once before its environment starts, and given to each learner when it is created."""

import logging
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from unigym.buffers.demonstrations import Demonstrations
from unigym.checkpoints.importers import mlagents_files
from unigym.core.environment import Interface
from unigym.core.errors import UsageError
from unigym.core.paths import CONFIG_FILE
from unigym.core.recordings import Recording
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec, strip_team_id
from unigym.experiments.experts import record_expert_episodes
from unigym.loops.learners.base import BehaviorLearner
from unigym.settings.auxiliary import get_demo_consumers, get_demo_sources
from unigym.settings.config import Config
from unigym.wrappers.frame_stack import stack_spec

log = logging.getLogger("unigym")


class DemonstrationLoader:
    def __init__(self, config: Config, make_env: Callable[..., Any] | None = None) -> None:
        self.config, self.make_env = config, make_env
        self._cache: dict[tuple[str, int], list[Recording]] = {}
        for _, settings in config.behavior_configs:
            self.read_recordings(settings)

    def read_recordings(self, settings: ModelSettings) -> list[Recording]:
        keys = [(source, settings.demo_episodes) for source in get_demo_sources(settings)]
        self._cache |= {key: self._read_source(Path(key[0]), key[1]) for key in keys if key not in self._cache}
        return [recording for key in keys for recording in self._cache[key]]

    def describe_behaviors(self) -> tuple[dict[str, Spec], dict[str, Interface]]:
        """Return the specs and interfaces that the data implies, for a run without an environment."""
        config = self.config
        recordings = self.read_recordings(config.default_behavior.settings) or [
            recording._replace(behavior=name)
            for name in config.run.behaviors
            for recording in self.read_recordings(config.get_behavior_config(name).settings)
        ]
        by_name: dict[str, list[Recording]] = {}
        for recording in recordings:
            by_name.setdefault(strip_team_id(recording.behavior), []).append(recording)
        specs = {group[0].behavior: stack_spec(group[0].spec, config.run.frames) for group in by_name.values()}
        interfaces = {
            group[0].behavior: {
                "spaces": group[0].spaces,
                "uses_masks": not all(recording.rows.mask.all() for recording in group),
            }
            for group in by_name.values()
        }
        return specs, interfaces

    def supply_learner(self, learner: BehaviorLearner, known_behaviors: Collection[str]) -> None:
        behavior, spec, settings = learner.model.behavior, learner.model.spec, learner.model.settings
        _check_demo_use(behavior, learner.model.algorithm_name, settings)
        if not (recordings := self.read_recordings(settings)):
            return
        # Behaviors get renamed, so names must match only where there is a choice of recordings or of behaviors.
        names = sorted({strip_team_id(recording.behavior) for recording in recordings})
        is_shared = settings.demo == self.config.default_behavior.settings.demo
        if len(names) > 1 or (is_shared and names[0] in map(strip_team_id, known_behaviors)):
            recordings = [
                recording for recording in recordings if strip_team_id(recording.behavior) == strip_team_id(behavior)
            ]
        if not recordings:
            raise UsageError(
                f"{settings.demo} holds no demonstrations of {behavior}, only of {', '.join(names)}. "
                f"To give it to one behavior, --set behaviors.{names[0]}.demo=PATH."
            )
        demos = Demonstrations(
            Recording.concatenate([recording.convert_to(spec) for recording in recordings]), spec, settings
        )
        if not len(demos.transition_indices):
            raise UsageError(f"{demos.source} holds no transition.")
        learner.objectives.set_demonstrations(demos)
        counts = f"{len(demos.transition_indices):,} demonstrated steps and {len(demos.returns):,} complete episodes"
        mean = f", with a mean return of {demos.returns.mean():.4g}" if len(demos.returns) else ""
        log.info("%s: %s%s", behavior, counts, mean)

    def _read_source(self, path: Path, episode_count: int) -> list[Recording]:
        if not path.exists():
            raise UsageError(f"There is no file, directory, Minari dataset or single run named {str(path)!r}.")
        is_run = (path / CONFIG_FILE).is_file() and any(path.glob("*/*.pt"))
        if path.suffix.lower() in (".pt", ".onnx") or is_run or mlagents_files.has_checkpoints(path):
            return record_expert_episodes(path, episode_count, self.config.run, self.config.seed, self.make_env)
        if path.is_file():
            return [self._read_file(path)]
        # In Minari's Arrow format, each episode's directory has a metadata.json too.
        datasets = [*path.glob("metadata.json"), *path.rglob("data/metadata.json")]
        if not (files := sorted([*path.rglob("*.demo"), *datasets])):
            raise UsageError(f"{path} holds no .demo file, Minari dataset or run.")
        return list(map(self._read_file, files))

    def _read_file(self, path: Path) -> Recording:
        if path.name in ("metadata.json", "main_data.hdf5"):
            from unigym.envs.minari_datasets import read_minari_dataset

            return read_minari_dataset(path.parent, self.config.run.gym)
        from unigym.envs.unity.demos import read_demo

        return read_demo(path, self.config.run.unity.raw_image_order)


def _check_demo_use(behavior: str, algorithm: str, settings: ModelSettings) -> None:
    consumers = get_demo_consumers(settings)
    if consumers and not settings.demo:
        raise UsageError(
            f"{algorithm} needs demonstrations for {behavior}, because of {consumers[0]}. Give --demo PATH."
        )
    if settings.demo and not consumers:
        raise UsageError(
            f"Nothing would use the demo of {behavior}. Add --set cloning=true, or use an algorithm such as gail."
        )
