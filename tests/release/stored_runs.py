"""The stored runs' settings, and operations on them through the public interface.

`generate.py` applies the operations with the release, and the tests apply them with the current code.
"""

import json
import runpy
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import mock_unity
import numpy as np
import onnxruntime
import openpyxl
import torch

import unigym
from unigym.run import main

DIRECTORY = Path(__file__).parent
PLUGIN = DIRECTORY / "examples" / "my_parts.py"
ORIGINAL_DIRECTORY = "/tmp/project"  # the working directory of generate.py, which absolute paths in the runs start with
SWEEP_ARGUMENTS = ("--sweep", "sweep.yaml", "-n", "search")
TRAINING_STEPS, RESUMED_STEPS = 320, 640


class Case(NamedTuple):
    settings: dict
    observation_shape: tuple = (3,)
    scene: str | None = None  # of the mock Unity player


def build_gym_settings(name, **settings):
    return {"backend": "gym", "gym": {"id": name, "copies": 2}, "evaluation": {"episodes": 2}} | settings


def build_pettingzoo_settings(discrete, **settings):
    options = {"id": "release_envs:PointTeam", "copies": 2, "kwargs": {"discrete": discrete}}
    return build_gym_settings(None, backend="pettingzoo", gym=options) | settings


COMMON = {"hidden": [8], "batch_size": 32, "total_steps": TRAINING_STEPS, "log_interval": 100, "presets": False}
ON_POLICY = COMMON | {"rollout": 96, "epochs": 2, "warmup_steps": 16, "learning_rate": 0.01}
OFF_POLICY = COMMON | {"capacity": 400, "steps_per_update": 8, "warmup_steps": 64}
Q_LEARNING = OFF_POLICY | {"epsilon_steps": 500}
MEMORY = {"size": 8, "window": 4}
MODULE = {"hidden": [8], "features": 4, "batch_size": 16, "strength": 0.5}
SELF_PLAY = {"save_steps": 64, "swap_steps": 32, "team_change": 128, "window": 3}
CLONING = {"demo": "runs/CartPole-v1/ppo/ppo", "demo_episodes": 2, "cloning": {"warm_start": 10, "steps": 1000}}
LESSONS = [
    {"value": 1, "until": {"threshold": -1000, "episodes": 4}},
    {"value": 2, "until": {"threshold": 1000, "episodes": 4}},
    {"value": 3},
]
POINT, DISCRETE_POINT, IMAGE_POINT = (f"release_envs:{name}" for name in ("Point", "DiscretePoint", "ImagePoint"))
IMAGE = {"frames": 2, "image_encoder": "fully_connected", "encoder_size": 8, "atoms": 11}

CASES = {
    "ppo": Case(build_gym_settings("CartPole-v1", algorithm="ppo", **ON_POLICY), (4,)),
    "sac_prioritized_memory": Case(
        build_gym_settings(POINT, algorithm="sac", prioritized={}, memory=MEMORY, **OFF_POLICY)
    ),
    "poca_self_play": Case(build_pettingzoo_settings(True, algorithm="poca", self_play=SELF_PLAY, **ON_POLICY)),
    "poca_self_play_unity": Case({"algorithm": "poca", "self_play": SELF_PLAY} | ON_POLICY, scene="duel"),
    "icm_cloning": Case(
        build_gym_settings("CartPole-v1", algorithm="icm", rewards={"icm": MODULE}, **CLONING, **ON_POLICY), (4,)
    ),
    "curriculum": Case(
        build_gym_settings(POINT, algorithm="ppo", parameters={"scale": {"lessons": LESSONS}}, **ON_POLICY)
    ),
    "qmix": Case(build_pettingzoo_settings(True, algorithm="qmix", mixing=4, **Q_LEARNING)),
    "ma_td3": Case(build_pettingzoo_settings(False, algorithm="ma_td3", **OFF_POLICY)),
    "poca_rnd": Case(build_pettingzoo_settings(True, algorithm="poca", rewards={"rnd": MODULE}, **ON_POLICY)),
    "ngu": Case(
        build_gym_settings(DISCRETE_POINT, algorithm="ngu", rewards={"ngu": MODULE}, memory=MEMORY, **Q_LEARNING)
    ),
    "rainbow_image_frames": Case(
        build_gym_settings(IMAGE_POINT, algorithm="rainbow", **IMAGE, **OFF_POLICY), (6, 6, 1)
    ),
    "trainer_file": Case({"config": "trainer.yaml"}, (8,), "ball"),
    "plugin": Case(build_gym_settings(DISCRETE_POINT, algorithm="soft_q", **Q_LEARNING)),
}


def import_plugin():
    sys.path.append(str(PLUGIN.parent))
    import_module(PLUGIN.stem)


def run_cli(*arguments):
    """Run the `unigym` command in this process, and return its exit status."""
    with patch.object(sys, "argv", ["unigym", *map(str, arguments)]):
        return main()


def run_script(path):
    runpy.run_path(str(path), run_name="__main__")


def create_build(name, parent_directory=Path()):
    return mock_unity.create_build(parent_directory / name, CASES[name].scene)


def find_run(name, base_directory=Path("runs")):
    (run_directory,) = base_directory.glob(f"*/*/{name}")
    return run_directory


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_bytes())


def read_sheet(run_directory, sheet_name):
    header, *rows = openpyxl.load_workbook(run_directory / "log.xlsx")[sheet_name].values
    return [dict(zip(header, row)) for row in rows]


def compute_policy_actions(name, observations):
    """Return the greedy actions for `observations`, which has shape (episodes, steps, *observation_shape)."""
    policy, actions = unigym.load(find_run(name)), []
    for episode in observations:
        policy.reset()
        for observation in episode:
            actions.append(np.concatenate(policy([observation])) if CASES[name].scene else policy(observation))
    return np.reshape(actions, (*observations.shape[:2], -1))


def compute_exported_actions(name, observations):
    """Export the run, and return what `compute_policy_actions` does, from the ONNX model."""
    (path,) = unigym.export(find_run(name))
    session = onnxruntime.InferenceSession(path.read_bytes())
    episode_count, step_count = observations.shape[:2]
    inputs = {node.name: np.zeros((episode_count, *node.shape[1:]), np.float32) for node in session.get_inputs()}
    if "action_masks" in inputs:
        inputs["action_masks"][:] = 1
    output_names = [node.name for node in session.get_outputs()]
    (action_name,) = (output_name for output_name in output_names if output_name.startswith("deterministic_"))
    actions = []
    for index in range(step_count):
        frame = observations[:, index]
        frame = frame.transpose(0, 3, 1, 2) / 255 if frame.dtype == np.uint8 else frame
        inputs["obs_0"] = np.concatenate([inputs["obs_0"][:, frame.shape[1] :], frame], 1, dtype=np.float32)
        outputs = dict(zip(output_names, session.run(None, inputs)))
        if "recurrent_in" in inputs:
            inputs["recurrent_in"] = outputs["recurrent_out"]
        actions.append(outputs[action_name])
    return np.stack(actions, 1)


def play_run(name):
    """Return each behavior's mean return in a seeded inference run."""
    summary = unigym.play(find_run(name), seed=2, total_steps=400).summary
    return [behavior["mean_return"] for behavior in summary["behaviors"].values()]


def resume_run(name):
    """Resume the run, and return its final weights."""
    arguments = ["--resume", "-n", name, "--total-steps", RESUMED_STEPS]
    if name == "trainer_file":
        arguments[-2:] = ["--set", "behaviors.3DBall.max_steps=1200"]
    assert run_cli(*arguments) == 0
    return read_weights(find_run(name))


def read_weights(run_directory):
    """Return the last checkpoint's weights as one vector in state-dict order, which is independent of key names."""
    (path,) = run_directory.glob(f"*/checkpoint-{read_summary(run_directory)['steps']}.pt")
    weights = torch.load(path, weights_only=True)["weights"]
    return torch.cat([tensor.flatten().float() for tensor in weights.values()]).numpy()
