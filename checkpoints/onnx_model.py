"""Reads an ML-Agents ONNX model, whichever trainer wrote it, and runs it on batches of agents."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from unigym.core.errors import UsageError
from unigym.core.types import Rows, Spec

_MAX_FILE_BYTES = 2**30


class OnnxModel:
    """A model with the version 3 interface, checked against the behavior that it is to control.

    Args:
        is_stochastic: Whether to sample actions, as Unity does by default.
        seed: Of the sampled actions.

    Attributes:
        memory_size: The size of the recurrent state, or 0.
        metadata: What unigym's export records. It is empty for other files.
    """

    def __init__(self, path: Path, behavior: str, spec: Spec, *, is_stochastic: bool, seed: int) -> None:
        self.path, self.spec = path, spec
        model = _read_model(path)
        self.metadata = {entry.key: entry.value for entry in model.metadata_props}
        if "wrapper_normalization" in self.metadata:
            raise UsageError(
                f"{path} repeats the environment's NormalizeObservation. Use the run's checkpoint instead."
            )
        graph = model.graph
        self._interleaved_inputs = {node.input[0] for node in graph.node if _swaps_last_axes(node)}
        self._output_names = {
            kind: name
            for kind in ("continuous", "discrete")
            for name in (f"{kind}_actions", f"deterministic_{kind}_actions")[: 1 if is_stochastic else 2]
            if any(output.name == name for output in graph.output)
        }
        if not is_stochastic:
            _remove_sampling(graph)
        for output in graph.output:  # some files declare a batch size of 1
            output.type.tensor_type.ClearField("shape")
        self._session = _create_session(path, model, seed)
        self._input_shapes = {value.name: tuple(value.shape[1:]) for value in self._session.get_inputs()}
        self.memory_size = self._input_shapes.get("recurrent_in", (0,))[-1]
        if self.memory_size:
            self._output_names["memory"] = "recurrent_out"
        if mismatch := self._find_mismatch():
            raise UsageError(f"{path} does not fit {behavior}: {mismatch}.")

    def compute_actions(self, rows: Rows, memory: np.ndarray | None) -> dict[str, np.ndarray]:
        """Return `continuous` actions in [-1, 1], `discrete` indices and, given `memory`, the next one."""
        inputs = {f"obs_{index}": self._convert_observation(index, x) for index, x in enumerate(rows.obs)}
        inputs["action_masks"] = rows.mask
        if memory is not None:
            inputs["recurrent_in"] = memory[:, None]
        feeds = {name: np.ascontiguousarray(inputs[name], np.float32) for name in self._input_shapes}
        results = self._session.run(list(self._output_names.values()), feeds)
        outputs: dict[str, np.ndarray] = {
            "continuous": np.empty((rows.size, 0), np.float32),
            "discrete": np.empty((rows.size, 0), np.int64),
        }
        outputs |= {name: result.reshape(rows.size, -1) for name, result in zip(self._output_names, results)}
        if self.spec.bounds:
            low, high = np.array(self.spec.bounds, np.float32).T
            outputs["continuous"] = (2 * outputs["continuous"] - low - high) / np.where(high > low, high - low, 1)
        starts = json.loads(self.metadata.get("discrete_starts", "0"))
        return outputs | {"discrete": outputs["discrete"].astype(np.int64) - starts}

    def _convert_observation(self, index: int, x: np.ndarray) -> np.ndarray:
        kind = self.spec.sensors[index].kind
        if kind == "image":
            return x.transpose(0, 3, 1, 2) / np.float32(255 if x.dtype == np.uint8 else 1)
        if kind == "entities" and f"obs_{index}" in self._interleaved_inputs:  # a model for Unity package 2.x
            return x.reshape(len(x), x.shape[2], x.shape[1]).transpose(0, 2, 1)
        return x

    def _find_mismatch(self) -> str | None:
        spec, shapes = self.spec, self._input_shapes
        if "version_number" not in (output_names := [output.name for output in self._session.get_outputs()]):
            return "it has no output version_number, so it is not an ML-Agents model"
        if (version := self._read_constant("version_number", output_names)) != (3,):
            return f"it has the model interface {version[0]}, from before ML-Agents 2.0, and only 3 is supported"
        sensors = {f"obs_{index}": sensor for index, sensor in enumerate(spec.sensors)}
        if unknown := shapes.keys() - {*sensors, "action_masks", "recurrent_in"}:
            return f"the environment has no sensor for its input {min(unknown)}"
        for name, sensor in sensors.items():
            shape = (sensor.shape[2], *sensor.shape[:2]) if sensor.kind == "image" else sensor.shape
            if shapes.get(name) != shape and all(shape):
                actual = f"has {shapes[name]}" if name in shapes else "is absent"
                return f"the sensor {sensor.name!r} has the shape {shape}, and the model's input {name} {actual}"
        continuous = sum(self._read_constant("continuous_action_output_shape", output_names))
        branches = tuple(filter(None, self._read_constant("discrete_action_output_shape", output_names)))
        if (continuous, branches) != (spec.continuous, spec.branches):
            return (
                f"it has {continuous} continuous actions and the branches {list(branches)}, and the behavior "
                f"{spec.continuous} and {list(spec.branches)}"
            )
        return None

    def _read_constant(self, name: str, output_names: list[str]) -> tuple[int, ...]:
        if name not in output_names:
            return ()
        shapes = {
            key: [size if isinstance(size, int) else 1 for size in sizes] for key, sizes in self._input_shapes.items()
        }
        feeds = {key: np.ones((1, *sizes), np.float32) for key, sizes in shapes.items()}
        try:
            return tuple(map(int, self._session.run([name], feeds)[0].ravel()))
        except Exception as error:  # ONNX Runtime's exceptions have no common base class
            raise _create_runtime_error(self.path, error) from None


def _read_model(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(f"{path} exceeds the limit of 1 GiB for a model.")
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except DecodeError:
        raise UsageError(f"{path} is truncated, a Git LFS pointer, or not an ONNX file.") from None
    if any(tensor.external_data for tensor in model.graph.initializer):
        raise UsageError(f"{path} keeps its weights in another file, which Unity cannot import either.")
    return model


def _create_session(path: Path, model: onnx.ModelProto, seed: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.set_seed(seed)
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        raise _create_runtime_error(path, error) from None


def _create_runtime_error(path: Path, error: Exception) -> UsageError:
    return UsageError(f"ONNX Runtime cannot run {path}: {str(error).strip().splitlines()[0]:.300}")


def _swaps_last_axes(node: onnx.NodeProto) -> bool:
    return node.op_type == "Transpose" and any(list(attribute.ints) == [0, 2, 1] for attribute in node.attribute)


def _remove_sampling(graph: onnx.GraphProto) -> None:
    """Make the sampled outputs greedy, since files from before ML-Agents 2.2 have no deterministic ones."""
    for node in graph.node:
        if node.op_type == "Multinomial":
            node.CopyFrom(onnx.helper.make_node("ArgMax", node.input, node.output, axis=1))
        elif node.op_type == "RandomNormalLike":
            node.CopyFrom(onnx.helper.make_node("Sub", [node.input[0]] * 2, node.output))
