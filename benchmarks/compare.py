"""Run unigym and its peers in turn on this machine, and print how they compare.

Usage:
  compare.py [TASK...] [--only NAMES] [--seeds N] [--missing]
  compare.py --report
  compare.py --list

A TASK is a task's name, a pattern such as 'ppo-*', or a suite: hard, target, equal, defaults, memory. Default: all.

Options:
  --only NAMES  Only these trainers, with commas between: unigym, sb3, sbx, mlagents.
  --seeds N     Only the first N of a task's seeds.
  --missing     Skip runs that results.jsonl already holds for this number of cores.
  --report      Run nothing: print the tables and draw the charts in docs/.
  --list        Show the tasks.
"""

import os
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

import gym_runs
import peers
import plot
import report
import tasks
import unity_runs
from docopt import DocoptExit, docopt
from process import BenchmarkError
from result_store import ResultStore
from tasks import FIRST_SEED, Task, get_family

TRAINERS = ["unigym", "sb3", "sbx", "mlagents"]
CORES = len(os.sched_getaffinity(0))
RESULTS = ResultStore("results", "task", "cores", "trainer", "seed")


def select_tasks(all_tasks: list[Task], patterns: list[str]) -> list[Task]:
    selected = {}
    for pattern in patterns or ["*"]:
        matches = {task.name: task for task in all_tasks if task.suite == pattern or fnmatch(task.name, pattern)}
        if not matches:
            raise DocoptExit(f"No task matches {pattern!r}. See --list.")
        selected |= matches
    return list(selected.values())


def plan_runs(selected: list[Task], options: dict) -> list[tuple[Task, str, int]]:
    """Interleave the trainers within each seed, so that a change in the machine's speed affects all of them."""
    only = options["--only"].split(",") if options["--only"] else TRAINERS
    if not set(only) <= set(TRAINERS):
        raise DocoptExit(f"--only takes {', '.join(TRAINERS)}.")
    if options["--seeds"] and not options["--seeds"].isdigit():
        raise DocoptExit("--seeds takes an integer.")
    stored = RESULTS.load_rows() if options["--missing"] else {}
    return [
        (task, trainer, FIRST_SEED + index)
        for task in selected
        if task.device == "cpu" or peers.has_cuda()
        for index in range(min(task.seeds, int(options["--seeds"] or task.seeds)))
        for trainer in task.trainers
        if get_family(trainer) in only and (task.name, CORES, trainer, FIRST_SEED + index) not in stored
    ]


def measure_run(task: Task, trainer: str, seed: int) -> dict:
    peers.install_peer(get_family(trainer))
    installation = peers.describe_installation(get_family(trainer))
    with tempfile.TemporaryDirectory() as directory:
        result = (unity_runs if task.env == "unity" else gym_runs).run_trainer(task, trainer, seed, Path(directory))
    row = {"task": task.name, "trainer": trainer, "seed": seed, "cores": CORES, "cap": task.timeout}
    row["score"] = result["curve"][-1][2] if result.get("curve") else None
    return row | result | {"seconds": round(result["seconds"], 3)} | installation


def main() -> int:
    options, all_tasks, failure_count = docopt(__doc__), tasks.load_tasks(), 0
    if options["--list"]:
        for task in all_tasks:
            print(f"{task.suite:9}{task.name:28}{task.title}")
        return 0
    selected = select_tasks(all_tasks, options["TASK"])
    peers.ROOT.mkdir(exist_ok=True)
    for task, trainer, seed in [] if options["--report"] else plan_runs(selected, options):
        try:
            row = measure_run(task, trainer, seed)
            RESULTS.store_row(row)
            printed_keys = ("seconds", "steps", "reached", "score", "drift", "peak_mb", "cpu_share")
            result = ", ".join(f"{key} {row[key]}" for key in printed_keys if row.get(key) is not None)
        except BenchmarkError as error:
            failure_count, result = failure_count + 1, f"FAILED: {error}"
        print(f"{task.name} {trainer} {seed}: {result}", file=sys.stderr)
    rows = list(RESULTS.load_rows().values())
    print(report.format_report(selected, rows))
    if options["--report"] or not options["TASK"]:
        plot.draw_chart(all_tasks, rows, tasks.BENCHMARK_DIRECTORY.parent / "docs" / "benchmarks.png")
        plot.draw_chart(all_tasks, rows, tasks.BENCHMARK_DIRECTORY.parent / "docs" / "speed.png", ("hard", "target"))
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
