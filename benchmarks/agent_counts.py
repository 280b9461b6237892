"""The trainer's cost per decision on the ball mock, as the agents grow from 12 to 5,000, and with cameras.

It needs two idle cores: the phases are timed by wall time, so the player must not share the trainer's.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tasks import BENCHMARK_DIRECTORY

import unigym.api

sys.path.insert(0, str(BENCHMARK_DIRECTORY.parent / "tests"))
import mock_unity

CASES = [({"agents": 12}, 60_000), ({"agents": 512}, 200_000), ({"agents": 5000}, 400_000), ({"camera": True}, 8000)]


def time_training(options, steps):
    """Return the decision count, their seconds, and the seconds of acting, storing, learning and all else."""
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        build, start_time = mock_unity.create_build(Path(directory), "ball", **options), time.process_time()
        summary = unigym.train(unity={"build": build}, base_dir=directory, total_steps=steps, seed=1, threads=1).summary
        cpu_seconds = time.process_time() - start_time
    phase_seconds = summary["time"]
    costs = [phase_seconds[phase] for phase in ("acting", "storing", "learning")]
    # The environment's phase is mostly the player's time, so the trainer's part is the rest of this process's CPU time.
    return np.array(
        [summary["steps"], summary["seconds"] - phase_seconds["start-up"], *costs, cpu_seconds - sum(costs)]
    )


if __name__ == "__main__":
    print("| scene | decisions a second | acting, µs | storing, µs | learning, µs | gRPC, decoding and all else, µs |")
    print("|---|--:|--:|--:|--:|--:|")
    time_training({}, 1)  # imports everything
    for options, steps in CASES:
        # A run of one step costs as much to start, save and export, and is subtracted.
        overhead = time_training(options, 1)
        decisions, seconds, *costs = time_training(options, steps) - overhead
        cells = [f"{cost / decisions * 1e6:.1f}" for cost in costs]
        scene = f"{options['agents']:,} agents" if "agents" in options else "12 agents with 84x84 cameras"
        print(f"| {scene} | {decisions / seconds:,.0f} | {' | '.join(cells)} |")
