"""The TensorBoard tags of mlagents-learn, conversion to and from unigym's, and reading of its event files.

The files are not read with TensorBoard's loaders, which import TensorFlow if it is installed, and otherwise verify
checksums in Python at a few megabytes per second.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from unigym.loggers.curves import LENGTH, RETURN, Curve, CurveKey

# Logged together with `mlagents_tags`: the behavior's own step count, and the means since the previous such rows.
SUMMARY_STEPS = "summary/steps"
SUMMARY_RETURN = "summary/individual_return"
SUMMARY_GROUP_RETURN = "summary/group_return"
SUMMARY_LENGTH = "summary/episode_length"
SUMMARY_ENTROPY = "summary/entropy"

_TAGS = {
    SUMMARY_RETURN: "Environment/Cumulative Reward",
    SUMMARY_GROUP_RETURN: "Environment/Group Cumulative Reward",
    SUMMARY_LENGTH: "Environment/Episode Length",
    SUMMARY_ENTROPY: "Policy/Entropy",
    "elo": "Self-play/ELO",
    "loss/actor": "Losses/Policy Loss",
    "loss/critic": "Losses/Value Loss",
    "loss/baseline": "Losses/Baseline Loss",
    "loss/cloning": "Losses/Pretraining Loss",
    "icm/forward_loss": "Losses/Curiosity Forward Loss",
    "icm/inverse_loss": "Losses/Curiosity Inverse Loss",
    "gail/loss": "Losses/GAIL Loss",
    "rnd/loss": "Losses/RND Loss",
    "policy/value": "Policy/Extrinsic Value Estimate",
    "policy/temperature": "Policy/Continuous Entropy Coeff",
    "policy/discrete_temperature": "Policy/Discrete Entropy Coeff",
    "summary/clip": "Policy/Epsilon",
    "summary/entropy_weight": "Policy/Beta",
    "summary/learning_rate": "Policy/Learning Rate",
}
_NAMES = {tag: name for name, tag in _TAGS.items()}
_LESSON_PREFIX = "Environment/Lesson Number/"
_LENGTH_OFFSET = 1  # mlagents-learn does not count an episode's last decision
_RECORD_HEADER, _CHECKSUM_SIZE = struct.Struct("<Q4x"), 4


def convert_to_mlagents(name: str, value: float) -> tuple[str, float] | None:
    """Return the tag and the value that mlagents-learn would log for the metric `name`, if it has one."""
    group, _, key = name.partition("/")
    if name in _TAGS:
        return _TAGS[name], value - _LENGTH_OFFSET * (name == SUMMARY_LENGTH)
    return {"environment": (key, value), "lesson": (_LESSON_PREFIX + key, value)}.get(group)


def _get_metric_name(tag: str) -> str:
    if tag.startswith(_LESSON_PREFIX):
        return f"lesson/{tag.removeprefix(_LESSON_PREFIX)}"
    return _NAMES.get(tag, tag if tag.startswith(("Losses/", "Policy/")) else f"environment/{tag}")


def find_event_files(run_directory: Path) -> list[Path]:
    """Return the event files of an mlagents-learn run, in the order of their creation."""
    paths = [path for path in run_directory.glob("*/events.out.tfevents.*") if path.suffix != ".unigym"]
    return sorted(paths, key=lambda path: path.name)


def read_mlagents_curves(run_directory: Path) -> dict[CurveKey, Curve]:
    """Return every scalar under unigym's name and definition. `seconds` omits the time between resumes."""
    points: defaultdict[CurveKey, list[tuple[int, float, float]]] = defaultdict(list)
    elapsed_seconds: defaultdict[str, float] = defaultdict(float)
    for path in find_event_files(run_directory):
        behavior, start_time = path.parent.name, None
        for event in _iterate_events(path):
            start_time = event.wall_time - elapsed_seconds[behavior] if start_time is None else start_time
            elapsed_seconds[behavior] = event.wall_time - start_time
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    series = points[behavior, _get_metric_name(value.tag)]
                    while series and series[-1][0] >= event.step:  # a resume repeats the steps after its checkpoint
                        series.pop()
                    series.append((event.step, elapsed_seconds[behavior], value.simple_value))
    curves = {}
    for (behavior, name), series in points.items():
        steps, seconds, values = map(np.array, zip(*series))
        if name == SUMMARY_LENGTH:
            name, values = LENGTH, values + _LENGTH_OFFSET
        elif name == SUMMARY_RETURN:
            group_returns = {step: value for step, _, value in points.get((behavior, SUMMARY_GROUP_RETURN), ())}
            name, values = RETURN, values + [group_returns.get(step, 0) for step in steps.tolist()]
        curves[behavior, name] = Curve(steps, seconds, values, float(values[-1]))
    return curves


def _iterate_events(path: Path) -> Iterator[Any]:
    """Stops at an incomplete record, with which the file of a running or killed trainer may end."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    with path.open("rb") as file:
        file_size = path.stat().st_size
        while len(header := file.read(_RECORD_HEADER.size)) == _RECORD_HEADER.size:
            (length,) = _RECORD_HEADER.unpack(header)
            if not 0 < length <= file_size - file.tell() - _CHECKSUM_SIZE:
                return
            try:
                yield Event.FromString(file.read(length + _CHECKSUM_SIZE)[:length])
            except DecodeError:
                return
