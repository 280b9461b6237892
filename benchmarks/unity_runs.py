"""One run of one trainer on the mock Unity player. Times and scores come from the player, for both sides."""

import statistics
import sys
import time
from collections import deque
from pathlib import Path

import commands
import process
import throughput
from tasks import BENCHMARK_DIRECTORY, Task, get_family

sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
import mock_unity

WINDOW = 24  # Episodes in the score.
CURVE_SECONDS = 0.5


def run_trainer(task: Task, trainer: str, seed: int, directory: Path) -> dict:
    report = directory / "report.jsonl"
    build = mock_unity.create_build(directory / "build", task.mock_scene, report=report, **task.scene)
    if get_family(trainer) == "unigym":
        command = commands.build_unigym_command(
            task, trainer, seed, ["-e", build, *["--graphic"] * task.scene.get("camera", False)]
        )
    else:
        command = commands.build_mlagents_command(task, trainer, seed, build)
    start_time = time.time()

    def read_throughput() -> dict | None:
        timestamps = [(event["decisions"], event["time"]) for event in mock_unity.read_report(report, "episodes")]
        return throughput.measure_throughput(timestamps, task)

    def read_progress() -> dict:
        return build_curve(mock_unity.read_report(report, "episodes"), task, start_time)

    def is_finished() -> bool:
        # A trainer that exhausted its budget has also finished, even if its export then fails.
        return read_progress()["reached"] or time.time() - start_time > task.timeout or bool(list_budget_exits())

    def list_budget_exits() -> list:
        return [event for event in mock_unity.read_report(report, "quit") if event["decisions"] >= task.steps]

    if task.suite == "equal":
        usage = process.run_process(command, directory, task.timeout, is_done=read_throughput)
        return throughput.require_measurement(read_throughput()) | usage
    usage = process.run_process(command, directory, 2 * task.timeout, is_done=is_finished)
    return read_progress() | usage


def build_curve(events: list[dict], task: Task, start_time: float) -> dict:
    """Return the score curve, up to the time at which it first reached the target."""
    recent, curve, steps, seconds, reached = deque(maxlen=WINDOW), [], 0, 0.0, False
    for event in events:
        if reached or event["time"] - start_time > task.timeout:
            break
        recent.extend(event["returns"])
        steps, seconds, score = event["decisions"], event["time"] - start_time, statistics.fmean(recent)
        reached = len(recent) == WINDOW and score >= task.target
        if reached or not curve or seconds - curve[-1][1] >= CURVE_SECONDS:
            curve.append([steps, round(seconds, 3), round(score, 2)])
    return {"seconds": seconds, "steps": steps, "reached": reached, "curve": curve}
