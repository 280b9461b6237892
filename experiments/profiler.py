"""The start time of the process, and `--profile`."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from unigym.core.timer import PhaseTimer

log = logging.getLogger("unigym")


def get_process_start_time() -> float:
    """Return the `time.time()` at which this process started."""
    start_time = psutil.Process().create_time()
    if sys.platform == "linux":  # where psutil adds a boot time that is rounded to a second
        start_time += time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - psutil.boot_time()
    return start_time


@contextmanager
def profile_run(timer: PhaseTimer) -> Iterator[None]:
    """On exit, print the seconds in each phase of `timer`, and the functions that took longest."""
    import cProfile
    import pstats

    import torch  # noqa: F401  its import would dominate the profile

    profile = cProfile.Profile()
    try:
        with profile:
            yield
    finally:
        total_seconds = timer.get_total_seconds()
        log.info("\nTime by phase (profiling slows down Python code):")
        for phase, seconds in sorted(timer.phase_seconds.items(), key=lambda item: -item[1]):
            log.info("  %-12s %8.2f s %5.1f%%", phase, seconds, 100 * seconds / total_seconds)
        pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(20)
