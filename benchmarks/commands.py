"""Each trainer's command line for a task. All of them write into the working directory."""

import json
import socket
import time
from pathlib import Path

import peers
from tasks import BENCHMARK_DIRECTORY, EPISODE_COUNT, Task


def build_unigym_command(task: Task, trainer: str, seed: int, source: list, **extra: object) -> list:
    """`source` names the environment. Of the task's settings, `file` and `steps` are flags and the rest are keys."""
    settings = task.trainers[trainer] | extra
    # Unity has no evaluation environment, so the score comes from the player's report.
    target = "none" if task.target is None or task.env == "unity" else task.target
    command = [
        peers.get_python("unigym"),
        BENCHMARK_DIRECTORY.parent / "run.py",
        "-a",
        task.algorithm,
        *source,
        "--seed",
        seed,
    ]
    command += ["--base-dir", "runs", "-n", "run", "--device", task.device, f"--target-reward={target}"]
    if task.suite != "target":  # In the target suite, each trainer has the budget that it was tuned with.
        command += ["--total-steps", settings.pop("steps", task.steps)]
    if file := settings.pop("file", None):
        command += ["-c", BENCHMARK_DIRECTORY / "mlagents" / file]
    return command + [
        argument for key, value in settings.items() for argument in ("--set", f"{key}={json.dumps(value)}")
    ]


def build_sb3_command(task: Task, trainer: str, seed: int) -> list:
    """Also SBX, which has the same interface."""
    shared = ("algorithm", "env", "steps", "target", "interval", "timeout", "wide", "device")
    job = {name: getattr(task, name) for name in shared}
    job |= {"trainer": trainer, "seed": seed, "episodes": EPISODE_COUNT, "settings": task.trainers[trainer]}
    job |= {"output": "outcome.json", "launched": time.time()}
    return [peers.get_python(trainer), BENCHMARK_DIRECTORY / "sb3_job.py", json.dumps(job)]


def build_mlagents_command(task: Task, trainer: str, seed: int, build: Path) -> list:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    file = BENCHMARK_DIRECTORY / "mlagents" / task.trainers[trainer]["file"]
    command = [peers.get_python("mlagents"), "-m", "mlagents.trainers.learn", file, "--env", build, "--seed", seed]
    command += ["--base-port", port, "--torch-device", task.device]
    return command if task.scene.get("camera") else [*command, "--no-graphics"]
