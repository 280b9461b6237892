"""Kill one run at 100 random times and compare it with an uninterrupted one. Then time saving a large replay buffer."""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openpyxl
from tasks import BENCHMARK_DIRECTORY

from unigym.checkpoints import files

KILL_COUNT = 100
# A checkpoint after every episode, so that many kills land in a save.
ARGUMENTS = "-a sac -g CartPole-v1 --seed 1 --target-reward none --total-steps 80000 --max-step 40 -s 1"
ARGUMENTS += " --set steps_per_update=16 --set capacity=5000 --set evaluation.episodes=2 --set warmup_steps=200"
LARGE_REPLAY_ARGUMENTS = (
    "-a sac -g Pendulum-v1 --seed 1 --target-reward none --gym-agents 64 --set evaluation.episodes=0"
)
LARGE_REPLAY_ARGUMENTS += " --set warmup_steps=1e6 --set checkpoints.seconds=1e6"


def start_trainer(directory: Path, arguments: str) -> subprocess.Popen:
    command = [sys.executable, BENCHMARK_DIRECTORY.parent / "run.py", *arguments.split()]
    return subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_success(process: subprocess.Popen) -> None:
    output, _ = process.communicate()
    if process.returncode:
        sys.exit(output)


def read_result(run: Path) -> tuple[dict, list]:
    weights = {
        name: tensor.numpy().tobytes() for name, tensor in files.read_latest_checkpoints(run)["agent"].weights.items()
    }
    rows = openpyxl.load_workbook(run / "log.xlsx")["episodes"].values
    return weights, [row[:3] + row[4:] for row in rows]  # all but the seconds


def check_resume_after_kills(directory: Path) -> None:
    wait_for_success(start_trainer(directory, f"{ARGUMENTS} -n reference"))
    interrupted, rng, partial_count = directory / "runs/CartPole-v1/sac/interrupted", random.Random(0), 0
    for attempt in range(KILL_COUNT):
        process = start_trainer(directory, f"{ARGUMENTS} -n interrupted" + " --resume" * bool(attempt))
        if not any("The run is kept in" in line for line in process.stdout):
            sys.exit(f"Resume {attempt} failed.")
        time.sleep(rng.uniform(0.1, 0.5))
        if process.poll() is not None:
            sys.exit(f"The run ended by itself before kill {attempt + 1}. Give it more steps.")
        process.kill()
        process.communicate()
        partial_count += any(interrupted.glob("agent/*.partial"))
    wait_for_success(start_trainer(directory, "--resume -n interrupted"))
    (weights, rows), (expected_weights, expected_rows) = (
        read_result(interrupted),
        read_result(interrupted.with_name("reference")),
    )
    print(f"{KILL_COUNT} kills, {partial_count} of which left a half-written checkpoint.")
    print(f"Same weights: {weights == expected_weights}. Same {len(rows) - 1} episode rows: {rows == expected_rows}.")


def time_saving(directory: Path) -> None:
    wait_for_success(
        start_trainer(directory, f"{LARGE_REPLAY_ARGUMENTS} --total-steps 1.01e6 --set checkpoints.steps=1e6 -n big")
    )
    run = directory / "runs/Pendulum-v1/sac/big"
    seconds = json.loads((run / "summary.json").read_text())["time"]["saving"]
    size = max(path.stat().st_size for path in run.glob("agent/*.pt"))
    print(f"A million rows, {size / 1e6:.0f} MB, took {seconds:.2f} s to save: {seconds / 60:.1%} of a minute.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        check_resume_after_kills(Path(temporary))
        time_saving(Path(temporary))
