"""Windows only: a Job Object, whose processes the kernel kills when the trainer exits for any reason."""

import ctypes
import struct
import subprocess
import sys
import time
from ctypes import wintypes
from typing import Any

import psutil

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
KILL_ON_JOB_CLOSE = 0x2000
BASIC_ACCOUNTING_INFORMATION, EXTENDED_LIMIT_INFORMATION = 1, 9
TERMINATE_TIMEOUT_SECONDS = 5
# The 64-bit layouts of those two structures, with only LimitFlags and ActiveProcesses exposed.
_LIMIT_FLAGS, _ACTIVE_PROCESSES = struct.Struct("16xI124x"), struct.Struct("40xI4x")

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = wintypes.HANDLE


class JobObject:
    def __init__(self) -> None:
        self._handle = wintypes.HANDLE(_check_result(_kernel32.CreateJobObjectW(None, None)))
        limits = _LIMIT_FLAGS.pack(KILL_ON_JOB_CLOSE)
        _check_result(_kernel32.SetInformationJobObject(self._handle, EXTENDED_LIMIT_INFORMATION, limits, len(limits)))

    def start_process(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start `command` in the job, suspended until it is assigned so that its children are in the job too."""
        # With its own hidden console, it receives none of the trainer's console events.
        process: Any = subprocess.Popen(
            command, creationflags=CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW, **options
        )
        try:
            _check_result(_kernel32.AssignProcessToJobObject(self._handle, wintypes.HANDLE(process._handle)))
            psutil.Process(process.pid).resume()
        except BaseException:
            process.kill()
            raise
        return process

    def close(self) -> None:
        """Kill the job's processes and wait for them to exit, which releases their log files."""
        _kernel32.TerminateJobObject(self._handle, 1)
        deadline = time.monotonic() + TERMINATE_TIMEOUT_SECONDS
        while self._count_processes() and time.monotonic() < deadline:
            time.sleep(0.01)
        _kernel32.CloseHandle(self._handle)

    def _count_processes(self) -> int:
        buffer = ctypes.create_string_buffer(_ACTIVE_PROCESSES.size)
        _kernel32.QueryInformationJobObject(self._handle, BASIC_ACCOUNTING_INFORMATION, buffer, len(buffer), None)
        return _ACTIVE_PROCESSES.unpack(buffer.raw)[0]


def _check_result(result: int) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result
