"""The process of a launched build, which is killed when the trainer exits."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from itertools import chain, count
from pathlib import Path

from unigym.core.errors import UnigymError

if sys.platform == "win32":
    from unigym.envs.unity.job_object import JobObject as ProcessGroup
else:
    from unigym.envs.unity.watchdog import WatchedProcessGroup as ProcessGroup


def get_unused_log_path(directory: Path, player_index: int) -> Path:
    """Return `Player-<index>.log` for a player's first launch, then `Player-<index>-2.log` and so on."""
    suffixes = chain([""], (f"-{launch_number}" for launch_number in count(2)))
    paths = (directory / f"Player-{player_index}{suffix}.log" for suffix in suffixes)
    # Unlike the log, the `.out` file exists as soon as `PlayerProcess` has been constructed.
    return next(path for path in paths if not path.with_suffix(".out").exists())


class PlayerProcess:
    def __init__(self, executable: Path, arguments: list[str], log_path: Path) -> None:
        self._log_paths = [log_path, log_path.with_suffix(".out")]
        if "-logfile" not in map(str.lower, arguments):
            arguments = ["-logFile", str(log_path), *arguments]
        # gRPC would otherwise route localhost through the user's proxy.
        environment = os.environ | {"no_proxy": ",".join(filter(None, [os.environ.get("no_proxy"), "localhost"]))}

        with ExitStack() as cleanup, self._log_paths[1].open("wb") as output:
            group = ProcessGroup()
            cleanup.callback(group.close)
            try:
                self._process = group.start_process(
                    [str(executable), *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=environment,
                )
            except OSError as error:
                raise UnigymError(
                    f"Cannot launch {executable}: {error.strerror}. Check the build's platform."
                ) from None
            self._cleanup = cleanup.pop_all()

    def poll_exit_code(self, timeout: float = 0) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout)
        return None

    def read_log_tail(self, line_count: int = 10) -> str:
        """Return the last lines of the player's log and console output, to append to an error message."""
        tail = []
        for path in filter(Path.exists, self._log_paths):
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - 200 * line_count, 0))
                tail += list(filter(str.strip, file.read().decode(errors="replace").splitlines()))[-line_count:]
        return "\n  ".join(["\nLast lines of the player's log:", *tail]) if tail else ""

    def close(self) -> None:
        self._cleanup.close()
        self._process.wait()
