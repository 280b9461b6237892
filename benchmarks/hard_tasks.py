"""Train with the plain defaults, without presets, and score the last policy.

Usage:
  hard_tasks.py PATTERN... [--seeds LIST] [--variant NAME] [--set KEY=VALUE]... [--missing]
  hard_tasks.py --report

A PATTERN is matched against `<task>/<algorithm>`, as in 'Ant/*' or '*/ppo'.

Options:
  --seeds LIST     Seeds below 101 are for tuning, and are not stored [default: 121,122,123].
  --variant NAME   Stores the runs as an ablation, or selects other units: x1000, x0.001, outlier [default: default].
  --set KEY=VALUE  As in unigym's command line.
  --missing        Skip runs that hard_tasks.jsonl already holds.
"""

import contextlib
import io
import json
import tempfile
import time
from fnmatch import fnmatch
from statistics import fmean
from typing import NamedTuple

from docopt import docopt
from hard_envs import OtherUnits
from result_store import ResultStore
from tasks import FIRST_SEED

import unigym
from unigym.settings.layers import merge_values, parse_assignment


class HardTask(NamedTuple):
    env_id: str
    budgets: dict[str, int]  # steps, by algorithm
    settings: dict = {}  # noqa: RUF012  they describe the environment, not the algorithm


RESULTS = ResultStore("hard_tasks", "task", "algorithm", "variant", "seed")
LOCOMOTION = {"sac": 100_000, "ppo": 1_000_000, "td3": 100_000, "tqc": 100_000}
CONTROL = {"sac": 30_000, "ppo": 200_000}
MINIGRID = {"gym": {"sensors": {"image": None}}}
# Random and TD3 returns, which have the normalized scores 0 and 1.
REFERENCE_RETURNS = {
    "HalfCheetah": (-290, 10574),
    "Hopper": (19, 3226),
    "Walker2d": (3, 3946),
    "Ant": (-70, 3942),
    "Humanoid": (120, 5165),
}
TUNING_TASKS = {name: HardTask(f"{name}-v5", LOCOMOTION) for name in REFERENCE_RETURNS} | {
    "Pendulum": HardTask("Pendulum-v1", {"sac": 10_000, "td3": 10_000, "ppo": 150_000}),
    "CartPole": HardTask("CartPole-v1", {"dqn": 40_000, "c51": 40_000, "sac": 40_000, "ppo": 40_000}),
    "CliffWalking": HardTask("CliffWalking-v1", {"dqn": 50_000, "rainbow": 30_000, "ppo": 120_000}, {"max_step": 200}),
    "Taxi": HardTask("Taxi-v4", {"dqn": 80_000, "ppo": 200_000}),
    "FrozenLake": HardTask("FrozenLake-v1", {"dqn": 50_000, "ppo": 100_000}),
    "DoorKey-5x5": HardTask("minigrid:MiniGrid-DoorKey-5x5-v0", {"dqn": 30_000, "ppo": 60_000}, MINIGRID),
    "DoorKey-6x6": HardTask("minigrid:MiniGrid-DoorKey-6x6-v0", {"dqn": 60_000, "ppo": 120_000}, MINIGRID),
    "BitFlip-10": HardTask("hard_envs:BitFlip", {"dqn": 20_000, "sac": 20_000}, {"gym": {"kwargs": {"bit_count": 10}}}),
}
# Never tune on these.
HELD_OUT_TASKS = {
    "InvertedDoublePendulum": HardTask("InvertedDoublePendulum-v5", CONTROL),
    "Reacher": HardTask("Reacher-v5", CONTROL),
    "Pusher": HardTask("Pusher-v5", CONTROL),
    "Swimmer": HardTask("Swimmer-v5", CONTROL),
    "Unlock": HardTask("minigrid:MiniGrid-Unlock-v0", {"dqn": 60_000, "ppo": 120_000}, MINIGRID),
    "BitFlip-12": HardTask("hard_envs:BitFlip", {"dqn": 25_000, "sac": 25_000}),
}
TASKS = TUNING_TASKS | HELD_OUT_TASKS
UNITS = {"x1000": {"reward_factor": 1000}, "x0.001": {"reward_factor": 0.001}, "outlier": {"has_outlier": True}}


def measure_run(name: str, algorithm: str, variant: str, seed: int, overrides: dict) -> dict:
    task, units = TASKS[name], UNITS.get(variant, {})
    step_count, OtherUnits.has_sent_outlier = task.budgets[algorithm], False
    settings = {"algorithm": algorithm, "seed": seed, "threads": 1, "presets": False, "total_steps": step_count}
    settings |= {"evaluation": {"episodes": 10, "interval": step_count // 5}, "checkpoints": {"seconds": 1e9}}
    settings |= {"gym": {"wrappers": [{"hard_envs:OtherUnits": units}]}} if units else {}
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        _, summary = unigym.train(task.env_id, base_dir=directory, **merge_values(settings, task.settings, overrides))
    training_fraction = 1 - summary["time"].get("evaluation", 0) / summary["seconds"]
    curve = [round(score / units.get("reward_factor", 1), 2) for *_, score in summary["evaluations"]]
    return {"curve": curve, "cpu_seconds": round((time.process_time() - start_time) * training_fraction)}


def format_report() -> str:
    groups: dict[tuple, list[dict]] = {}
    for key, row in sorted(RESULTS.load_rows().items(), key=lambda item: list(TASKS).index(item[0][0])):
        groups.setdefault(key[:3], []).append(row)
    lines = ["| task | algorithm | variant | last score, by seed | last / best | CPU s |", "|---|---|---|---|--:|--:|"]
    normalized_scores: dict[tuple, list[float]] = {}
    for (name, algorithm, variant), rows in groups.items():
        curve = list(map(fmean, zip(*(row["curve"] for row in rows))))
        ratio = f"{curve[-1] / max(curve):.2f}" if name in REFERENCE_RETURNS else ""
        scores = ", ".join(f"{row['curve'][-1]:.4g}" for row in rows)
        seconds = fmean(row["cpu_seconds"] for row in rows)
        lines.append(f"| {name} | `{algorithm}` | {variant} | {scores} | {ratio} | {seconds:.0f} |")
        if name in REFERENCE_RETURNS:
            low, high = REFERENCE_RETURNS[name]
            normalized_scores.setdefault((algorithm, variant), []).append((curve[-1] - low) / (high - low))
    for (algorithm, variant), values in normalized_scores.items():
        if len(values) == len(REFERENCE_RETURNS):
            lines.append(f"\nMean normalized score of `{algorithm}`, {variant}: {fmean(values):.2f}")
    return "\n".join(lines)


def main() -> None:
    options = docopt(__doc__)
    if options["--report"]:
        return print(format_report())
    overrides = merge_values(*(parse_assignment(text).values for text in options["--set"]))
    for seed in map(int, options["--seeds"].split(",")):
        for name, algorithm in ((name, algorithm) for name, task in TASKS.items() for algorithm in task.budgets):
            key = name, algorithm, options["--variant"], seed
            is_selected = any(fnmatch(f"{name}/{algorithm}", pattern) for pattern in options["PATTERN"])
            if is_selected and not (options["--missing"] and key in RESULTS.load_rows()):
                row = dict(zip(RESULTS.fields, key)) | measure_run(*key, overrides)
                row |= {"overrides": overrides} if overrides else {}
                print(json.dumps(row), flush=True)
                if seed >= FIRST_SEED:
                    RESULTS.store_row(row)


if __name__ == "__main__":
    main()
