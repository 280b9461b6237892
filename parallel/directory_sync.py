"""One-way, incremental synchronization of directories, as picklable messages.

The messages use a worker's existing connection. rsync would need SSH or a server on every node.
"""

import io
import os
import secrets
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from unigym.core.errors import UnigymError
from unigym.core.files import retry_while_locked

_BATCH_BYTES = 8 * 2**20
_MIN_INTERVAL_SECONDS = 5
_MAX_TIME_FRACTION = 0.05


class DirectorySelection(NamedTuple):
    """The directories below `root` that match any of the glob `patterns`."""

    root: str
    patterns: Sequence[str]

    def list_directories(self) -> list[Path]:
        return [path for pattern in self.patterns for path in Path(self.root).glob(pattern)]


class FileChunk(NamedTuple):
    name: str  # relative to the root
    offset: int  # 0 replaces the file
    data: bytes


class ChangeBatch(NamedTuple):
    chunks: list[FileChunk]
    deleted_names: list[str]
    is_last: bool  # of one pass


class _SentFile(NamedTuple):
    stamp: tuple[int, ...]
    size: int
    checksum: int


class DirectorySender:
    """Reads what has changed since its previous pass. Of a file that has only grown, that is the new bytes.

    Args:
        convert_settings: Applied to the contents of YAML and JSON files.
    """

    def __init__(self, selection: DirectorySelection, convert_settings: Callable[[str], str] = str) -> None:
        self.selection, self.convert_settings = selection, convert_settings
        self._sent_files: dict[str, _SentFile] = {}
        self._next_time = time.monotonic() + _MIN_INTERVAL_SECONDS

    @property
    def is_due(self) -> bool:
        """Whether a pass now would keep the time of all passes within `_MAX_TIME_FRACTION`."""
        return time.monotonic() >= self._next_time

    def iterate_batches(self) -> Iterator[ChangeBatch]:
        """Make one pass, and yield its changes in batches of bounded size."""
        start_time, stamps = time.monotonic(), self._read_stamps()
        chunks: list[FileChunk] = []
        byte_count = 0
        for name in sorted(stamps, key=stamps.__getitem__):  # in the order of writing
            for chunk in self._read_changes(name, stamps[name]):
                chunks.append(chunk)
                if (byte_count := byte_count + len(chunk.data)) >= _BATCH_BYTES:
                    yield ChangeBatch(chunks, [], is_last=False)
                    chunks, byte_count = [], 0
        deleted_names = [name for name in self._sent_files if name not in stamps]
        self._sent_files = {name: sent for name, sent in self._sent_files.items() if name in stamps}
        yield ChangeBatch(chunks, deleted_names, is_last=True)
        seconds = time.monotonic() - start_time
        self._next_time = time.monotonic() + max(_MIN_INTERVAL_SECONDS, seconds / _MAX_TIME_FRACTION)

    def _read_stamps(self) -> dict[str, tuple[int, ...]]:
        stamps: dict[str, tuple[int, ...]] = {}
        for path in (path for directory in self.selection.list_directories() for path in directory.rglob("*")):
            if path.name != ".lock" and path.suffix != ".partial" and path.is_file():
                with suppress(FileNotFoundError):
                    status = path.stat()
                    name = path.relative_to(self.selection.root).as_posix()
                    stamps[name] = status.st_mtime_ns, status.st_size, status.st_ino
        return stamps

    def _read_changes(self, name: str, stamp: tuple[int, ...]) -> Iterator[FileChunk]:
        path, sent = Path(self.selection.root, name), self._sent_files.get(name)
        if sent and sent.stamp == stamp:
            return
        with suppress(FileNotFoundError), path.open("rb") as source:
            file: BinaryIO = source
            if path.suffix in (".yaml", ".json"):
                text = self.convert_settings(source.read().decode(errors="surrogateescape"))
                file = io.BytesIO(text.encode(errors="surrogateescape"))
            offset = checksum = 0
            if sent and _compute_checksum(file, sent.size) == sent.checksum:
                offset, checksum = sent.size, sent.checksum
            file.seek(offset)
            while True:
                data = file.read(_BATCH_BYTES)
                yield FileChunk(name, offset, data)
                offset, checksum = offset + len(data), zlib.crc32(data, checksum)
                if len(data) < _BATCH_BYTES:
                    break
            self._sent_files[name] = _SentFile(stamp, offset, checksum)


def _compute_checksum(file: BinaryIO, byte_count: int) -> int:
    checksum = 0
    for offset in range(0, byte_count, _BATCH_BYTES):
        checksum = zlib.crc32(file.read(min(_BATCH_BYTES, byte_count - offset)), checksum)
    return checksum


class DirectoryReceiver:
    """Applies a sender's batches below `root`. A pass that is cut off replaces and deletes nothing; it may append."""

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root)
        self._staged_paths: dict[str, Path] = {}

    def apply_batch(self, batch: ChangeBatch) -> None:
        try:
            for chunk in batch.chunks:
                self._write_chunk(chunk)
            if batch.is_last:
                self._commit_pass(batch.deleted_names)
        except OSError as error:
            raise UnigymError(f"Cannot write to {error.filename or self.root}: {error.strerror}.") from None

    def discard_pass(self) -> None:
        """Delete the staged files of a pass that will not be completed."""
        while self._staged_paths:
            self._staged_paths.popitem()[1].unlink(missing_ok=True)

    def _write_chunk(self, chunk: FileChunk) -> None:
        if not chunk.offset:
            self._staged_paths.setdefault(chunk.name, self.root / f".{secrets.token_hex(8)}.partial")
        path = self._staged_paths.get(chunk.name, self.root / chunk.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.truncate(chunk.offset)
            file.write(chunk.data)
            file.flush()
            os.fsync(file.fileno())

    def _commit_pass(self, deleted_names: list[str]) -> None:
        for name, staged_path in list(self._staged_paths.items()):
            (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            retry_while_locked(partial(staged_path.replace, path))
            del self._staged_paths[name]
        for name in deleted_names:
            (self.root / name).unlink(missing_ok=True)
