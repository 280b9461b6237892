"""Reads a run of unigym or of mlagents-learn, finished or not."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unigym.core import yaml_files
from unigym.core.errors import UsageError
from unigym.core.paths import CONFIG_FILE, RUN_INFO_FILE
from unigym.core.text import flatten_settings
from unigym.loggers.curves import (
    EVALUATION_RETURN,
    RETURN,
    Curve,
    CurveKey,
    downsample_curve,
    read_all_rows,
    read_curves,
)
from unigym.loggers.mlagents_logs import SUMMARY_STEPS, find_event_files, read_mlagents_curves
from unigym.loggers.tables import LogReader

UNFINISHED = "unfinished"  # the `stopped_by` of a run that is still training, or was killed
_CURVE_POINT_COUNT = 100
_MAX_EXACT_ROW_COUNT = 10_000  # a longer curve is read as that many means
_RECENT_EPISODE_COUNT = 100
_SUMMARY_KEYS = {"steps", "episodes", "seconds", "stopped_by", "behaviors"}
_MLAGENTS_CONFIG_FILE = "configuration.yaml"
_MLAGENTS_INVOCATION_KEYS = ("seed", "base_port", "run_id", "results_dir", "resume", "force")


@dataclass
class BehaviorResult:
    steps: int = 0
    score: float | None = None
    source: str = ""  # what `score` was measured on
    standard_error: float | None = None


@dataclass
class Run:
    """Behaviors are named without `?team=0`, as mlagents-learn names them."""

    label: str
    trainer: Literal["unigym", "mlagents-learn"]
    settings: dict[str, Any]  # flattened, without the seed and the name
    stopped_by: str
    seconds: float
    curves: dict[CurveKey, Curve]
    results: dict[str, BehaviorResult] = field(default_factory=dict)


def read_run_curves(directory: Path) -> dict[CurveKey, Curve]:
    """Return every logged row of the run in `directory`."""
    if _is_mlagents_run(directory):
        return read_mlagents_curves(directory)
    return read_all_rows(LogReader(directory))


def read_run(directory: Path, label: str) -> Run:
    """Return the run's results, with curves of bounded length."""
    run = (_read_mlagents_run if _is_mlagents_run(directory) else _read_unigym_run)(directory, label)
    run.curves = {
        (behavior.removesuffix("?team=0"), name): downsample_curve(curve, _CURVE_POINT_COUNT)
        for (behavior, name), curve in run.curves.items()
        if name != SUMMARY_STEPS
    }
    run.results = {behavior.removesuffix("?team=0"): result for behavior, result in run.results.items()}
    return run


def _is_mlagents_run(directory: Path) -> bool:
    """Raises `UsageError` if `directory` is not a run of either trainer."""
    if (directory / CONFIG_FILE).is_file() and (directory / "logs").is_dir():
        return False
    if (directory / _MLAGENTS_CONFIG_FILE).is_file() or find_event_files(directory):
        return True
    raise UsageError(
        f"{directory} is not a run. Specify a directory such as runs/<environment>/<algorithm>/<name>, "
        "or results/<run-id> of mlagents-learn."
    )


def _read_mlagents_run(directory: Path, label: str) -> Run:
    """mlagents-learn writes its configuration as it exits. Until then, a run's settings are unknown."""
    curves, config_path = read_mlagents_curves(directory), directory / _MLAGENTS_CONFIG_FILE
    if is_finished := config_path.is_file():
        leaves = flatten_settings(yaml_files.read_stored_config(config_path))
        settings = {key: _omit_seeds(value) for key, value in leaves if not key.endswith(_MLAGENTS_INVOCATION_KEYS)}
    else:
        settings = {"directory": str(directory.resolve())}
    run = Run(label, "mlagents-learn", settings, "" if is_finished else UNFINISHED, _get_duration(curves), curves)
    for (behavior, name), curve in curves.items():
        result = run.results.setdefault(behavior, BehaviorResult())
        result.steps = max(result.steps, int(curve.steps[-1]))
        if name == RETURN:
            result.score, result.source = curve.last_value, "last summary of training"
    return run


def _omit_seeds(value: Any) -> Any:
    """The samplers of a curriculum's lessons have seeds that follow from the run's."""
    if isinstance(value, dict):
        return {key: _omit_seeds(item) for key, item in value.items() if key != "seed"}
    return list(map(_omit_seeds, value)) if isinstance(value, list) else value


def _read_unigym_run(directory: Path, label: str) -> Run:
    config = yaml_files.read_stored_config(directory / CONFIG_FILE)
    settings = {key: value for key, value in flatten_settings(config) if key not in ("seed", "name")}
    curves, summary = read_curves(LogReader(directory), _MAX_EXACT_ROW_COUNT), _read_summary(directory)
    logged_steps = max((int(curve.steps[-1]) for curve in curves.values()), default=0)
    if not summary or summary["steps"] < logged_steps:  # during a resume, the summary is that of the previous stop
        summary = {"steps": logged_steps, "seconds": _get_duration(curves), "stopped_by": UNFINISHED}
        summary["behaviors"] = {behavior: {} for behavior, _ in curves}
    settings |= _identify_environment(directory)
    run = Run(label, "unigym", settings, summary["stopped_by"], summary["seconds"], curves)
    for behavior, entry in summary["behaviors"].items():
        result = run.results[behavior] = _get_result(curves, behavior, entry)
        own_steps = curves.get((behavior, SUMMARY_STEPS))
        result.steps = int(own_steps.last_value) if own_steps else summary["steps"]
        if own_steps:  # as mlagents-learn counts them
            known_steps, known_own_steps = np.append(0, own_steps.steps), np.append(0, own_steps.values)
            for curve in (curve for key, curve in curves.items() if key[0] == behavior):
                curve.steps = np.interp(curve.steps, known_steps, known_own_steps).astype(np.int64)
    return run


def _read_summary(directory: Path) -> dict[str, Any] | None:
    path, summary = directory / "summary.json", None
    if not path.exists():
        return None
    with suppress(ValueError, OSError):
        summary = json.loads(path.read_bytes())
    if not (isinstance(summary, dict) and summary.keys() >= _SUMMARY_KEYS):
        raise UsageError(f"{directory} is not a run: its summary.json has an unexpected format.")
    return summary


def _get_result(curves: dict[CurveKey, Curve], behavior: str, entry: dict[str, Any]) -> BehaviorResult:
    """`entry` is the behavior's part of summary.json."""
    if episode_count := entry.get("episode_count"):
        return BehaviorResult(0, entry["mean_return"], f"{episode_count:,} final episodes", entry["standard_error"])
    if evaluation := curves.get((behavior, EVALUATION_RETURN)):
        return BehaviorResult(0, evaluation.last_value, "last evaluation")
    if (score := entry.get("mean_return")) is None and (returns := curves.get((behavior, RETURN))):
        score = float(returns.values[-_RECENT_EPISODE_COUNT:].mean())
    return BehaviorResult(0, score, "" if score is None else "recent training episodes")


def _identify_environment(directory: Path) -> dict[str, str]:
    """Return what distinguishes environments of the same name. Format 1 runs have no record of it."""
    identity = {}
    with suppress(OSError, ValueError, AttributeError, TypeError):
        info = json.loads((directory / RUN_INFO_FILE).read_bytes())
        if relative_path := info.get("environment_file"):
            path = (directory / relative_path).resolve()
            # The path of a run that has been moved no longer resolves.
            identity["environment file"] = str(path) if path.exists() else relative_path
        if fingerprint := info.get("environment_fingerprint"):
            identity["environment fingerprint"] = fingerprint
    return identity


def _get_duration(curves: dict[CurveKey, Curve]) -> float:
    return max((float(curve.seconds[-1]) for curve in curves.values()), default=0)
