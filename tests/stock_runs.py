"""The run of mlagents-learn in `mlagents_runs/stock.tar.xz`, with the outputs that it recorded."""

import json
import tarfile
from pathlib import Path

import numpy as np
import torch

from unigym.core.batch import EncoderInput
from unigym.core.types import Sensor, Spec
from unigym.nets.layers import evaluation_mode

ARCHIVE = Path(__file__).parent / "mlagents_runs" / "stock.tar.xz"


def extract_stock_run(directory, archive=ARCHIVE):
    with tarfile.open(archive) as file:
        file.extractall(directory, filter="data")
    return Path(directory) / "stock"


def read_scene(run):
    return json.loads((run / "scene.json").read_text())


def create_spec(options):
    """Return the spec that the Unity backend derives from one behavior's options in the `layout` scene."""
    sensors = []
    for sensor in sorted(options["sensors"], key=lambda sensor: sensor["name"].casefold()):
        kind = {1: "vector", 2: "entities", 3: "image"}[len(sensor["shape"])]
        sensors.append(Sensor(sensor["name"], kind, tuple(sensor["shape"]), goal=sensor.get("is_goal", False)))
    return Spec(tuple(sensors), options.get("continuous", 0), tuple(options.get("branches", ())))


def read_recorded_steps(run, behavior):
    """Return one dict of tensors per step. `obs` is a list, with images as HWC."""
    with np.load(run / behavior / "outputs.npz") as file:
        steps = [{name: torch.from_numpy(file[name][index]) for name in file} for index in range(len(file["mask"]))]
    for step in steps:
        obs = [tensor for name, tensor in step.items() if name.startswith("obs")]
        step["obs"] = [x.permute(0, 2, 3, 1) if x.dim() == 4 else x for x in obs]
    return steps


@torch.no_grad()
def iterate_features(algorithm, observation_steps):
    """Yield the features of consecutive decisions."""
    memory = torch.zeros(len(observation_steps[0][0]), algorithm.encoder.memory_size)
    for obs in observation_steps:
        with evaluation_mode(algorithm.encoder):
            features, memory = algorithm.encoder.step(EncoderInput(tuple(obs), memory))
        yield features
