"""Random policy inputs, and the comparison of an exported ONNX model with its PyTorch policy."""

import numpy as np
import onnx
import onnxruntime

from unigym.checkpoints.onnx_export.policy import write_onnx
from unigym.core.types import Rows
from unigym.loops.runners import PolicyRunner

SUPPORTED_OPERATORS = {
    # Used by ML-Agents' own models (MaxPool by its resnet).
    *("Add", "ArgMax", "Cast", "Clip", "Concat", "Constant", "Conv", "Div", "Exp", "Gemm", "Identity", "LeakyRelu"),
    *("Less", "Log", "MatMul", "MaxPool", "Mul", "Pow", "RandomNormalLike", "ReduceMean", "ReduceSum", "Relu"),
    *("Reshape", "Sigmoid", "Slice", "Softmax", "Sqrt", "Squeeze", "Sub", "Transpose"),
    # Documented as supported by every Unity inference engine.
    *("Gather", "RandomUniformLike", "Split", "Tanh"),
}


def sample_observations(sensor, row_count, rng):
    shape = (row_count, *sensor.shape)
    if sensor.dtype == "uint8":
        return rng.integers(0, 256, shape, np.uint8)
    if sensor.kind == "image":
        return rng.random(shape, np.float32)
    values = rng.normal(1000, 50, shape).astype(np.float32)
    return values * (rng.random((*shape[:2], 1)) < 0.6) if sensor.kind == "entities" else values


def sample_rows(spec, row_count, rng, is_first=True):
    """Return decision rows with random observations, and masks that allow at least one action per branch."""
    masks = [rng.random((row_count, size)) < 0.5 for size in spec.branches]
    for mask in masks:
        mask[np.arange(row_count), rng.integers(mask.shape[1], size=row_count)] = True
    observations = tuple(sample_observations(sensor, row_count, rng) for sensor in spec.sensors)
    mask = np.concatenate([np.ones((row_count, 0), bool), *masks], 1)
    first, terminal = np.full(row_count, is_first), np.zeros(row_count, bool)
    return Rows(np.arange(row_count), observations, np.zeros(row_count), first, terminal, mask)


class ExportedPolicy:
    """Exports a model, and runs the file on inputs in Unity's layout."""

    def __init__(self, model, output_directory):
        self.spec, path = model.spec, output_directory / "policy.onnx"
        write_onnx(path, model.spec, model.algorithm.encoder, model.algorithm.actor)
        self.onnx_model, self.session = onnx.load(path), onnxruntime.InferenceSession(path)

    def __call__(self, rows, memory=None):
        inputs = {"action_masks": rows.mask} if self.spec.branches else {}
        inputs |= {} if memory is None else {"recurrent_in": memory}
        for index, (sensor, x) in enumerate(zip(self.spec.sensors, rows.obs)):
            x = x / 255 if sensor.dtype == "uint8" else x
            inputs[f"obs_{index}"] = x.transpose(0, 3, 1, 2) if sensor.kind == "image" else x
        outputs = self.session.run(None, {name: x.astype(np.float32) for name, x in inputs.items()})
        return {output.name: value for output, value in zip(self.session.get_outputs(), outputs)}


def assert_initializers_are_used_once(graph):
    initializers = {tensor.name for tensor in graph.initializer}
    uses = [(node.op_type, name) for node in graph.node for name in node.input if name in initializers]
    assert "Identity" not in dict(uses)
    assert sorted(name for _, name in uses) == sorted(initializers - {output.name for output in graph.output})


def assert_export_matches_policy(model, output_directory):
    """Check the graph's operators, and its outputs over four steps at two batch sizes."""
    exported, spec, memory_size = ExportedPolicy(model, output_directory), model.spec, model.memory_size
    assert {node.op_type for node in exported.onnx_model.graph.node} - SUPPORTED_OPERATORS == set()
    assert [opset.version for opset in exported.onnx_model.opset_import] == [9]
    assert_initializers_are_used_once(exported.onnx_model.graph)
    rng, runner = np.random.default_rng(1), PolicyRunner(model)
    for batch_size in (1, 12):
        memory = np.zeros((batch_size, 1, memory_size)) if memory_size else None
        for step in range(4):
            rows = sample_rows(spec, batch_size, rng, is_first=step == 0)
            runner.reset_recurrent_state(rows)
            expected, actual = runner.clip_actions(runner.compute_actions(rows)), exported(rows, memory)
            memory = actual.get("recurrent_out")
            if memory_size:
                np.testing.assert_allclose(memory[:, 0], runner.get_memory(rows), atol=1e-4)
            if spec.continuous:
                np.testing.assert_allclose(actual["deterministic_continuous_actions"], expected.continuous, atol=1e-4)
                assert actual["continuous_actions"].shape == expected.continuous.shape
                assert abs(actual["continuous_actions"]).max() <= 1
            if spec.branches:
                np.testing.assert_array_equal(actual["deterministic_discrete_actions"], expected.discrete, strict=True)
                branch_offsets = np.cumsum([0, *spec.branches[:-1]])
                assert (actual["discrete_actions"] < spec.branches).all()
                assert np.take_along_axis(rows.mask, actual["discrete_actions"] + branch_offsets, 1).all()
    # Among a few masked rows, every sampled action can equal the greedy one by chance.
    actual = exported(sample_rows(spec, 128, rng), np.zeros((128, 1, memory_size)) if memory_size else None)
    for name in {"continuous_actions", "discrete_actions"} & actual.keys():
        assert np.array_equal(actual[name], actual[f"deterministic_{name}"]) != model.algorithm.actor.is_stochastic
