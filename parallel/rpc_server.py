"""The worker's side of a pickle RPC over stdin and stdout.

It is hand-written because a worker may run another interpreter (`--env-python`) with only Python 3.8 and NumPy.
`multiprocessing` requires the same Python version on both sides, and RPC libraries would have to be installed there.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from unigym.core.errors import UnigymError

REPLY_MARKER = b"\0"  # precedes each reply; any other bytes in the pipe are a crash report
PICKLE_PROTOCOL = 5  # the highest in Python 3.8


def _reduce_array(array: np.ndarray) -> tuple[Any, ...]:
    return np.ndarray, (array.shape, array.dtype.str, bytearray(np.ascontiguousarray(array).data))


class PortablePickler(pickle.Pickler):
    """Writes arrays as raw buffers, because NumPy 1 cannot load the pickles of NumPy 2."""

    dispatch_table: Any = {np.ndarray: _reduce_array}  # noqa: RUF012


class Connection:
    """Takes over stdin and stdout, so that user code and its subprocesses can neither read nor corrupt messages."""

    def __init__(self) -> None:
        self.reader, self.writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        faulthandler.enable(self.writer, all_threads=False)
        self._requests = self._read_requests()

    def _read_requests(self) -> Iterator[Any]:
        while self.reader.peek(1):
            yield pickle.load(self.reader)

    def receive(self) -> Any:
        """Return the next request, or None once the client has disconnected."""
        return next(self._requests, None)

    def send(self, value: Any) -> None:
        try:
            self.writer.write(REPLY_MARKER)
            PortablePickler(self.writer, PICKLE_PROTOCOL).dump(value)
            self.writer.flush()
        except OSError:  # the client has exited, so discard this and later replies
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.writer.fileno())

    def watch_for_disconnect(self, on_disconnect: Callable[[], None]) -> None:
        """Read requests on a background thread, so that a disconnect is detected during a call."""
        requests = self._requests
        queue: SimpleQueue[Any] = SimpleQueue()

        def forward_requests() -> None:
            try:
                for request in requests:
                    queue.put(request)
            finally:
                on_disconnect()
                queue.put(None)

        self._requests = iter(queue.get, None)
        threading.Thread(target=forward_requests, name="rpc-reader", daemon=True).start()


@lru_cache(maxsize=None)  # noqa: UP033  functools.cache requires Python 3.9
def get_connection() -> Connection:
    return Connection()


def serve_requests() -> None:
    """Create an object from the first request, a factory, and call its methods until the client disconnects."""
    connection, target = get_connection(), None
    try:
        target = connection.receive()()
        while request := connection.receive():
            method, arguments = request
            connection.send(getattr(target, method)(*arguments))
    except UnigymError as error:
        connection.send(error)
    except BaseException:
        with suppress(OSError):
            os.write(connection.writer.fileno(), traceback.format_exc().encode(errors="replace"))
        sys.exit(1)
    finally:
        if target is not None:
            target.close()
