"""Run a trainer's process and measure it from outside."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import psutil


class BenchmarkError(Exception):
    """A trainer crashed or hung. No result is stored."""


def get_resident_bytes(pid: int) -> int:
    """Return the resident bytes of a process and its descendants."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        return sum(each.memory_info().rss for each in [root, *root.children(recursive=True)])
    return 0


def run_process(
    command: list, directory: Path, timeout: float, env: dict | None = None, is_done: Callable = lambda: False
) -> dict:
    """Run in `directory` until the process exits or `is_done()`, and then kill its descendants."""
    log, start_time, peak_bytes, is_stopped = directory / "output.txt", time.time(), 0, False
    with log.open("w") as output:
        child = subprocess.Popen(
            [str(part) for part in command],
            cwd=directory,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while True:
            time.sleep(1)  # Polling shares the trainer's cores, and no timing depends on it.
            pid, status, usage = os.wait4(child.pid, os.WNOHANG)
            if pid:
                child.returncode = os.waitstatus_to_exitcode(status)
                break
            peak_bytes = max(peak_bytes, get_resident_bytes(child.pid))
            is_stopped = is_stopped or is_done()
            if is_stopped or time.time() - start_time > timeout:
                kill_process_tree(child)
    finally:
        kill_process_tree(child)
    if child.returncode and not (is_stopped or is_done()):
        raise BenchmarkError(
            f"exit status {child.returncode} after {time.time() - start_time:.0f} s\n{log.read_text()[-2000:]}"
        )
    return {
        "peak_mb": round(max(peak_bytes, usage.ru_maxrss * 1024) / 2**20),
        # Well under 1 on a long run means that another process used the core.
        "cpu_share": round((usage.ru_utime + usage.ru_stime) / (time.time() - start_time), 2),
    }


def kill_process_tree(child: subprocess.Popen) -> None:
    descendants = []
    if child.returncode is None:
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(child.pid).children(recursive=True)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    for each in descendants:  # Unity players are launched in sessions of their own.
        with contextlib.suppress(psutil.Error):
            each.kill()
