"""A run directory's checkpoints: saving them, retaining some, and keeping each behavior's best model."""

import logging
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from unigym.checkpoints import files
from unigym.checkpoints.files import BEST_FILE, CorruptCheckpointError, get_checkpoint_step
from unigym.checkpoints.run_directory import explain_write_errors, write_config
from unigym.checkpoints.run_info import RunInfo
from unigym.checkpoints.schema import Checkpoint
from unigym.core import yaml_files
from unigym.core.errors import UnigymError
from unigym.core.files import retry_while_locked
from unigym.core.paths import CONFIG_FILE, get_behavior_directory
from unigym.core.scores import Score

log = logging.getLogger("unigym")

Snapshot = Callable[[], dict[str, Checkpoint]]


class CheckpointManager:
    """Writes the checkpoints of one run.

    Args:
        info: Written to `run.json` now, and again when the set of saved behaviors changes.
        config: The current contents of `config.yaml`.
        keep_count: How many interval checkpoints, and how many others, are retained.
        step_interval: The first checkpoint at or past each multiple of this is an interval checkpoint.
    """

    def __init__(
        self, directory: Path, info: RunInfo, config: dict[str, Any], keep_count: int, step_interval: int | None
    ) -> None:
        self.directory, self.info, self.config = directory, info, config
        self.keep_count, self.step_interval = keep_count, step_interval
        # Held until the next save, since they may change many times a second.
        self.best_models: dict[str, Checkpoint] = {}
        self._unsaved: set[str] = set()
        self._outdated_steps: dict[str, int] = {}  # of each `best.pt` that was scored on another task
        with explain_write_errors(directory):
            info.write(directory)

    def restore_best(self, behavior: str, is_comparable: Callable[[Checkpoint], bool]) -> None:
        with suppress(CorruptCheckpointError):
            best = files.read_checkpoint(get_behavior_directory(self.directory, behavior) / BEST_FILE).extract_model()
            if is_comparable(best):
                self.best_models[behavior] = best
            elif best.score is not None:
                self._outdated_steps[behavior] = best.steps

    def set_best(self, model: Checkpoint, score: Score) -> None:
        self.best_models[model.behavior] = replace(model, score=score.mean, score_error=score.standard_error)
        self._unsaved.add(model.behavior)

    def invalidate_best(self) -> None:
        """Stop comparing with the scores so far, because the task has changed."""
        for behavior, best in self.best_models.items():
            if behavior not in self._unsaved and best.score is not None:
                self._outdated_steps[behavior] = best.steps
        self.best_models.clear()
        self._unsaved.clear()

    def save(self, snapshot: Snapshot, config: dict[str, Any], *, is_final: bool) -> None:
        """If the final save fails, the models go to a temporary directory, which the error names."""
        try:
            self._write_run(self.directory, snapshot, config, is_final)
        except UnigymError as error:
            if not is_final:
                raise
            fallback = Path(tempfile.gettempdir(), f"unigym-{self.directory.name}-{time.time_ns()}")
            try:
                self._write_run(fallback, snapshot, config, is_final)
            except UnigymError:
                raise error from None
            raise UnigymError(f"{error} The models are saved in {fallback} instead.") from None

    def _write_run(self, run: Path, snapshot: Snapshot, config: dict[str, Any], is_final: bool) -> None:
        try:
            saved = snapshot()
        except UnigymError:  # a diverged model has no snapshot, but its best one is intact
            self._write_best(run, {})
            raise
        if is_new := not (run / CONFIG_FILE).exists():
            if run == self.directory:
                log.warning("%s was moved or deleted. The models are saved in a new directory at that path.", run)
            self._unsaved, self._outdated_steps = set(self.best_models), {}
        for behavior, checkpoint in saved.items():
            path = get_behavior_directory(run, behavior) / f"checkpoint-{checkpoint.steps}.pt"
            files.write_checkpoint(path, replace(checkpoint, saved_behaviors=list(saved)))
        for behavior, checkpoint in saved.items():  # only once all the new files are complete
            self._delete_old_checkpoints(get_behavior_directory(run, behavior), checkpoint.steps)
        try:
            if is_new or config != self.config or self.info.saved_behaviors != list(saved):
                write_config(run, yaml_files.dump_text(config))
                with explain_write_errors(run):
                    self.info.model_copy(update={"saved_behaviors": list(saved)}).write(run)
                self.config, self.info.saved_behaviors = config, list(saved)
            self._write_best(run, saved)
        except UnigymError as error:
            if is_final:
                raise
            log.warning("%s The next save tries again.", error)

    def _delete_old_checkpoints(self, directory: Path, current_step: int) -> None:
        paths, interval = files.list_checkpoints(directory), self.step_interval
        # Any that are newer were skipped by a resume, and belong to a history that the logs no longer hold.
        steps = {path: step for path in paths if (step := get_checkpoint_step(path)) <= current_step}
        by_interval = {step // interval: path for path, step in steps.items() if interval and step >= interval}
        scheduled = list(by_interval.values())
        others = [path for path in steps if path not in scheduled]
        for path in {*paths, *directory.glob("*.partial")} - {
            *scheduled[: self.keep_count],
            *others[: self.keep_count],
        }:
            with suppress(PermissionError):  # open elsewhere, on Windows; the next save tries again
                path.unlink()

    def _write_best(self, run: Path, latest: dict[str, Checkpoint]) -> None:
        """An outdated `best.pt` is renamed. Until a model has a score, the latest one replaces it."""
        for behavior, checkpoint in latest.items():
            is_scored = behavior in self.best_models and self.best_models[behavior].score is not None
            if (get_behavior_directory(run, behavior) / BEST_FILE).exists() and not is_scored:
                self.best_models[behavior] = checkpoint.extract_model()
                self._unsaved.add(behavior)
        for behavior in sorted(self._unsaved):
            path = get_behavior_directory(run, behavior) / BEST_FILE
            if behavior in self._outdated_steps:
                with explain_write_errors(path), suppress(FileNotFoundError):
                    retry_while_locked(partial(path.replace, path.with_stem(f"best-{self._outdated_steps[behavior]}")))
                del self._outdated_steps[behavior]
            files.write_checkpoint(path, self.best_models[behavior])
            self._unsaved.remove(behavior)
