"""The cost per decision of `poca` on the cooperative mock, as its teams grow from 4 to 40 members."""

import contextlib
import io
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tasks import BENCHMARK_DIRECTORY

sys.path.insert(0, str(BENCHMARK_DIRECTORY.parent / "tests"))
import mock_unity

AGENT_COUNT, STEP_COUNT = 160, 100_000


def measure_team_size(size: int) -> str:
    import unigym.api

    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        build, start_time = (
            mock_unity.create_build(Path(directory), "gather", groups=AGENT_COUNT // size, size=size),
            time.process_time(),
        )
        unigym.train(
            algorithm="poca", unity={"build": build}, base_dir=directory, total_steps=STEP_COUNT, seed=1, threads=1
        )
    cost, peak = (time.process_time() - start_time) / STEP_COUNT, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"| {size} | {cost * 1e6:.0f} | {peak / 1024:.0f} |"


if __name__ == "__main__":
    print("| members | CPU µs a decision | peak memory, MB |\n|--:|--:|--:|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        print(*executor.map(measure_team_size, (4, 10, 40)), sep="\n")
