"""Windows only: start a worker process that survives console events and whose replies can be awaited interruptibly."""

import _winapi
import io
import msvcrt
import os
import subprocess
import sys
import threading
from asyncio import windows_utils
from contextlib import suppress
from typing import Any

assert sys.platform == "win32"

PIPE_BUFFER_BYTES = 65536
SIGNAL_CHECK_MILLISECONDS = 100


class _InterruptiblePipeReader(io.RawIOBase):
    """Uses overlapped reads, because Python's signal handlers cannot run during a synchronous one."""

    def __init__(self, handle: int) -> None:
        self._pipe = windows_utils.PipeHandle(handle)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            read, _ = _winapi.ReadFile(self._pipe.handle, len(buffer), overlapped=True)
            try:
                while _winapi.WaitForSingleObject(read.event, SIGNAL_CHECK_MILLISECONDS) == _winapi.WAIT_TIMEOUT:
                    pass
            except BaseException:
                read.cancel()
                raise
            byte_count, _ = read.GetOverlappedResult(True)
        except BrokenPipeError:
            return 0
        buffer[:byte_count] = read.getbuffer() or b""
        return byte_count

    def close(self) -> None:
        self._pipe.close()
        super().close()


def start_worker_process(command: list[str]) -> subprocess.Popen[bytes]:
    """Start `command` with piped stdin and stdout, and its stderr forwarded to ours.

    Ctrl-Break and console close terminate every process on a console, so the worker gets its own hidden one.
    """
    read_handle, write_handle = windows_utils.pipe(overlapped=(True, False), bufsize=PIPE_BUFFER_BYTES)
    replies = io.BufferedReader(_InterruptiblePipeReader(read_handle), PIPE_BUFFER_BYTES)
    with open(msvcrt.open_osfhandle(write_handle, 0), "wb") as stdout:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
    threading.Thread(target=_forward_stderr, args=(process.stderr,), name="worker-stderr", daemon=True).start()
    process.stdout, process.stderr = replies, None
    return process


def _forward_stderr(source: io.BufferedReader) -> None:
    with source:
        while data := os.read(source.fileno(), PIPE_BUFFER_BYTES):
            with suppress(OSError):  # keep draining, or the worker would block
                os.write(2, data)
