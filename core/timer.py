"""Wall-clock profiling by phase."""

import time
from collections import defaultdict


class PhaseTimer:
    """Accumulates wall-clock seconds by phase. Exactly one phase is active at any time."""

    def __init__(self, start_time: float | None = None) -> None:
        """`start_time` is the `time.time()` at which the start-up phase began. By default now."""
        self.phase_seconds: dict[str, float] = defaultdict(float)
        self.phase = "start-up"
        self._phase_start = time.perf_counter() - (time.time() - start_time if start_time else 0)

    def start_phase(self, phase: str) -> None:
        now = time.perf_counter()
        self.phase_seconds[self.phase] += now - self._phase_start
        self.phase, self._phase_start = phase, now

    def get_total_seconds(self) -> float:
        self.start_phase(self.phase)
        return sum(self.phase_seconds.values())
