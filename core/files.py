"""Atomic file writes: neither a concurrent reader nor a run after a crash sees a partial file."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Below the 5 seconds that Windows allows for saving after the console is closed.
LOCK_TIMEOUT_SECONDS = 2
# ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION: another process has the rename's target or source open.
_LOCK_ERRORS = (5, 32)


def retry_while_locked(operation: Callable[[], object]) -> None:
    """Call `operation`, retrying for up to `LOCK_TIMEOUT_SECONDS` while Windows reports that a file is in use."""
    deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
    while True:
        try:
            operation()
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _LOCK_ERRORS or time.monotonic() >= deadline:
                raise
        time.sleep(0.02)


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block exits without an exception."""
    temporary_path = path.with_name(path.name + ".partial")
    try:
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        retry_while_locked(lambda: temporary_path.replace(path))
    finally:
        with suppress(OSError):  # do not mask the original error
            temporary_path.unlink(missing_ok=True)
