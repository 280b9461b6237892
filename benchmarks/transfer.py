"""The error and the CPU time of importing, adapting and exporting the checkpoints of mlagents-learn.

    python benchmarks/transfer.py RUN

RUN is the output of `tests/mlagents_runs/generate.py --full`. Each time is the least of three, on one thread.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from tasks import BENCHMARK_DIRECTORY

from unigym.checkpoints.files import SavedModels
from unigym.checkpoints.onnx_export.policy import write_onnx
from unigym.core.types import Sensor
from unigym.loops.transfer.models import adapt_model, load_cpu_model
from unigym.nets.transfer.correspondence import Correspondence

sys.path.insert(0, str(BENCHMARK_DIRECTORY.parent / "tests"))
from stock_runs import iterate_features, read_recorded_steps, read_scene


def measure_call(function: Callable[[], Any]) -> tuple[Any, str]:
    durations = []
    for _ in range(3):
        start_time, result = time.process_time(), function()
        durations.append(time.process_time() - start_time)
    return result, f"{min(durations) * 1000:.0f}"


@torch.no_grad()
def compute_max_error(model: Any, steps: list[dict[str, Any]]) -> float:
    """Compare the means of the continuous actions, and the probabilities of the discrete ones."""
    errors, scale = [], 1 if model.algorithm_name == "sac" else 3
    for step, features in zip(steps, iterate_features(model.algorithm, [step["obs"] for step in steps])):
        policy = model.algorithm.actor(features, step["mask"])
        if model.spec.continuous:
            errors.append(policy.continuous.mean - step["mean"] / scale)
        if probs := [policy.discrete.probs[:, index, :size] for index, size in enumerate(model.spec.branches)]:
            errors.append(torch.cat(probs, 1) - step["probs"])
    return max(float(error.abs().max()) for error in errors)


def measure_behavior(run: Path, behavior: str, output_directory: Path) -> str:
    model, import_time = measure_call(lambda: load_cpu_model(SavedModels(run / behavior)[behavior]))
    spec, algorithm = model.spec, model.algorithm
    edited = replace(spec, sensors=(Sensor("added", "vector", (1000,)), *spec.sensors), continuous=spec.continuous + 1)
    _, adapt_time = measure_call(lambda: adapt_model(model, Correspondence(spec, edited), model.settings))
    path = output_directory / "policy.onnx"
    _, export_time = measure_call(lambda: write_onnx(path, spec, algorithm.encoder, algorithm.actor))
    error = compute_max_error(model, read_recorded_steps(run, behavior))
    megabytes = (run / behavior / "checkpoint.pt").stat().st_size / 1e6
    return f"| {behavior} | {megabytes:.1f} | {error:.0e} | {import_time} | {adapt_time} | {export_time} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| behavior | file, MB | error | import, ms | adapt, ms | export, ms |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for name in read_scene(Path(sys.argv[1])):
            print(measure_behavior(Path(sys.argv[1]), name, Path(directory)), flush=True)
