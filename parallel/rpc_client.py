"""Asynchronous method calls on an object in a subprocess. `rpc_server` explains why the protocol is hand-written."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from unigym.core.errors import UnigymError, UsageError
from unigym.parallel.rpc_server import PICKLE_PROTOCOL, REPLY_MARKER, PortablePickler

if sys.platform == "win32":
    from unigym.parallel.windows_process import start_worker_process
else:

    def start_worker_process(command: list[str]) -> subprocess.Popen[bytes]:
        """Start `command` in a new session, so that only the trainer receives the terminal's Ctrl-C."""
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


_CLOSE_TIMEOUT_SECONDS = 5
# Imports this package by path, so that another interpreter does not see the packages installed beside it.
_BOOTSTRAP_SCRIPT = """
import importlib.util, sys
assert sys.version_info >= (3, 8), "A worker needs Python 3.8 or later."
package, source, *path = sys.argv[1:]
sys.path, sys.argv = path or sys.path, sys.argv[:1]
sys.modules[package] = importlib.util.module_from_spec(importlib.util.spec_from_file_location(package, source))
if path:  # the trainer's own interpreter
    sys.modules[package].__spec__.loader.exec_module(sys.modules[package])
importlib.import_module(package + ".parallel.rpc_server").serve_requests()
"""


class WorkerDiedError(UnigymError):
    """A worker process is no longer usable. A replacement may succeed."""


class InProcessClient:
    """The interface of `RpcClient` for an object in this process. The call runs in `get_result`."""

    def __init__(self, factory: Callable[[], Any]) -> None:
        self.target = factory()
        self.close = self.target.close

    def call_async(self, method: str, *arguments: Any) -> None:
        self._pending_call = method, arguments

    def get_result(self) -> Any:
        method, arguments = self._pending_call
        return getattr(self.target, method)(*arguments)


class RpcClient:
    """Owns a subprocess, which exits when its stdin closes and so cannot outlive this process.

    Args:
        factory: Called in the subprocess to create the object, which must have a `close` method.
        python: The path of another interpreter. By default this one, with the current `sys.path`.
    """

    def __init__(self, factory: Callable[[], Any], python: str | None = None) -> None:
        import cloudpickle

        pickled_factory, command = cloudpickle.dumps(factory), _build_command(python)
        self._fatal_error: WorkerDiedError | None = None
        self._is_reply_pending = self._is_closed = False
        try:
            self.process: Any = start_worker_process(command)
        except OSError as error:
            raise UsageError(f"Cannot run {command[0]}: {error.strerror}. Specify a Python executable.") from None
        self._requests = cast(BinaryIO, self.process.stdin)
        with suppress(OSError):
            self._requests.write(pickled_factory)

    def call_async(self, method: str, *arguments: Any) -> None:
        """Start a call. Collect its result with `get_result` before starting another."""
        if self._is_reply_pending and not self._fatal_error:  # the worker may be stuck, and its next reply is stale
            self._fatal_error = WorkerDiedError("A worker process was interrupted during a call.")
        self._is_reply_pending = True
        try:
            if not self._fatal_error:
                PortablePickler(self._requests, PICKLE_PROTOCOL).dump((method, arguments))
                self._requests.flush()
        except OSError:  # the worker has died, which `get_result` reports
            pass
        except ValueError:
            if not self._requests.closed:
                raise

    def get_result(self) -> Any:
        """Wait for the result. Raise the method's `UnigymError`, or `WorkerDiedError` after any other failure."""
        if self._fatal_error:
            raise self._fatal_error
        crash_report = bytearray()
        while (byte := self.process.stdout.read(1)) not in (REPLY_MARKER, b""):
            crash_report += byte
        try:
            result = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            self.close()
            message = f"A worker process died with exit code {self.process.returncode}.\n"
            self._fatal_error = WorkerDiedError((message + crash_report.decode(errors="replace")).rstrip())
            raise self._fatal_error from None
        self._is_reply_pending = False
        if isinstance(result, UnigymError):
            raise result
        return result

    def close_requests(self) -> None:
        """Close the worker's stdin, from any thread. Its remaining replies can still be read."""
        self.process.stdin = None  # `communicate` would flush the closed file
        with suppress(OSError):
            self._requests.close()

    def close(self) -> None:
        """Let the worker close its object and exit, and kill it after a timeout."""
        if self._is_closed:
            return
        self._is_closed = True
        try:
            self.process.communicate(timeout=_CLOSE_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def _build_command(python: str | None) -> list[str]:
    arguments = ["-c", _BOOTSTRAP_SCRIPT, __name__.partition(".")[0], str(Path(__file__).parents[1] / "__init__.py")]
    if python:
        return [os.path.expanduser(python), *arguments]
    return [sys.executable, "-P", *arguments, *map(str, sys.path)]
