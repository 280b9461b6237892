"""Reading and writing checkpoint files, which hold only tensors and plain values, so that loading runs no code.

`<behavior>/checkpoint-<steps>.pt` holds all that a resume needs, and `<behavior>/best.pt` the best model alone.
"""

import logging
import re
import sys
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError

import torch

from unigym.checkpoints.importers import mlagents, mlagents_files
from unigym.checkpoints.migrations import migrate_checkpoint
from unigym.checkpoints.run_info import RunInfo
from unigym.checkpoints.schema import FORMAT_VERSION, Checkpoint
from unigym.core.environment import Interface
from unigym.core.errors import UnigymError, UsageError
from unigym.core.files import open_atomic
from unigym.core.paths import get_behavior_directory
from unigym.core.types import Spec, strip_team_id

BEST_FILE = "best.pt"

_CAN_REPLACE_MAPPED_FILE = sys.platform != "win32"  # a resumed run replaces or deletes the file that it read

log = logging.getLogger("unigym")


class CorruptCheckpointError(UnigymError):
    """A checkpoint file is missing or unreadable."""


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open_atomic(path) as file:
            torch.save(checkpoint.to_dict(), file)
    except (OSError, RuntimeError) as error:
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise UnigymError(f"Cannot save {path}: {cause}. Earlier checkpoints are intact.") from None


def read_checkpoint(path: Path) -> Checkpoint:
    """Verify the file and load it. Older formats are migrated, and mlagents-learn's are imported."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # `torch.load` does not verify the checksums
                raise zipfile.BadZipFile
        values = torch.load(path, map_location="cpu", weights_only=True, mmap=_CAN_REPLACE_MAPPED_FILE)
        if mlagents.is_checkpoint(values):
            return mlagents.import_checkpoint(path, values)
        if (version := values["format"]) <= FORMAT_VERSION:
            return Checkpoint.from_dict(migrate_checkpoint(values))
    except UsageError:
        raise
    except PermissionError as error:
        raise UnigymError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:
        message = f"{path} is missing, truncated, corrupt or not a unigym checkpoint."
        if isinstance(error, UnpicklingError) and (match := re.search(r"GLOBAL ([\w.]{1,200})", str(error))):
            message += f" It holds a {match[1]}, and loading that could run code."
        raise CorruptCheckpointError(message) from None
    raise UsageError(f"{path} has format {version}, and this unigym reads up to {FORMAT_VERSION}. Upgrade unigym.")


def get_checkpoint_step(path: Path) -> int:
    return int(path.stem.removeprefix("checkpoint-"))


def list_checkpoints(directory: Path, prefix: str = "") -> list[Path]:
    """Return the files that match `<prefix>checkpoint-<steps>.pt`, newest first."""
    paths = directory.glob(f"{prefix}checkpoint-*.pt")
    numbered = (path for path in paths if path.stem.removeprefix("checkpoint-").isdecimal())
    return sorted(numbered, key=get_checkpoint_step, reverse=True)


def read_latest_checkpoints(run: Path) -> dict[str, Checkpoint]:
    """Return the newest save in which every behavior's file is intact, or nothing if the run never saved."""
    for behavior in RunInfo.read(run).saved_behaviors:
        if not list_checkpoints(directory := get_behavior_directory(run, behavior)):
            raise _create_resume_error(run, f"The checkpoints of {behavior} are missing from {directory}.")
    cause = "It has a best model, but no checkpoint." if any(run.glob(f"*/{BEST_FILE}")) else ""
    for path in list_checkpoints(run, "*/"):
        try:
            first = read_checkpoint(path)
            return {
                name: first
                if name == first.behavior
                else read_checkpoint(get_behavior_directory(run, name) / path.name)
                for name in first.saved_behaviors
            }
        except CorruptCheckpointError as error:
            log.warning("%s Falling back to the last intact checkpoint.", error)
            cause = str(error)
    if cause:
        raise _create_resume_error(run, cause)
    return {}


def _create_resume_error(run: Path, cause: str) -> UnigymError:
    return UnigymError(
        f"Cannot resume {run}. {cause} Nothing was changed. Restore the files, or start a new run with --load."
    )


def read_best_models(source: Path) -> dict[str, Checkpoint]:
    """Return by behavior a run's best models, or its latest where none was scored. `source` may also be one file."""
    if source.is_file():
        checkpoint = read_checkpoint(source)
        return {checkpoint.behavior: checkpoint.extract_model()}
    models: dict[str, Checkpoint] = {}
    subdirectories = sorted(path for path in source.iterdir() if path.is_dir())
    for directory in [source] if mlagents_files.list_checkpoints(source) else subdirectories:
        for path in [
            *directory.glob(BEST_FILE),
            *list_checkpoints(directory),
            *mlagents_files.list_checkpoints(directory),
        ]:
            try:
                models |= read_best_models(path)
                break
            except CorruptCheckpointError as error:
                log.warning("%s Trying another checkpoint.", error)
    if not models:
        raise UsageError(f"There is no checkpoint in {source}. Let the run train until it saves one.")
    return models


def complete_spec(checkpoint: Checkpoint, spec: Spec) -> Checkpoint:
    """Let an imported model take what its file omits from `spec`, which is its behavior's in the environment."""
    return checkpoint.adopt_spec(spec) if isinstance(checkpoint, mlagents.ImportedCheckpoint) else checkpoint


class SavedModels(dict[str, Checkpoint]):
    """The best models of a run directory or a checkpoint file, by behavior."""

    def __init__(self, source: Path) -> None:
        super().__init__(read_best_models(source))
        self.source = source

    def select(self, behavior: str, spec: Spec | None = None) -> Checkpoint:
        """Return the model of `behavior`, or of the same behavior on another team, or that of a single file.

        Args:
            spec: See `complete_spec`.
        """
        for name in (behavior, *self):
            if name in self and (strip_team_id(name) == strip_team_id(behavior) or self.source.is_file()):
                return complete_spec(self[name], spec) if spec else self[name]
        raise UsageError(f"{self.source} has no checkpoint for {behavior}, only for {', '.join(self)}.")

    def get_interfaces(self, behaviors: Iterable[str]) -> dict[str, Interface]:
        """Return the interface of each of `behaviors` that has a model."""
        interfaces = {}
        for behavior in behaviors:
            with suppress(UsageError):  # such as an opponent that another run plays
                interfaces[behavior] = self.select(behavior).interface
        return interfaces
