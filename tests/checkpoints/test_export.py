"""Exported policies: their outputs, their ML-Agents interface and their files."""

from pathlib import Path

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from export_checks import ExportedPolicy, assert_export_matches_policy, sample_observations, sample_rows
from gymnasium import spaces
from torch import nn

import unigym
from unigym.algorithms import algorithms
from unigym.checkpoints import files
from unigym.checkpoints.schema import Checkpoint
from unigym.core.batch import EncoderInput
from unigym.core.errors import UnigymError
from unigym.core.types import Sensor, Spec
from unigym.experiments import export
from unigym.loops.models import create_model
from unigym.loops.runners import PolicyRunner
from unigym.nets.images import image_encoders
from unigym.settings.config import Config
from unigym.settings.layers import Layer

MLAGENTS_MODEL_DIRECTORY = Path(__file__).parents[3] / "shared" / "unity" / "onnx"
VECTOR, GOAL = Sensor("vector", "vector", (5,)), Sensor("goal", "vector", (2,), goal=True)
CAMERA, GRID = Sensor("camera", "image", (36, 40, 3), "uint8"), Sensor("grid", "image", (6, 5, 2))
ENTITIES, EMPTY = Sensor("entities", "entities", (4, 3)), Sensor("empty", "vector", (0,))
ALL_SENSORS = (CAMERA, ENTITIES, EMPTY, GOAL, GRID, VECTOR)
MEMORY = {"memory": {"size": 8}}


def build_model(spec, algorithm="ppo", **settings):
    torch.manual_seed(0)
    defaults = {"hidden": [16, 16], "encoder_size": 8, "normalize": True, "device": "cpu", "capture": False}
    config = Config([Layer("test", {"algorithm": algorithm} | defaults | settings)])
    model = create_model("agent", spec, config.get_behavior_config("agent", spec), config.run)
    rng = np.random.default_rng(0)
    model.algorithm.encoder.update_normalizers(
        lambda index, _: torch.from_numpy(sample_observations(spec.sensors[index], 64, rng))
    )
    for weight in model.algorithm.actor.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    return model


def compute_greedy_actions(model, rows):
    runner = PolicyRunner(model)
    return runner.clip_actions(runner.compute_actions(rows))


@pytest.mark.parametrize("algorithm", list(algorithms))
def test_export_matches_policy_for_each_algorithm(algorithm, tmp_path):
    continuous = 2 if "hybrid" in algorithms[algorithm].actions else 0
    assert_export_matches_policy(build_model(Spec((VECTOR,), continuous, (3, 2, 4)), algorithm), tmp_path)


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "td3"])
@pytest.mark.parametrize(("continuous", "branches"), [(3, ()), (0, (4,)), (0, (3, 3))])
def test_export_matches_policy_for_single_action_type(algorithm, continuous, branches, tmp_path):
    assert_export_matches_policy(build_model(Spec((VECTOR,), continuous, branches), algorithm), tmp_path)


@pytest.mark.parametrize(
    ("sensors", "algorithm", "settings"),
    [
        *(
            ((CAMERA, GRID), "ppo", {"image_encoder": encoder})
            for encoder in ("simple", "nature_cnn", "resnet", "grid_resnet", "match3", "fully_connected")
        ),
        ((ENTITIES,), "ppo", {}),
        ((VECTOR,), "ppo", MEMORY | {"activation": "silu"}),
        ((GRID,), "ppo", {"normalize": False}),
        ((Sensor("table", "vector", (2, 3)), VECTOR), "ppo", {}),
        (ALL_SENSORS, "sac", MEMORY | {"noisy": True}),
        (ALL_SENSORS, "rainbow", MEMORY | {"layer_norm": True}),
    ],
)
def test_export_matches_policy_for_each_sensor_and_encoder(sensors, algorithm, settings, tmp_path):
    spec = Spec(sensors, 0 if algorithm == "rainbow" else 2, (3, 4))
    assert_export_matches_policy(build_model(spec, algorithm, **settings), tmp_path)


def test_actions_are_scaled_to_their_bounds(tmp_path):
    model = build_model(Spec((VECTOR,), 2, bounds=((0, 10), (-2, 2))))
    rows = sample_rows(model.spec, 12, np.random.default_rng(0))
    expected = compute_greedy_actions(model, rows).continuous * [5, 2] + [5, 0]
    np.testing.assert_allclose(
        ExportedPolicy(model, tmp_path)(rows)["deterministic_continuous_actions"], expected, atol=1e-4
    )


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_sampled_actions_follow_the_policy_distribution(algorithm, tmp_path):
    model = build_model(Spec((VECTOR,), 2, (4, 2)), algorithm)
    rows = sample_rows(model.spec, 1, np.random.default_rng(0))._replace(mask=np.array([[1, 0, 1, 1, 1, 1]], bool))
    rows = rows.take(np.zeros(20_000, int))
    actual = ExportedPolicy(model, tmp_path)(rows)
    with torch.no_grad():
        features = model.algorithm.encoder(EncoderInput((torch.from_numpy(rows.obs[0]),), torch.zeros(rows.size, 0)))
        expected, _ = model.algorithm.actor.explore(features, torch.from_numpy(rows.mask), torch.randn(rows.size, 2))
    levels = [0.1, 0.3, 0.5, 0.7, 0.9]
    quantiles = [
        np.quantile(x, levels, 0) for x in (actual["continuous_actions"], expected.continuous.clamp(-1, 1).numpy())
    ]
    np.testing.assert_allclose(*quantiles, atol=0.08)
    frequencies = [
        np.bincount(x @ [2, 1], minlength=8) / len(x) for x in (actual["discrete_actions"], expected.discrete.numpy())
    ]
    np.testing.assert_allclose(*frequencies, atol=0.03)


def describe_interface(model):
    def describe_types(values):
        types = {value.name: value.type.tensor_type for value in values}
        return {name: (proto.elem_type, len(proto.shape.dim)) for name, proto in types.items()}

    inputs = {x.name: [axis.dim_value for axis in x.type.tensor_type.shape.dim] for x in model.graph.input}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    outputs = session.run(None, {name: np.ones([3, *shape[1:]], np.float32) for name, shape in inputs.items()})
    results = dict(zip((output.name for output in model.graph.output), outputs))
    constants = {name: x.tolist() for name, x in results.items() if not name.endswith(("actions", "_out"))}
    shapes = {name: (x.dtype, x.shape) for name, x in results.items()}
    return inputs, constants, shapes, describe_types(model.graph.input)


@pytest.mark.skipif(not MLAGENTS_MODEL_DIRECTORY.is_dir(), reason="needs models exported by mlagents-learn")
@pytest.mark.parametrize("path", sorted(MLAGENTS_MODEL_DIRECTORY.glob("*.onnx")), ids=lambda path: path.stem)
def test_interface_matches_mlagents_models(path, tmp_path):
    inputs, constants, shapes, types = describe_interface(onnx.load(path))
    sensors = []
    for index in range(sum(name.startswith("obs_") for name in inputs)):
        shape = inputs[f"obs_{index}"][1:]
        sensor_kind = ["vector", "entities", "image"][len(shape) - 1]
        sensors.append(Sensor("", sensor_kind, tuple(shape[1:] + shape[:1] if sensor_kind == "image" else shape)))
    continuous = int(constants.get("continuous_action_output_shape", [0])[0])
    branches = tuple(map(int, constants.get("discrete_action_output_shape", [[]])[0]))
    memory_size = int(constants["memory_size"][0])
    model = build_model(
        Spec(tuple(sensors), continuous, branches), memory={"size": memory_size} if memory_size else None
    )
    # Models from before package 2.2 lack the deterministic outputs.
    shapes |= {f"deterministic_{name}": shapes[name] for name in {"continuous_actions", "discrete_actions"} & {*shapes}}
    assert describe_interface(ExportedPolicy(model, tmp_path).onnx_model) == (inputs, constants, shapes, types)


def save_model(model, run_directory, filename="best.pt", **interface):
    path = run_directory / "agent" / filename
    settings, weights = model.settings.model_dump(mode="json"), model.copy_weights()
    progress = {"steps": 1, "updates": 1, "trained": True, "curriculum": {}}
    interface = {"spaces": None} | interface
    checkpoint = Checkpoint("agent", model.algorithm_name, model.spec, settings, weights, interface, **progress)
    files.write_checkpoint(path, checkpoint)
    return path


def test_failed_export_keeps_the_previous_file(tmp_path, monkeypatch):
    model = build_model(Spec((VECTOR,), 1))
    save_model(model, tmp_path)
    (path,) = export.export_policies(tmp_path, Config([]).run)
    expected = path.read_bytes()
    monkeypatch.setattr(type(model.algorithm.actor), "compute_greedy_action", lambda *_: 1 / 0)
    with pytest.raises(UnigymError, match=r"division by zero.*checkpoint is safe"):
        export.export_policies(tmp_path, Config([]).run)
    assert path.read_bytes() == expected


def test_export_error_names_the_operator_of_a_custom_encoder(tmp_path, monkeypatch):
    def build_encoder(shape, size):
        return nn.Sequential(nn.Unfold(shape[1:]), nn.Flatten(), nn.Linear(np.prod(shape), size))

    monkeypatch.setitem(image_encoders.components, "with_unfold", build_encoder)
    save_model(build_model(Spec((GRID,), 1), image_encoder="with_unfold"), tmp_path)
    with pytest.raises(UnigymError, match=r"no translation to ONNX opset 9: im2col"):
        unigym.export(tmp_path / "agent" / "best.pt")


def test_checkpoint_file_is_exported_to_its_own_file(tmp_path):
    (best_path,) = unigym.export(save_model(build_model(Spec((VECTOR,), 1)), tmp_path))
    expected = best_path.read_bytes()
    (old_path,) = unigym.export(save_model(build_model(Spec((VECTOR,), 1), "sac"), tmp_path, "checkpoint-10.pt"))
    assert (best_path.name, old_path.name) == ("policy.onnx", "policy-checkpoint-10.onnx")
    assert best_path.read_bytes() == expected != old_path.read_bytes()


@pytest.mark.parametrize(
    ("stored_version", "run_config", "override", "expected_layouts"),
    [
        ("2.3.0-exp.3", "", None, {"policy": "barracuda"}),
        ("3.0.0-exp.1", "", None, {"policy": "plain"}),
        ("2.0.1", "", 4, {"policy": "plain"}),
        (None, "backend: unity", None, {"policy-package-2": "barracuda", "policy-package-3-or-later": "plain"}),
        (None, "backend: offline", 2, {"policy": "barracuda"}),
        (None, "{backend: offline, unity: {package_major_version: 2}}", None, {"policy": "barracuda"}),
        (None, "backend: custom", None, {"policy": "plain"}),
    ],
)
def test_buffer_sensor_layout_follows_package_version(stored_version, run_config, override, expected_layouts, tmp_path):
    model = build_model(Spec((ENTITIES,), 2))
    save_model(model, tmp_path, **({"unity_package_version": stored_version} if stored_version else {}))
    if run_config:
        (tmp_path / "config.yaml").write_text(run_config)
    settings = Config([Layer("test", {"unity": {"package_major_version": override}})]).run
    paths = export.export_policies(tmp_path, settings)
    assert [path.stem for path in paths] == list(expected_layouts)
    rows = sample_rows(model.spec, 5, np.random.default_rng(0))
    # Package 2.x writes the floats in order into channels-last memory, (batch, features, entities) for this input.
    inputs = {"plain": rows.obs[0], "barracuda": rows.obs[0].reshape(-1, 3, 4).transpose(0, 2, 1)}
    for path, layout in zip(paths, expected_layouts.values()):
        session = onnxruntime.InferenceSession(path)
        (actions,) = session.run(["deterministic_continuous_actions"], {"obs_0": inputs[layout]})
        np.testing.assert_allclose(actions, compute_greedy_actions(model, rows).continuous, atol=1e-4)


class OffsetActionEnv(gymnasium.Env):
    observation_space = spaces.Box(-9, 9, (3,))
    action_space = spaces.Tuple(
        [
            spaces.Discrete(3, start=-1),
            spaces.Box(np.array([-40, 0]), np.array([60, 300]), dtype=np.int64),
            spaces.Dict(a=spaces.MultiDiscrete([2, 4], start=[5, -7]), b=spaces.Box(0, 9), c=spaces.MultiBinary(2)),
        ]
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(2, 6, 3).astype(np.float32), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def test_exported_actions_equal_loaded_policy_actions():
    run = unigym.train(OffsetActionEnv, algorithm="sac", seed=1, total_steps=32, hidden=[8], capture=False)
    policy, session = unigym.load(run.folder), onnxruntime.InferenceSession(*unigym.export(run.folder))
    observations = np.random.default_rng(0).uniform(-9, 9, (20, 3)).astype(np.float32)
    inputs = {"obs_0": observations, "action_masks": np.ones((20, 13), np.float32)}
    outputs = session.run(["deterministic_continuous_actions", "deterministic_discrete_actions"], inputs)
    for observation, continuous, discrete in zip(observations, *outputs):
        index, integers, nested = policy(observation)
        assert discrete.tolist() == [index, *nested["a"], *nested["c"]]
        assert continuous.tolist() == [*integers, pytest.approx(nested["b"][0], abs=1e-4)]
    (sampled,) = session.run(["continuous_actions"], inputs)
    np.testing.assert_array_equal(sampled[:, :2], sampled[:, :2].round())


def train_normalized(transform, observation_shape=(3,), **settings):
    def make_env():
        env = gymnasium.wrappers.TransformObservation(
            OffsetActionEnv(), lambda x: np.resize(x, observation_shape), spaces.Box(-9, 9, observation_shape)
        )
        env = gymnasium.wrappers.NormalizeObservation(env)
        return gymnasium.wrappers.TransformObservation(env, transform, env.observation_space)

    defaults = {"hidden": [8], "encoder_size": 8, "normalize": False, "capture": False, "gym": {"copies": 2}}
    return unigym.train(make_env, algorithm="sac", seed=1, total_steps=32, **defaults, **settings).folder


@pytest.mark.parametrize(("shape", "frame_count"), [((3,), 1), ((2, 3), 3), ((2, 4, 4), 2)])
def test_observation_normalization_is_part_of_the_graph(shape, frame_count):
    run_directory = train_normalized(lambda x: x.clip(-1.5, 1.5), shape, frames=frame_count)
    policy, session = unigym.load(run_directory), onnxruntime.InferenceSession(*unigym.export(run_directory))
    history = [np.zeros(shape, np.float32)] * frame_count
    for observation in np.random.default_rng(0).uniform(1, 7, (6, *shape)).astype(np.float32):
        history.append(observation)
        stack = np.concatenate(history[-frame_count:]).reshape(1, *session.get_inputs()[0].shape[1:])
        inputs = {"obs_0": stack, "action_masks": np.ones((1, 13), np.float32)}
        (continuous,) = session.run(["deterministic_continuous_actions"], inputs)
        assert continuous[0, 2] == pytest.approx(policy(observation)[2]["b"][0], abs=1e-4)


def test_file_name_states_when_normalization_is_not_in_the_graph():
    assert [path.name for path in unigym.export(train_normalized(np.tanh))] == ["policy-normalized-input.onnx"]
