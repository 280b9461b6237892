"""Trains small networks with mlagents-learn 1.1.0, and records its checkpoints with its own inputs and outputs.

Run it with a Python that has mlagents. The mock player needs the one that has unigym:

    python tests/mlagents_runs/generate.py PYTHON_WITH_UNIGYM tests/mlagents_runs/stock.tar.xz
    python tests/mlagents_runs/generate.py PYTHON_WITH_UNIGYM OUTPUT_DIRECTORY --full

To keep the archive small, large tensors are rounded to five levels before the outputs are recorded, and the optimizers'
state, the value networks and the ONNX files are dropped. `--full` keeps everything as mlagents-learn wrote it, and adds
networks of realistic size, for benchmarks/transfer.py.
"""

import json
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import yaml
from mlagents.trainers import learn
from mlagents.trainers.model_saver.torch_model_saver import TorchModelSaver

ROW_COUNT, STEP_COUNT = 3, 3


def vector(size, name="VectorSensor", **options):
    return {"name": f"{name}_size{size}", "shape": [size], **options}


def image(*shape, name="CameraSensor"):
    return {"name": name, "shape": list(shape), "is_png": True}


def buffer(*shape, name="BufferSensor"):
    return {"name": name, "shape": list(shape), "has_variable_size": True}


HYBRID = {"continuous": 2, "branches": [3, 2]}
GOAL = vector(2, "Goal", is_goal=True)
NORMALIZE = {"normalize": True}
MEMORY = {"memory": {"memory_size": 8, "sequence_length": 4}}
# By behavior: the trainer type, the scene's options and the network settings.
CASES = {
    "Vectors": ("ppo", {"sensors": [vector(3), vector(4, "Rays")], **HYBRID}, NORMALIZE),
    "Raw": ("ppo", {"sensors": [vector(3), vector(4, "Rays")], "continuous": 1}, {"num_layers": 3}),
    "Soft": ("sac", {"sensors": [vector(3)], **HYBRID}, NORMALIZE),
    "SoftMemory": ("sac", {"sensors": [vector(3)], "continuous": 2}, MEMORY),
    "Team": ("poca", {"sensors": [vector(3)], "branches": [3], "group_size": 2}, NORMALIZE | MEMORY),
    "Goal": ("ppo", {"sensors": [vector(3), GOAL], "branches": [2]}, {}),
    "Buffer": ("ppo", {"sensors": [buffer(4, 3)], "continuous": 1}, {}),
    "Mixed": (
        "ppo",
        {"sensors": [vector(3), GOAL, image(20, 28, 1), buffer(3, 2), buffer(2, 4, name="Others")], **HYBRID},
        NORMALIZE | MEMORY,
    ),
    "Nature": ("ppo", {"sensors": [image(36, 36, 3)], "branches": [2]}, {"vis_encode_type": "nature_cnn"}),
    "Resnet": ("ppo", {"sensors": [image(16, 16, 1)], "branches": [2]}, {"vis_encode_type": "resnet"}),
    "Match3": ("ppo", {"sensors": [image(5, 6, 3, name="Board")], "branches": [2]}, {"vis_encode_type": "match3"}),
    "Dense": (
        "sac",
        {"sensors": [image(3, 4, 3, name="Grid")], "branches": [2]},
        {"vis_encode_type": "fully_connected"},
    ),
}
WALKER, CAMERA = {"sensors": [vector(243)], "continuous": 39}, {"sensors": [image(84, 84, 3), vector(8)], **HYBRID}
LARGE_CASES = {
    "Walker": ("ppo", WALKER, NORMALIZE | {"hidden_units": 512, "num_layers": 3}),
    "SoftWalker": ("sac", WALKER, NORMALIZE | {"hidden_units": 512, "num_layers": 3}),
    "Camera": ("ppo", CAMERA, {"hidden_units": 256}),
    "ResnetCamera": ("ppo", CAMERA, {"hidden_units": 256, "vis_encode_type": "resnet"}),
}


def train_behaviors(unigym_python, directory):
    """Return each behavior's `TorchModelSaver`."""
    scene = json.dumps({name: options for name, (_, options, _) in CASES.items()})
    command = [unigym_python, Path(__file__).parents[1] / "mock_unity", "build", directory, "layout"]
    build = subprocess.check_output([*command, f"behaviors={scene}", "agents=4"], text=True).strip()
    behaviors = {
        name: {
            "trainer_type": trainer_type,
            "max_steps": 160,
            "hyperparameters": {
                "batch_size": 16,
                "buffer_size": 64,
                "learning_rate": 3e-4 if name in LARGE_CASES else 0.002,
            }
            | ({"steps_per_update": 16} if trainer_type == "sac" else {}),
            "network_settings": {"hidden_units": 8, **network},
            "reward_signals": {"extrinsic": {"gamma": 0.9}},
        }
        for name, (trainer_type, _, network) in CASES.items()
    }
    (directory / "trainer.yaml").write_text(yaml.safe_dump({"behaviors": behaviors}))
    savers, save_checkpoint = {}, TorchModelSaver.save_checkpoint

    def record_saver(saver, behavior, step):
        savers[behavior] = saver
        return save_checkpoint(saver, behavior, step)

    TorchModelSaver.save_checkpoint = record_saver
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)  # the exporter that mlagents 1.1.0 was written for
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [directory / "trainer.yaml", "--env", build, "--results-dir", directory, "--run-id", "stock"]
    learn.run_cli(learn.parse_command_line([*map(str, arguments), "--base-port", str(port), "--seed", "1"]))
    return savers


def shrink_checkpoint(saver):
    directory = Path(saver.model_path)
    for path in directory.iterdir():
        path.unlink()
    for tensor in saver.policy.actor.state_dict().values():
        if tensor.numel() > 1000:
            tensor.copy_((tensor / tensor.std()).round().clamp(-2, 2) * tensor.std())
    kept = "Policy", "global_step", "Optimizer:q_network"
    values = {name: module.state_dict() if name in kept else {} for name, module in saver.modules.items()}
    torch.save(values, directory / "checkpoint.pt")


def sample_observations(shape, rng):
    if len(shape) == 3:
        return rng.integers(4, size=(ROW_COUNT, *shape)).astype(np.float32) * 85 / 255
    values = rng.uniform(-2, 2, (ROW_COUNT, *shape)).astype(np.float32)
    if len(shape) == 2:  # the first agent has no entity, and the second has one that is small enough to be padding
        values[0], values[1, 0] = 0, 0.01
    return values


@torch.no_grad()
def record_outputs(saver):
    """Return arrays of shape (steps, rows, ...). Images are CHW, and continuous actions are unscaled."""
    actor, spec, rng = saver.policy.actor, saver.policy.behavior_spec, np.random.default_rng(0)
    memory, steps = torch.zeros(1, ROW_COUNT, actor.memory_size), []
    for _ in range(STEP_COUNT):
        inputs = [torch.from_numpy(sample_observations(sensor.shape, rng)) for sensor in spec.observation_specs]
        mask = torch.ones(ROW_COUNT, sum(spec.action_spec.discrete_branches))
        mask[0, :1] = 0
        step = {f"obs{index}": x for index, x in enumerate(inputs)} | {"mask": mask}
        encoding, memory = actor.network_body(inputs, memories=memory)
        distributions = actor.action_model._get_dists(encoding, mask)
        if continuous := distributions.continuous:
            step |= {"mean": continuous.mean, "std": continuous.std}
        if distributions.discrete:
            step["probs"] = torch.cat([branch.probs for branch in distributions.discrete], 1)
        if critics := saver.modules.get("Optimizer:q_network"):
            actions = torch.full((ROW_COUNT, spec.action_spec.continuous_size), 0.5)
            step["q_values"] = critics(inputs, actions if actions.numel() else None, memory)[0]["extrinsic"]
        steps.append(step)
    return {name: torch.stack([step[name] for step in steps]).numpy() for name in steps[0]}


def main(unigym_python, output, *flags):
    if is_full := "--full" in flags:
        CASES.update(LARGE_CASES)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run = directory / "stock"
        for behavior, saver in train_behaviors(unigym_python, directory).items():
            if not is_full:
                shrink_checkpoint(saver)
                (run / f"{behavior}.onnx").unlink()
            np.savez(run / behavior / "outputs.npz", **record_outputs(saver))
        (run / "scene.json").write_text(json.dumps({name: options for name, (_, options, _) in CASES.items()}))
        if is_full:
            shutil.copytree(run, output)
            return
        configuration = yaml.safe_load((run / "configuration.yaml").read_text())
        (run / "configuration.yaml").write_text(yaml.safe_dump({"behaviors": configuration["behaviors"]}))
        with tarfile.open(output, "w:xz") as archive:
            for path in sorted(path for path in run.rglob("*") if path.is_file() and "run_logs" not in path.parts):
                if "tfevents" not in path.name:
                    entry = tarfile.TarInfo(path.relative_to(directory).as_posix())  # without owner or time
                    entry.size = path.stat().st_size
                    with path.open("rb") as file:
                        archive.addfile(entry, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
