"""Steps and CPU time to a target with plain defaults, on thousands of tensor environments with device buffers.

python benchmarks/many_envs.py [DEVICE [SEED ...]]
"""

import sys
import tempfile
import time
from functools import partial

from tensor_envs import TensorCartPole, TensorPendulum

import unigym

CASES = [
    ("ppo", TensorCartPole, 4096, 475),
    ("ppo", TensorPendulum, 4096, -200),
    ("dqn", TensorCartPole, 1024, 475),
    ("sac", TensorPendulum, 1024, -200),
]


def run_case(algorithm, env_class, copies, target, device, seed):
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        settings = {"gym": {"copies": copies, "buffers": "device"}, "target_reward": target, "max_seconds": 300}
        settings |= {"algorithm": algorithm, "seed": seed, "threads": 1, "base_dir": directory, "quiet": True}
        _, summary = unigym.train(partial(env_class, device=device), **settings)
    print(
        f"{algorithm} {env_class.__name__} x{copies} seed {seed}: {summary['stopped_by']} at {summary['steps']:,} "
        f"steps, {time.process_time() - start_time:.0f} CPU s, time {summary['time']}",
        flush=True,
    )


if __name__ == "__main__":
    device, *seeds = sys.argv[1:] or ["cpu"]
    for seed in map(int, seeds or [101, 102, 103]):
        for case in CASES:
            run_case(*case, device, seed)
