"""POSIX only: a process group that is killed when the trainer exits for any reason, SIGKILL included.

Run as a script, this reads the group's id from stdin and kills the group at end of file.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any


class WatchedProcessGroup:
    def __init__(self) -> None:
        self._watchdog = subprocess.Popen(
            [sys.executable, "-IS", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._group_id: int | None = None

    def start_process(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start `command` as the group's leader, in a new session so that it does not receive the terminal's Ctrl-C."""
        process = subprocess.Popen(command, start_new_session=True, **options)
        self._group_id = process.pid
        assert self._watchdog.stdin
        os.write(self._watchdog.stdin.fileno(), b"%d" % process.pid)
        return process

    def close(self) -> None:
        with self._watchdog:
            if self._group_id:
                _kill_group(self._group_id)
            self._watchdog.kill()


def _kill_group(group_id: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group_id, signal.SIGKILL)


if __name__ == "__main__":
    for group_id in sys.stdin.read().split():
        _kill_group(int(group_id))
