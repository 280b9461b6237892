"""One run of one trainer on a Gymnasium task."""

import json
import time
from pathlib import Path

import commands
import process
import throughput
from tasks import BENCHMARK_DIRECTORY, EPISODE_COUNT, Task, get_family

MODULE_PATH = {"PYTHONPATH": str(BENCHMARK_DIRECTORY)}


def run_trainer(task: Task, trainer: str, seed: int, directory: Path) -> dict:
    if task.suite == "equal":
        return measure_steps_per_second(task, trainer, seed, directory)
    if get_family(trainer) == "unigym":
        return train_unigym(task, trainer, seed, directory)
    usage = process.run_process(commands.build_sb3_command(task, trainer, seed), directory, 3 * task.timeout)
    return json.loads((directory / "outcome.json").read_text()) | usage


def train_unigym(task: Task, trainer: str, seed: int, directory: Path) -> dict:
    evaluation = {"episodes": 0}
    if task.interval:
        evaluation = {"episodes": EPISODE_COUNT, "copies": EPISODE_COUNT, "interval": task.interval, "confirm": 0}
    keys = {f"evaluation.{key}": value for key, value in evaluation.items()}
    command = commands.build_unigym_command(task, trainer, seed, ["-g", task.env], **keys)
    deadline = time.time() + 1.5 * task.timeout  # Allows for evaluation, which is not timed.
    usage = process.run_process(command, directory, 3 * task.timeout, is_done=lambda: time.time() > deadline)
    file = next(directory.glob("runs/**/summary.json"), None)
    if file is None:
        return {"seconds": task.timeout, "steps": None, "reached": False} | usage
    summary = json.loads(file.read_text())
    seconds = summary["seconds"] - summary["time"].get("evaluation", 0)
    curve = [
        [steps, round(timestamp - evaluation_seconds, 3), round(score, 2)]
        for steps, timestamp, evaluation_seconds, score in summary["evaluations"]
    ]
    reached = summary["stopped_by"] == "target" and seconds <= task.timeout
    return {"seconds": seconds, "steps": summary["steps"], "reached": reached, "curve": curve} | usage


def measure_steps_per_second(task: Task, trainer: str, seed: int, directory: Path) -> dict:
    def read_throughput() -> dict | None:
        file = directory / "timestamps.txt"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return throughput.measure_throughput(
            [(int(step_count) * task.copies, float(timestamp)) for step_count, timestamp in map(str.split, lines)], task
        )

    if get_family(trainer) == "unigym":
        settings = {"gym.copies": task.copies, "gym.wrappers": ["step_timer:StepTimer"], "evaluation.episodes": 0}
        command = commands.build_unigym_command(task, trainer, seed, ["-g", task.env], **settings)
    else:
        command = commands.build_sb3_command(task, trainer, seed)
    variables = MODULE_PATH | {"STEP_TIMER_INTERVAL": str(task.cycle // task.copies)}
    usage = process.run_process(command, directory, task.timeout, variables, is_done=read_throughput)
    return throughput.require_measurement(read_throughput()) | usage
