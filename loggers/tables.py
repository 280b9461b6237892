"""The append-only binary logs under `logs/`, from which every other output is derived.

A table is a headerless array of fixed-size records, and `index.json` holds the format version and the names that
records refer to by id. No library format is used, because fixed-size records provide what a run needs: an append costs
one `struct.pack`, a resume or a crash recovery is a truncation, and `np.fromfile` reads any range while the run writes.
"""

import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from unigym.core.errors import UsageError
from unigym.core.files import open_atomic
from unigym.loggers.terminal import log

FORMAT_VERSION = 1
_TIME_FIELDS = [("steps", "<i8"), ("seconds", "<f8")]
TABLE_DTYPES = {
    "episodes": np.dtype(
        [("behavior", "<u4"), ("episode", "<i8"), *_TIME_FIELDS, ("return", "<f8"), ("length", "<i8")]
    ),
    "metrics": np.dtype([("behavior", "<u4"), ("name", "<u4"), *_TIME_FIELDS, ("value", "<f8")]),
}
_pack_episode = struct.Struct("<Iqqddq").pack
_pack_metric = struct.Struct("<IIqdd").pack
_CHUNK_ROW_COUNT = 1 << 14


class LogReader:
    """A snapshot of a run's binary logs.

    Attributes:
        names: The behavior and metric names, by id.
        row_counts: The complete rows in each table.
    """

    def __init__(self, run_directory: Path) -> None:
        self.paths = {table: run_directory / "logs" / f"{table}.bin" for table in TABLE_DTYPES}
        self.index_path = run_directory / "logs" / "index.json"
        self.names: list[str] = []
        self.row_counts = dict.fromkeys(TABLE_DTYPES, 0)
        if not self.index_path.exists():
            return
        # A live run writes names before rows, so rows are counted before names are read.
        for table, path in self.paths.items():
            self.row_counts[table] = path.stat().st_size // TABLE_DTYPES[table].itemsize if path.exists() else 0
        try:
            index = json.loads(self.index_path.read_bytes())
            version, self.names = index["format"], index["names"]
        except (ValueError, KeyError, TypeError):
            raise UsageError(
                f"{self.index_path} is corrupt. Delete its directory to continue without the earlier rows."
            ) from None
        if version != FORMAT_VERSION:
            raise UsageError(f"{self.index_path} has format {version}, not {FORMAT_VERSION}. Upgrade unigym.")

    def read_chunks(self, table: str, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Yield the rows from `start` to `stop` as structured arrays of bounded size."""
        stop, dtype = self.row_counts[table] if stop is None else stop, TABLE_DTYPES[table]
        for chunk_start in range(start, stop, _CHUNK_ROW_COUNT):
            count = min(_CHUNK_ROW_COUNT, stop - chunk_start)
            yield np.fromfile(self.paths[table], dtype, count, offset=chunk_start * dtype.itemsize)


class RowWriter:
    """Truncates each table to its length in `row_counts`, or to zero with None, and then appends rows."""

    def __init__(self, run_directory: Path, row_counts: dict[str, int] | None) -> None:
        if row_counts is None:
            (run_directory / "logs" / "index.json").unlink(missing_ok=True)
            row_counts = dict.fromkeys(TABLE_DTYPES, 0)
        reader = LogReader(run_directory)
        self._paths, self._index_path, self._directory = reader.paths, reader.index_path, reader.index_path.parent
        self._name_ids = {name: name_id for name_id, name in enumerate(reader.names)}
        self._saved_name_count = len(self._name_ids)
        self._buffers = {table: bytearray() for table in TABLE_DTYPES}
        self._is_failing = False
        self._directory.mkdir(exist_ok=True)
        for table, path in self._paths.items():
            if (missing_count := row_counts[table] - reader.row_counts[table]) > 0:
                log.warning("%s lacks %d rows from before the checkpoint.", path, missing_count)
            with path.open("ab") as file:
                file.truncate(min(row_counts[table], reader.row_counts[table]) * TABLE_DTYPES[table].itemsize)

    def add_episodes(
        self, behavior: str, previous_count: int, step: int, seconds: float, returns: list[float], lengths: list[int]
    ) -> None:
        """Buffer one row per episode, numbered from `previous_count + 1`."""
        behavior_id, buffer = self._name_ids.setdefault(behavior, len(self._name_ids)), self._buffers["episodes"]
        for episode, (value, length) in enumerate(zip(returns, lengths), previous_count + 1):
            buffer += _pack_episode(behavior_id, episode, step, seconds, value, int(length))

    def add_metric(self, behavior: str, name: str, step: int, seconds: float, value: float) -> None:
        name_ids = [self._name_ids.setdefault(text, len(self._name_ids)) for text in (behavior, name)]
        self._buffers["metrics"] += _pack_metric(*name_ids, step, seconds, value)

    def flush(self, *, fsync: bool = False) -> None:
        """Write the buffered rows. After an `OSError` they stay buffered, so that logging never stops training."""
        try:
            if not self._directory.is_dir():
                log.warning("%s was moved or deleted. It is recreated for the later rows.", self._directory)
                self._directory.mkdir(parents=True)
                self._saved_name_count = 0
            if self._saved_name_count < len(self._name_ids):
                with open_atomic(self._index_path) as index_file:
                    index_file.write(json.dumps({"format": FORMAT_VERSION, "names": list(self._name_ids)}).encode())
                self._saved_name_count = len(self._name_ids)
            for table, buffer in self._buffers.items():
                with self._paths[table].open("ab", buffering=0) as file:
                    while buffer:  # a write is partial if the disk becomes full
                        del buffer[: file.write(buffer)]
                    if fsync:
                        os.fsync(file.fileno())
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.warning("Cannot write the logs in %s: %s. Retrying.", self._directory, error.strerror)
            self._is_failing = True

    def commit(self) -> dict[str, int]:
        """Sync the rows to disk, and return each table's row count."""
        self.flush(fsync=True)
        sizes = {table: path.stat().st_size if path.exists() else 0 for table, path in self._paths.items()}
        return {table: (sizes[table] + len(self._buffers[table])) // TABLE_DTYPES[table].itemsize for table in sizes}
