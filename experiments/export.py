"""Writes `policy.onnx` for each behavior of a run."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from unigym.algorithms.base import Algorithm
from unigym.algorithms.model import Model
from unigym.algorithms.values import compute_state_values
from unigym.capture.tracing import UnsupportedOperationError
from unigym.checkpoints.files import BEST_FILE, SavedModels
from unigym.checkpoints.onnx_export.policy import ExportOptions, Normalization, write_onnx
from unigym.checkpoints.schema import Checkpoint
from unigym.core import yaml_files
from unigym.core.batch import EncoderInput
from unigym.core.environment import Interface
from unigym.core.errors import UnigymError
from unigym.core.paths import CONFIG_FILE, get_behavior_directory
from unigym.core.text import escape_unprintable
from unigym.core.types import Spec, strip_team_id
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.normalization import get_normalization_arrays
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.gym.spaces import get_space_kind, get_space_start, iterate_leaves, rebuild_space
from unigym.loops.models import load_model
from unigym.settings.run import NO_BACKEND, RunSettings

_NORMALIZED_INPUT_SUFFIX = "-normalized-input"

log = logging.getLogger("unigym")


def export_policies(
    source: Path,
    settings: RunSettings,
    *,
    stem: str | None = None,
    output: Path | None = None,
    specs: dict[str, Spec] | None = None,
) -> list[Path]:
    """Export the best checkpoints of a run directory, or one checkpoint file, and return the written paths.

    Args:
        stem: Replaces the file names' default stem, for an additional file.
        output: Replaces the default path. With several behaviors, each one's name is appended to its stem.
        specs: The environment's, for imported models.
    """
    is_file, is_copy, paths = source.is_file(), stem is not None, []
    run = source.parent.parent if is_file else source
    run_config = yaml_files.read_stored_config(run / CONFIG_FILE) if (run / CONFIG_FILE).is_file() else {}
    stem = stem or (f"policy-{source.stem}" if is_file and source.name != BEST_FILE else "policy")
    has_value = settings.export.value or ("export" not in settings.model_fields_set and _has_value(run_config))
    models = SavedModels(source)
    specs_by_name = {strip_team_id(name): spec for name, spec in (specs or {}).items()}
    for behavior in models:
        checkpoint = models.select(behavior, specs_by_name.get(behavior))
        model = load_model(checkpoint, settings.model_copy(update={"device": "cpu"}))
        output_directory = source.parent if is_file else get_behavior_directory(source, behavior)
        if output:
            behavior_suffix = f"-{get_behavior_directory(run, behavior).name}" if len(models) > 1 else ""
            output_directory, stem = output.parent, output.stem + behavior_suffix
        variants = _get_variants(checkpoint, settings, run_config)
        for suffix, options in variants.items():
            paths.append(output_directory / f"{stem}{suffix}.onnx")
            metadata = _build_metadata(run, checkpoint, options)
            _write_model(paths[-1], model, replace(options, metadata=metadata), has_value)
            log.info("Exported %s at step %s to %s", behavior, f"{checkpoint.steps:,}", paths[-1])
        if len(variants) > 1:
            log.warning(
                "%s has a buffer sensor, whose layout depends on the version of com.unity.ml-agents, and the run does "
                "not record that version. Use the file that matches your project's version, or write %s.onnx with "
                "--export --set unity.package_major_version=N.",
                behavior,
                stem,
            )
        if _NORMALIZED_INPUT_SUFFIX in variants:
            log.warning(
                "%s takes observations that are already normalized: export cannot reproduce what follows "
                "NormalizeObservation here. unigym.load(run).restore_wrappers(env) restores the wrappers.",
                paths[-1].name,
            )
        if not checkpoint.trained and not is_copy:
            log.warning("The exported model of %s is untrained: it was saved before the first update.", behavior)
    return paths


def _has_value(run_config: dict[str, Any]) -> bool:
    return bool((run_config.get("export") or {}).get("value"))


def _build_metadata(run: Path, checkpoint: Checkpoint, options: ExportOptions) -> dict[str, str]:
    """`OnnxModel` reads the last two keys."""
    values = {
        "run": run.resolve().name,
        "behavior": checkpoint.behavior,
        "algorithm": checkpoint.algorithm,
        "step": checkpoint.steps,
        "score": checkpoint.latest_score if checkpoint.score is None else checkpoint.score,
        "observation_names": json.dumps([sensor.name for sensor in checkpoint.spec.sensors]),
        "discrete_starts": list(options.discrete_starts) if any(options.discrete_starts) else None,
        "wrapper_normalization": "included" if options.normalizations else None,
    }
    return {key: escape_unprintable(value) for key, value in values.items() if value is not None}


class _ValueHead(nn.Module):
    def __init__(self, algorithm: Algorithm) -> None:
        super().__init__()
        self.algorithm = algorithm

    def forward(self, inputs: EncoderInput, mask: Tensor) -> Tensor:
        return compute_state_values(self.algorithm, inputs, mask)


def _write_model(path: Path, model: Model, options: ExportOptions, has_value: bool) -> None:
    algorithm = model.algorithm
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        value_head = _ValueHead(algorithm) if has_value else None
        write_onnx(path, model.spec, algorithm.encoder, algorithm.actor, options, value_head)
    except Exception as error:  # a user-defined network may fail to trace in any way
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        if isinstance(error, UnsupportedOperationError):
            cause = f"its network uses an operation that has no translation to ONNX opset 9: {cause}"
        raise UnigymError(
            f"Cannot export {model.behavior} to {path}: {cause:.300}. The checkpoint is safe; retry with --export."
        ) from None


def _get_variants(
    checkpoint: Checkpoint, settings: RunSettings, run_config: dict[str, Any]
) -> dict[str, ExportOptions]:
    """Return the options of each file to write, by file name suffix."""
    interface = checkpoint.interface
    if interface["spaces"]:
        return _get_gym_variants(interface)
    has_buffer_sensor = any(sensor.kind == "entities" for sensor in checkpoint.spec.sensors)
    if not has_buffer_sensor or run_config.get("backend", "unity") not in ("unity", NO_BACKEND):
        return {"": ExportOptions()}
    major_version = (
        settings.unity.package_major_version
        or (run_config.get("unity") or {}).get("package_major_version")
        or interface.get("unity_package_version", "").partition(".")[0]
    )
    if major_version:
        return {"": ExportOptions(has_barracuda_buffers=int(major_version) < 3)}
    return {"-package-2": ExportOptions(has_barracuda_buffers=True), "-package-3-or-later": ExportOptions()}


def _get_gym_variants(interface: Interface) -> dict[str, ExportOptions]:
    observation_space, action_space, unbounded_action, mask, views, *grid = interface["spaces"]
    actions = ActionDecoder(rebuild_space(action_space), unbounded_action)
    starts, integer_actions = [], []
    for _, space in iterate_leaves(actions.space):
        if get_space_kind(space) == "Box":
            integer_actions += [space.dtype.kind != "f"] * space.low.size
        else:
            starts += get_space_start(space).ravel().tolist()
    options = ExportOptions(tuple(starts), tuple(integer_actions))
    if not (normalization := interface.get("normalization")):
        return {"": options}
    # The statistics apply to a sensor only if it selects and rearranges the observation's elements.
    has_computed_sensor = any(view.get("one_hot") or view.get("own") for view in (views or {}).values() if view)
    if grid or has_computed_sensor or "unsupported_wrapper" in normalization:
        return {_NORMALIZED_INPUT_SUFFIX: options}
    observations = ObservationEncoder(rebuild_space(observation_space), actions, mask, views)
    mean, std, low, high = get_normalization_arrays(interface, observations.space.shape)
    normalizations = [
        Normalization(convert(mean), convert(std), low, high) if convert else Normalization(mean, std, low, high)
        for _, _, convert in observations.fields
    ]
    return {"": replace(options, normalizations=tuple(normalizations))}
