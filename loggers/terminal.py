"""Handlers of the `unigym` logger, for the terminal and for the current run's log.txt."""

import io
import logging
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger("unigym")

# Records from before the run directory exists, which `log_to_file` writes first.
_startup_records: deque[logging.LogRecord] = deque(maxlen=1000)


class _TerminalHandler(logging.Handler):
    def __init__(self, is_quiet: bool) -> None:
        super().__init__(logging.INFO)
        self.is_quiet = is_quiet

    def emit(self, record: logging.LogRecord) -> None:
        _startup_records.append(record)
        if getattr(record, "file_only", False) or (self.is_quiet and record.levelno < logging.WARNING):
            return
        text = ("Warning: " if record.levelno == logging.WARNING else "") + self.format(record)
        with suppress(OSError):  # a closed pipe must not stop training
            print(text, flush=True)  # a live display replaces sys.stdout, so it is looked up on each call


class _FileHandler(logging.Handler):
    def __init__(self, path: Path) -> None:
        super().__init__(logging.INFO)
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self._path = path
        self._has_warned = False

    def emit(self, record: logging.LogRecord) -> None:
        try:
            with self._path.open("a", encoding="utf-8", errors="backslashreplace") as file:
                print(self.format(record), file=file)
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("Messages will be missing from %s: %s.", self._path, error.strerror)


@contextmanager
def _attach_handler(handler: logging.Handler) -> Iterator[None]:
    level = log.level
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        _startup_records.clear()


def escape_unencodable_output() -> None:
    """Make stdout escape the characters that its encoding lacks, as stderr does, instead of raising."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def is_quiet() -> bool:
    return any(isinstance(handler, _TerminalHandler) and handler.is_quiet for handler in log.handlers)


@contextmanager
def print_messages(*, quiet: bool = False) -> Iterator[None]:
    """Print the logger's messages to stdout, or if `quiet`, only its warnings. This context manager is reentrant."""
    if any(isinstance(handler, _TerminalHandler) for handler in log.handlers):
        yield
        return
    escape_unencodable_output()
    # Some libraries add handlers to the root logger, which would print each message twice.
    propagate, log.propagate = log.propagate, False
    try:
        with _attach_handler(_TerminalHandler(quiet)):
            yield
    finally:
        log.propagate = propagate


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append the logger's messages to `path`, starting with those from the run's start-up."""
    handler = _FileHandler(path)
    for record in list(_startup_records):
        handler.handle(record)
    with _attach_handler(handler):
        yield
