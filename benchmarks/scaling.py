"""Benchmarks of collectors. Each needs an idle machine for up to four minutes, and rewrites its table in the docs.

Usage:
  scaling.py waiting [SEED...]
  scaling.py rllib [--timeout SECONDS] [--copies N] [SEED...]
  scaling.py ceiling

Options:
  --timeout SECONDS  After which RLlib has missed the target [default: 55].
  --copies N     Of the environment, for each of RLlib's runners [default: 8].
"""

import json
import os
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import peers
import process
from docopt import docopt
from tasks import BENCHMARK_DIRECTORY, EPISODE_COUNT, FIRST_SEED

from unigym.loggers.curves import read_curves
from unigym.loggers.tables import LogReader

RESULTS, PAGE = BENCHMARK_DIRECTORY / "scaling.json", BENCHMARK_DIRECTORY.parent / "docs" / "benchmarks.md"
RATES = (200, 2000, 20_000)  # decisions a second that one collector might make


def train_appo(workers: int, seed: int, *settings: str) -> dict:
    """One run of appo on CartPole-v1, on Ray."""
    command = [
        sys.executable,
        BENCHMARK_DIRECTORY.parent / "run.py",
        "-a",
        "appo",
        "-g",
        "CartPole-v1",
        "--ray",
        "local",
    ]
    command += ["--workers", workers, "--seed", seed, *(argument for each in settings for argument in ("--set", each))]
    with tempfile.TemporaryDirectory() as directory:
        path = os.pathsep.join(filter(None, [str(BENCHMARK_DIRECTORY), os.environ.get("PYTHONPATH")]))
        process.run_process(command, Path(directory), 200, {"PYTHONPATH": path})
        (file,) = Path(directory).glob("runs/**/summary.json")
        summary, worker_counts = (
            json.loads(file.read_text()),
            read_curves(LogReader(file.parent), 10**6)["agent", "collectors/live"],
        )
    is_complete = worker_counts.values == workers
    return {
        "seconds": summary["seconds"],
        "evaluating": summary["time"].get("evaluation", 0),
        "start_up": summary["time"]["start-up"],
        "steps": summary["steps"],
        "reached": summary["stopped_by"] == "target",
        "rate": float(np.ptp(worker_counts.steps[is_complete]) / np.ptp(worker_counts.seconds[is_complete]))
        if is_complete.sum() > 1
        else None,
    }


def measure_slow_environment(seeds: list[int]) -> tuple[dict, str]:
    wrapper_setting = "gym.wrappers=[slow_wrapper:SlowWrapper]"
    settings = wrapper_setting, "evaluation.episodes=0", "target_reward=none", "log_interval=100"
    one_worker_run, eight_worker_run = (
        train_appo(workers, seeds[0], *settings, f"total_steps={3000 * workers}") for workers in (1, 8)
    )
    target_runs = [
        train_appo(8, seed, wrapper_setting, "evaluation={episodes: 8, confirm: 16, interval: 4000}") for seed in seeds
    ]
    rows = [["workers", "decisions/s", "speedup", "start-up"]]
    for workers, run in ((1, one_worker_run), (8, eight_worker_run)):
        rows.append(
            [workers, f"{run['rate']:,.0f}", f"{run['rate'] / one_worker_run['rate']:.1f}x", f"{run['start_up']:.1f} s"]
        )
    totals = "; ".join(
        f"{run['seconds']:.0f} s and {run['steps']:,} decisions" for run in target_runs if run["reached"]
    )
    reached = (
        f"With 8 workers, {sum(run['reached'] for run in target_runs)} of {len(seeds)} seeds reached 475: {totals}."
    )
    return {
        "seeds": seeds,
        "one": one_worker_run,
        "eight": eight_worker_run,
        "solved": target_runs,
    }, f"{format_table(rows)}\n\n{reached}"


def compare_with_rllib(seeds: list[int], timeout: str, copies: str) -> tuple[dict, str]:
    peers.install_peer("rllib")
    runs: dict[str, list[dict]] = {"unigym": [], "RLlib": []}
    for seed in seeds:
        result = train_appo(2, seed, f"evaluation={{episodes: {EPISODE_COUNT}, confirm: 0}}")
        runs["unigym"].append(result | {"seconds": result["seconds"] - result["evaluating"]})
        with tempfile.TemporaryDirectory() as directory:
            command = [
                peers.get_python("rllib"),
                BENCHMARK_DIRECTORY / "rllib_job.py",
                seed,
                timeout,
                time.time(),
                copies,
            ]
            outcome = Path(directory, "outcome.json")
            process.run_process(command, Path(directory), 3 * float(timeout), {"HOME": directory})  # for its logs
            runs["RLlib"].append(json.loads(outcome.read_text()))
    rows = [["", "seconds to 475, by seed", "median", "of which start-up", "decisions"]]
    medians = {
        name: sorted(results, key=lambda run: (not run["reached"], run["seconds"])) for name, results in runs.items()
    }
    medians = {name: results[len(results) // 2] for name, results in medians.items()}
    for name, results in runs.items():
        each, start_up = (
            ", ".join(map(format_seconds, results)),
            median(run["start_up"] for run in results),
        )
        rows.append([name, each, format_seconds(medians[name]), f"{start_up:.1f}", f"{medians[name]['steps']:,}"])
    ratio = medians["RLlib"]["seconds"] / medians["unigym"]["seconds"] * medians["unigym"]["reached"]
    conclusion = f"unigym reaches it {'' if medians['RLlib']['reached'] else 'more than '}{ratio:.1f}x sooner."
    return {"seeds": seeds, "copies": int(copies), **runs}, f"{format_table(rows)}\n\n{conclusion}"


def measure_learner_throughput() -> tuple[dict, str]:
    from learner_throughput import CASES, measure_case

    from unigym.parallel.ray_cluster import connect_to_ray

    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(BENCHMARK_DIRECTORY), os.environ.get("PYTHONPATH")]))
    with connect_to_ray("local", 2):
        results = {case: measure_case(case) for case in CASES}
    rows = [["observation and work", "rows/s", "MB/s", *(f"collectors at {n:,}/s" for n in RATES)]]
    for case, result in results.items():
        counts = [f"{result['rows'] // rate:,.0f}" if result["rows"] >= rate else "under 1" for rate in RATES]
        rows.append([case, f"{result['rows']:,.0f}", f"{result['bytes'] / 1e6:,.1f}", *counts])
    return results, format_table(rows)


def format_seconds(run: dict) -> str:
    return f"{'' if run['reached'] else 'over '}{run['seconds']:.1f}"


def format_table(rows: list[list]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(rows[0]) - 1), *lines[1:]])


def main() -> None:
    options = docopt(__doc__)
    seeds = list(map(int, options["SEED"])) or [FIRST_SEED, FIRST_SEED + 1, FIRST_SEED + 2]
    parts = {
        "waiting": lambda: measure_slow_environment(seeds),
        "rllib": lambda: compare_with_rllib(seeds, options["--timeout"], options["--copies"]),
        "ceiling": measure_learner_throughput,
    }
    name = next(name for name in parts if options[name])
    results, text = parts[name]()
    print(text)
    if min(seeds) >= FIRST_SEED:  # lower seeds are for tuning
        stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(json.dumps(stored | {name: results}, indent=1) + "\n")
        page = PAGE.read_text(encoding="utf-8")
        PAGE.write_text(re.sub(rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", text + "\n", page), encoding="utf-8")


if __name__ == "__main__":
    main()
