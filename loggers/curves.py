"""Downsamples logged rows to curves of bounded length, in which each point is the mean of consecutive rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unigym.loggers.tables import TABLE_DTYPES, LogReader

RETURN = "episode/return"
LENGTH = "episode/length"
EVALUATION_RETURN = "evaluation/return"
REWARD_PER_STEP = "reward/per_step"

CurveKey = tuple[str, str]  # behavior, tag


@dataclass
class Curve:
    steps: np.ndarray  # at the end of each bin
    seconds: np.ndarray  # at the end of each bin
    values: np.ndarray
    last_value: float  # of the final row, without averaging


def read_curves(reader: LogReader, max_points: int, start_rows: dict[str, int] | None = None) -> dict[CurveKey, Curve]:
    """Return every curve in the logs, from each table's index in `start_rows`. Short curves keep all their rows."""
    start_rows = start_rows or dict.fromkeys(TABLE_DTYPES, 0)
    row_counts: Counter[CurveKey] = Counter()
    for key, _, values in _iterate_segments(reader, start_rows):
        row_counts[key] += len(values)

    sizes = {key: min(row_count, max_points) for key, row_count in row_counts.items()}
    curves = {key: Curve(np.zeros(size, np.int64), np.zeros(size), np.zeros(size), 0.0) for key, size in sizes.items()}
    offsets: Counter[CurveKey] = Counter()
    for key, rows, values in _iterate_segments(reader, start_rows):
        curve, row_count, size = curves[key], row_counts[key], sizes[key]
        bins = (offsets[key] + np.arange(len(values))) * size // row_count
        with np.errstate(invalid="ignore"):  # a diverged loss may contain both infinities
            curve.values += np.bincount(bins, values, size) / np.diff(_compute_bin_edges(row_count, size))
        bin_ends = np.flatnonzero(np.diff(bins, append=size))
        curve.steps[bins[bin_ends]] = rows["steps"][bin_ends]
        curve.seconds[bins[bin_ends]] = rows["seconds"][bin_ends]
        curve.last_value = float(values[-1])
        offsets[key] += len(values)
    return curves


def read_all_rows(reader: LogReader) -> dict[CurveKey, Curve]:
    """Return every curve in the logs, without downsampling."""
    segments = defaultdict(list)
    for key, rows, values in _iterate_segments(reader, dict.fromkeys(TABLE_DTYPES, 0)):
        segments[key].append((rows["steps"], rows["seconds"], values))
    curves = {}
    for key, parts in segments.items():
        steps, seconds, values = map(np.concatenate, zip(*parts))
        curves[key] = Curve(steps, seconds, values, float(values[-1]))
    return curves


def downsample_curve(curve: Curve, max_points: int) -> Curve:
    edges = _compute_bin_edges(len(curve.values), min(len(curve.values), max_points))
    with np.errstate(invalid="ignore"):
        means = np.add.reduceat(curve.values, edges[:-1]) / np.diff(edges)
    return Curve(curve.steps[edges[1:] - 1], curve.seconds[edges[1:] - 1], means, curve.last_value)


def _compute_bin_edges(row_count: int, bin_count: int) -> np.ndarray:
    return -(-np.arange(bin_count + 1) * row_count // bin_count)


def _iterate_segments(reader: LogReader, starts: dict[str, int]) -> Iterator[tuple[CurveKey, np.ndarray, np.ndarray]]:
    for chunk in reader.read_chunks("episodes", starts["episodes"]):
        for behavior, rows in _group_rows(chunk, "behavior", reader.names):
            yield (behavior, RETURN), rows, rows["return"]
            yield (behavior, LENGTH), rows, rows["length"]
    for chunk in reader.read_chunks("metrics", starts["metrics"]):
        for behavior, behavior_rows in _group_rows(chunk, "behavior", reader.names):
            for name, rows in _group_rows(behavior_rows, "name", reader.names):
                yield (behavior, name), rows, rows["value"]


def _group_rows(rows: np.ndarray, column: str, names: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    name_ids = np.flatnonzero(np.bincount(rows[column]))
    for name_id in name_ids:
        yield names[name_id], rows.compress(rows[column] == name_id) if len(name_ids) > 1 else rows
