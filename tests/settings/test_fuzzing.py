"""Corrupt input must parse or raise a documented error. The FUZZ_ROUNDS variable sets the iteration count."""

import os
import random
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import yaml
from demo_writer import write_demo
from google.protobuf.message import DecodeError
from unity_messages import build_brain_parameters, build_float_observation, build_png_observation, serialize_records

from unigym.core.errors import UsageError
from unigym.envs.unity.agent_registry import AgentRegistry, SlotAllocator
from unigym.envs.unity.decoder import Decoder
from unigym.envs.unity.demos import read_demo
from unigym.envs.unity.sensors import ImageLayout
from unigym.settings.config import Config
from unigym.settings.files import read_config

ITERATION_COUNT = int(os.environ.get("FUZZ_ROUNDS", 500))
PIXELS = np.arange(72, dtype=np.uint8).reshape(4, 6, 3)
TRAINER_CONFIG = """
default_settings: {trainer_type: ppo, max_steps: 5e5, network_settings: {memory: {memory_size: 8}}}
behaviors:
  A:
    hyperparameters: {batch_size: 64, beta_schedule: linear}
    reward_signals: {extrinsic: {gamma: 0.9}, gail: {demo_path: a.demo}, curiosity: {network_settings: {num_layers: 1}}}
    behavioral_cloning: {demo_path: a.demo, steps: 10}
  B: {trainer_type: poca, self_play: {window: 3}, keep_checkpoints: 2, even_checkpoints: true, init_path: x/y}
environment_parameters:
  mass: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[0, 1]]}}
  height:
    curriculum:
      - {name: low, value: 1, completion_criteria: {measure: reward, behavior: A, threshold: 1}}
      - {name: high, value: {sampler_type: uniform, sampler_parameters: {min_value: 1, max_value: 2}}}
env_settings: {env_args: [x], num_envs: 1, seed: 3}
engine_settings: {width: 84, height: 84}
checkpoint_settings: {run_id: x}
torch_settings: {device: cpu}
"""
NATIVE_CONFIG = """
algorithm: sac
gym: {id: CartPole-v1, wrappers: [A], sensors: {a: {kind: image}}}
pettingzoo: {teams: [[a], [b]]}
behaviors: {A: {algorithm: ppo, memory: {size: 8}, rewards: {rnd: {strength: 1}}}}
parameters: {mass: {lessons: [{value: 1, until: {threshold: 1}}, {value: {sampler: uniform, low: 0, high: 1}}]}}
rewards: {icm: {every: 2}}
demo: [a]
"""
EDGE_VALUES = [
    None,
    True,
    -1,
    0,
    1e400,
    float("nan"),
    10**30,
    "",
    "x",
    "a\0b",
    [],
    [[]],
    [None],
    {},
    {1: 2},
    {"x": None},
]


def corrupt_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(data) + 1)
        data[index : index + rng.choice([0, 1, 1, 1, 1, 4])] = rng.choice(
            [rng.randbytes(1), b"\0", b"\x7f", b"\xff" * 4]
        )
    return bytes(data[: rng.choice([None] * 9 + [rng.randrange(len(data))])])


def iterate_entries(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from iterate_entries(value[key])


@pytest.mark.parametrize("package", ["2.0.1", "3.0.0"])
def test_corrupt_agent_records(package):
    observations = [
        build_float_observation([1, 2], name="v"),
        build_float_observation(np.ones((2, 3)), dimension_properties=[4, 1]),
        build_float_observation(PIXELS / 255),
    ]
    observations.append(
        build_png_observation(PIXELS, compressed_channel_mapping=[0, 1, 2], dimension_properties=[2, 2, 1])
    )
    common_fields = {"observations": observations, "action_mask": [True, False], "group_id": 1, "group_reward": 1}
    original, rng = (
        serialize_records(common_fields | {"id": 1, "done": True}, common_fields | {"id": 2, "reward": 1}),
        random.Random(0),
    )
    for _ in range(ITERATION_COUNT):
        data = corrupt_bytes(original, rng)
        with suppress(DecodeError, ValueError):  # the environment reports these with the behavior's name
            decoder = Decoder(
                rng.choice([original, data]),
                build_brain_parameters(branches=(2,)),
                ImageLayout.from_package_version(package, "auto"),
            )
            deciding = AgentRegistry(SlotAllocator()).build_step(decoder.decode(data)).deciding
            assert all(
                x.shape == (deciding.size, *sensor.shape) for x, sensor in zip(deciding.obs, decoder.spec.sensors)
            )


def test_corrupt_demo_file():
    steps = [([1, 2], [1], {"reward": 1, "action_mask": [True, False], "done": step == 1}) for step in range(3)]
    original, rng = write_demo("demos/a.demo", steps).read_bytes(), random.Random(0)
    for _ in range(ITERATION_COUNT):
        Path("b.demo").write_bytes(corrupt_bytes(original, rng))
        with suppress(UsageError):
            recording = read_demo(Path("b.demo"))
            converted = recording.convert_to(recording.spec)
            assert ((converted.actions.discrete >= 0) & (converted.actions.discrete < recording.spec.branches)).all()
            assert all(np.isfinite(array).all() for array in (*converted.rows.obs, converted.rows.reward))


@pytest.mark.parametrize("text", [TRAINER_CONFIG, NATIVE_CONFIG], ids=["mlagents", "native"])
def test_corrupt_settings_file(text):
    original, rng, path = yaml.safe_load(text), random.Random(0), Path("a.yaml")
    path.write_text(text)
    Config([read_config(path)])
    for iteration in range(ITERATION_COUNT // 4):
        document = deepcopy(original)
        container, key = rng.choice(list(iterate_entries(document)))
        container[key] = rng.choice(EDGE_VALUES)
        path.write_bytes(yaml.safe_dump(document).encode() if iteration % 4 else corrupt_bytes(text.encode(), rng))
        with suppress(UsageError):
            Config([read_config(path)])
