"""Steady-state throughput, from (step count, time) pairs that the environment records."""

from process import BenchmarkError
from tasks import Task

MIN_SECONDS = 8
MIN_CYCLES = 3


def measure_throughput(timestamps: list[tuple[int, float]], task: Task) -> dict | None:
    """Return the rate over complete collect-and-learn cycles after the warm-up, or None if there are too few."""
    samples, next_step = [], task.warmup
    for steps, timestamp in timestamps:
        if steps < next_step:
            continue
        samples.append((steps, timestamp))
        origin = samples[0][0]
        next_step = origin + ((steps - origin) // task.cycle + 1) * task.cycle
        if timestamp - samples[0][1] >= MIN_SECONDS and len(samples) > MIN_CYCLES:
            first, middle, last = samples[0], samples[len(samples) // 2], samples[-1]
            return {
                "steps": last[0] - first[0],
                "seconds": last[1] - first[1],
                # Far from 1 if a compilation or another program fell inside the window.
                "drift": round(compute_rate(middle, last) / compute_rate(first, middle), 2),
            }
    return None


def compute_rate(first: tuple, last: tuple) -> float:
    return (last[0] - first[0]) / (last[1] - first[1])


def require_measurement(measurement: dict | None) -> dict:
    if measurement is None:
        raise BenchmarkError("The run ended before its speed was measured.")
    return measurement
