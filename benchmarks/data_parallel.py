"""The update rate of two one-thread learners against one, on jobs whose environment costs almost nothing.

Usage:
  data_parallel.py [--seconds N] [--rounds N] [-k PATTERN]

Options:
  --seconds N  The minimum duration of each measurement [default: 3].
  --rounds N   Measurements of each mode, which are interleaved. The table has their medians [default: 5].
  -k PATTERN   Run only the cases whose names match this regular expression [default: .].

The ceiling is the total rate of two independent one-learner runs side by side, which is under 2x where cores share
resources. The last columns divide the time of an update with two learners, on rank 0.
"""

import logging
import re
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from functools import partial
from statistics import median
from unittest.mock import patch

import numpy as np
from docopt import docopt
from gymnasium.spaces import Box, Discrete
from learner_throughput import VECTOR, Noise

from unigym.core.timer import PhaseTimer
from unigym.experiments.builder import build_trainer
from unigym.loops.learners import data_parallel
from unigym.loops.learners.replica import Replica
from unigym.parallel.pool import WorkerPool
from unigym.parallel.process_group import ProcessGroup
from unigym.settings.config import Config
from unigym.settings.layers import Layer
from unigym.settings.run import RunSettings

IMAGE = Box(0, 255, (84, 84, 4), np.uint8), Discrete(6)
NARROW, WIDE = ({"algorithm": "sac", "hidden": [size] * 2, "critic_hidden": [size] * 2} for size in (64, 256))
CASES = {
    "`sac`, 64 wide, batch 256": (VECTOR, NARROW | {"batch_size": 256}),
    "`sac`, 256 wide, batch 256": (VECTOR, WIDE | {"batch_size": 256}),
    "`sac`, 256 wide, batch 4,096": (VECTOR, WIDE | {"batch_size": 4096}),
    "`dqn`, 84x84x4 images, batch 256": (IMAGE, {"algorithm": "dqn", "batch_size": 256}),
}
SETTINGS = {"backend": "gym", "gym": {"id": "Noise", "copies": 8}, "total_steps": 10**9, "log_interval": 10**9}
SETTINGS |= {"evaluation": {"episodes": 0}, "checkpoints": {"seconds": 10**6}, "threads": 1, "device": "cpu"}
SETTINGS |= {"seed": 101, "capacity": 2000, "warmup_steps": 64, "steps_per_update": 1, "save_replay": False}


class TimedRun:
    """A training run that advances only while it is measured."""

    def __init__(self):
        self.stack = ExitStack()
        logging.getLogger("unigym").setLevel(logging.ERROR)

    def open_case(self, case, learner_count):
        self.close()
        spaces, settings = CASES[case]
        directory = self.stack.enter_context(tempfile.TemporaryDirectory())
        config = Config([Layer(case, SETTINGS | settings | {"learners": learner_count, "base_dir": directory})])
        self.trainer = self.stack.enter_context(build_trainer(config, PhaseTimer(), partial(Noise, *spaces)))
        self.trainer.callbacks.on_training_start(self.trainer.state)
        self.stack.callback(self.trainer.run, lambda: None)  # ends the callbacks
        self.measure_rate(0)  # the warm-up and the capture

    @property
    def update_count(self):
        return self.trainer.learners["agent"].update_count

    def measure_rate(self, seconds):
        """Return updates per second of wall time, including collection and sampling."""
        start_time, start_count = time.perf_counter(), self.update_count
        while self.update_count == start_count or time.perf_counter() < start_time + seconds:
            self.trainer.step()
        return (self.update_count - start_count) / (time.perf_counter() - start_time)

    def echo(self, value):
        return value

    def close(self):
        self.stack.close()


def record_calls(totals, owner, name, count_bytes):
    """Return a patch that adds each call's seconds and bytes to `totals`."""
    method = getattr(owner, name)

    def call_method(self, *arguments):
        start_time = time.perf_counter()
        result = method(self, *arguments)
        totals[name] += time.perf_counter() - start_time
        totals[f"{name} bytes"] += count_bytes(*arguments)
        return result

    return patch.object(owner, name, call_method)


def measure_case(case, neighbor, totals, seconds, round_count):
    single, double, rounds = TimedRun(), TimedRun(), []
    opened = neighbor.submit("open_case", case, 1)
    single.open_case(case, 1)
    double.open_case(case, 2)
    opened.result()
    totals.clear()
    start_count = double.update_count
    for _ in range(round_count):
        rates = [single.measure_rate(seconds)]
        start_time = time.perf_counter()
        rates.append(double.measure_rate(seconds))
        totals["total"] += time.perf_counter() - start_time
        neighbor_rate = neighbor.submit("measure_rate", seconds)
        rounds.append([*rates, single.measure_rate(seconds) + neighbor_rate.result()])
    means = {name: total / (double.update_count - start_count) for name, total in totals.items()}
    single.close()
    double.close()
    speedups, ceilings = ([rates[index] / rates[0] for rates in rounds] for index in (1, 2))
    return [
        case,
        f"{1000 / median(rates[0] for rates in rounds):.1f}",
        *(f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})" for ratios in (speedups, ceilings)),
        f"{means['all_reduce bytes'] / 1e6:.2f}",
        f"{2 * means['run_update bytes'] / 1e6:.2f}",
        f"{1000 * (means['run_update'] - means['all_reduce']):.1f}",
        f"{1000 * means['all_reduce']:.1f}",
        f"{1000 * (means['total'] - means['run_update']):.1f}",
    ]


def measure_call_seconds(worker, call_count=1000):
    """Return the CPU time of a call with a small batch, which rank 0 spends for each other rank."""
    arrays = {f"column{index}": np.zeros((64, 4), np.float32) for index in range(10)}
    worker.submit("echo", arrays).result()
    start_time = time.process_time()
    for _ in range(call_count):
        worker.submit("echo", arrays).result()
    return (time.process_time() - start_time) / call_count


def main():
    options, totals = docopt(__doc__), Counter()
    print(
        "| job | one learner, ms | two learners | ceiling | gradients, MB | batch, MB | shard, ms | all-reduce, ms "
        "| serial, ms |\n|---|" + "--:|" * 8
    )
    with (
        record_calls(totals, ProcessGroup, "all_reduce", lambda tensor: tensor.nbytes),
        record_calls(totals, Replica, "run_update", lambda _, shard: sum(x.nbytes for x in shard.arrays.values())),
        WorkerPool() as pool,
    ):
        neighbor = pool.start_worker(TimedRun)
        neighbor.submit("close")  # starts its imports
        with (
            data_parallel.open_learner_ranks(pool, RunSettings(learners=2, threads=1)) as ranks,
            patch.object(data_parallel, "open_learner_ranks", lambda *_: nullcontext(ranks)),  # for all cases
        ):
            for case in filter(re.compile(options["-k"]).search, CASES):
                cells = measure_case(case, neighbor, totals, float(options["--seconds"]), int(options["--rounds"]))
                print(f"| {' | '.join(cells)} |", flush=True)
        print(f"\nA call to a worker costs rank 0 {1000 * measure_call_seconds(neighbor):.2f} ms of CPU time.")


if __name__ == "__main__":
    main()
