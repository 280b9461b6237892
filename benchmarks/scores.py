"""Train every algorithm, as shipped, on the tasks that it should solve, and print the table of scores.

Usage:
  scores.py [PATTERN...] [--missing]
  scores.py --report

A PATTERN is matched against `<environment>/<algorithm>`, as in 'CartPole*' or '*/sac'. Default: all.

Options:
  --missing  Skip runs that scores.jsonl already holds.
  --report   Run nothing.
"""

import contextlib
import io
import sys
import tempfile
import time
from fnmatch import fnmatch
from statistics import median

from docopt import docopt
from result_store import ResultStore
from tasks import FIRST_SEED

import unigym
from unigym.algorithms import algorithms
from unigym.algorithms.team_base import CentralizedAlgorithm
from unigym.settings.config import load_default_layers

RESULTS = ResultStore("scores", "env", "algorithm", "seed")
SEEDS = range(FIRST_SEED, FIRST_SEED + 3)
WITH_AUXILIARY = {
    name
    for name in algorithms
    if any(layer.values.keys() & {"rewards", "demo_share"} for layer in load_default_layers(name))
}
# sac_no_v is sac. effects.py and teams.py cover the other excluded algorithms.
NAMES = [
    name
    for name in algorithms
    if name not in {"sac_no_v", *WITH_AUXILIARY} and not issubclass(algorithms[name], CentralizedAlgorithm)
]


def list_algorithms(kind: str) -> list[str]:
    return [name for name in NAMES if kind in algorithms[name].actions]


# The targets and budgets are the presets'.
COMMON_TASKS = {
    "CartPole-v1": list_algorithms("discrete"),
    "Acrobot-v1": list_algorithms("discrete"),
    "Pendulum-v1": list_algorithms("continuous"),
}
EXTRA_TASKS = {
    "LunarLander-v3": ["ppo", "rainbow"],
    "HalfCheetah-v5": ["td3", "tqc"],
    "Hopper-v5": ["ppo"],
    "MountainCar-v0": ["dqn"],
    "MountainCarContinuous-v0": ["td3"],
}


def measure_run(env: str, algorithm: str, seed: int) -> None:
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        summary = unigym.train(env, algorithm=algorithm, seed=seed, base_dir=directory, threads=1).summary
    row = {"env": env, "algorithm": algorithm, "seed": seed, "reached": summary["stopped_by"] == "target"}
    row |= {"steps": summary["steps"], "seconds": round(time.process_time() - start_time, 1)}
    row["score"] = round(summary["behaviors"]["agent"]["mean_return"], 1)
    print(row, file=sys.stderr)
    RESULTS.store_row(row)


def format_cell(env: str, algorithm: str) -> str:
    rows = [row for key, row in RESULTS.load_rows().items() if key[:2] == (env, algorithm)]
    if not rows:
        return ""
    steps, seconds = (median(row[key] for row in rows) for key in ("steps", "seconds"))
    missed = ", ".join(f"{row['score']:g}" for row in rows if not row["reached"])
    text = f"{sum(row['reached'] for row in rows)}/{len(rows)}, {steps / 1000:,.0f}k steps, {seconds:.0f} s"
    return f"{text} (the rest ended at {missed})" if missed else text


def format_report() -> str:
    lines = [
        ["algorithm", *COMMON_TASKS],
        ["---"] * 4,
        *([name, *(format_cell(env, name) for env in COMMON_TASKS)] for name in NAMES),
        [],
    ]
    lines += [["environment", "algorithm", "result"], ["---"] * 3]
    lines += [[env, name, format_cell(env, name)] for env, names in EXTRA_TASKS.items() for name in names]
    return "\n".join(f"| {' | '.join(line)} |" if line else "" for line in lines)


if __name__ == "__main__":
    options = docopt(__doc__)
    for env, names in [] if options["--report"] else (COMMON_TASKS | EXTRA_TASKS).items():
        for run in ((env, name, seed) for name in names for seed in SEEDS):
            is_selected = any(fnmatch(f"{env}/{run[1]}", pattern) for pattern in options["PATTERN"] or ["*"])
            if is_selected and not (options["--missing"] and run in RESULTS.load_rows()):
                measure_run(*run)
    print(format_report())
