"""The worker's side of a `WorkerPool`."""

import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unigym.core.errors import UnigymError
from unigym.core.plugins import ImportContext
from unigym.parallel.directory_sync import ChangeBatch, DirectorySelection, DirectorySender
from unigym.parallel.shipment import Manifest, is_using_copy, unpickle_in_worker

_MISSING_FILE_MARKERS = ("No such file", "No module named", "FileNotFoundError")
_MISSING_FILE_HINT = "This Ray node has only the files that were shipped. To ship more, list them in ray_files."

_log_directory: Path | None = None


class WorkerSetup(NamedTuple):
    """What a worker applies before its first call. `log_directory` is a path on the driver."""

    pickled_factory: bytes
    context: ImportContext
    variables: Mapping[str, str]
    manifest: Manifest | None
    log_directory: Path | None
    initializer: Callable[[], None] | None = None


class Reply(NamedTuple):
    """An error is returned as a value, so that a failed call always means a lost worker."""

    result: Any = None
    error: UnigymError | None = None
    log_batches: Sequence[ChangeBatch] = ()


def get_log_directory() -> Path | None:
    """In a worker, return the directory whose files arrive in the pool's `log_directory`, if it has one."""
    return _log_directory


class Host:
    """Holds a worker's object."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.setup = setup
        self.target: Any = None
        self._log_sender: DirectorySender | None = None

    def call(self, method: str, arguments: tuple[Any, ...]) -> Reply:
        try:
            if self.target is None:
                self.target = self._create_target()
            return Reply(getattr(self.target, method)(*arguments), None, self._collect_logs(is_final=False))
        except Exception as cause:
            is_expected = isinstance(cause, UnigymError)
            error: Any = cause if is_expected else UnigymError(f"A worker failed:\n{traceback.format_exc()}")
            if is_using_copy() and any(marker in str(error) for marker in _MISSING_FILE_MARKERS):
                error = type(error)(f"{str(error).rstrip()}\n{_MISSING_FILE_HINT}")
            return Reply(None, error, self._collect_logs(is_final=True))

    def close(self) -> Reply:
        if self.target is not None:
            self.target.close()
        reply = Reply(log_batches=self._collect_logs(is_final=True))
        if self._log_sender:
            shutil.rmtree(self._log_sender.selection.root, ignore_errors=True)
        return reply

    def _create_target(self) -> Any:
        global _log_directory
        pickled_factory, context, variables, manifest, log_directory, initializer = self.setup
        os.environ.update(variables)
        if initializer:
            initializer()
        _log_directory = self._create_log_directory(log_directory) if log_directory else None
        # Before unpickling, since the factory may refer to the user's modules.
        (manifest.localize_context(context) if manifest else context).apply()
        return unpickle_in_worker(pickled_factory)()

    def _create_log_directory(self, directory: Path) -> Path:
        if not directory.parent.is_dir():  # so this node does not share the driver's temporary directory
            if not self._log_sender:
                self._log_sender = DirectorySender(DirectorySelection(tempfile.mkdtemp(), [directory.name]))
            directory = Path(self._log_sender.selection.root, directory.name)
        directory.mkdir(exist_ok=True)
        return directory

    def _collect_logs(self, *, is_final: bool) -> list[ChangeBatch]:
        sender = self._log_sender
        return list(sender.iterate_batches()) if sender and (is_final or sender.is_due) else []
