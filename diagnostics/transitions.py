"""A sample of consecutive decisions, in a form whose size does not depend on that of the sensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from unigym.core.types import Actions, Rows, Sensor, Spec

_MAX_ELEMENTWISE_SIZE = 512
_POOLED_SHAPES = {1: (64,), 2: (8, 8), 3: (6, 6, 3)}  # by number of axes
_MAX_UNSTRIDED_SIDE = 32  # in pixels


def is_elementwise(sensor: Sensor) -> bool:
    """Return whether the sensor's elements are diagnosed one by one."""
    return sensor.kind == "vector" and prod(sensor.shape) <= _MAX_ELEMENTWISE_SIZE


def _subsample_pixels(sensor: Sensor, obs: np.ndarray) -> np.ndarray:
    return obs[:, ::2, ::2] if sensor.kind == "image" and min(sensor.shape[:2]) > _MAX_UNSTRIDED_SIDE else obs


def extract_features(sensor: Sensor, obs: np.ndarray) -> np.ndarray:
    """Return (rows, features): the elements of an elementwise sensor, and otherwise sums over a coarse grid."""
    if not is_elementwise(sensor) and obs.size:
        for axis, block_count in enumerate(_POOLED_SHAPES[len(sensor.shape)], 1):
            blocks = np.array_split(obs, min(block_count, obs.shape[axis]), axis)
            obs = np.stack([block.sum(axis, dtype=np.float32) for block in blocks], axis)
    return obs.reshape(len(obs), prod(obs.shape[1:]))


class Segment(NamedTuple):
    """Rows of one environment in chronological order. Every array has one entry per row.

    Attributes:
        checksums: int64 (rows, sensors). Equal for equal observations.
        features: The result of `extract_features` for each sensor.
    """

    slot: np.ndarray
    first: np.ndarray
    ended: np.ndarray
    terminal: np.ndarray
    reward: np.ndarray
    continuous: np.ndarray
    discrete: np.ndarray
    checksums: np.ndarray
    features: tuple[np.ndarray, ...]

    @property
    def decision_count(self) -> int:
        return len(self.ended) - int(np.count_nonzero(self.ended))

    @staticmethod
    def from_rows(spec: Spec, parts: Sequence[tuple[Rows, Actions | None]]) -> "Segment":
        """`parts` holds deciding rows with their actions, and ended rows with None."""
        rows = Rows.concatenate(
            *(rows._replace(obs=tuple(map(_subsample_pixels, spec.sensors, rows.obs)), team=None) for rows, _ in parts)
        )
        ended = np.repeat([actions is None for _, actions in parts], [rows.size for rows, _ in parts])
        continuous = np.zeros((rows.size, spec.continuous), np.float32)
        discrete = np.zeros((rows.size, len(spec.branches)), np.int64)
        if taken := [actions for _, actions in parts if actions]:
            continuous[~ended], discrete[~ended] = map(np.concatenate, zip(*taken))
        checksums = np.array([[crc32(row.tobytes()) for row in obs] for obs in rows.obs], np.int64).T
        features = tuple(map(extract_features, spec.sensors, rows.obs))
        return Segment(
            rows.slot, rows.first, ended, rows.terminal, rows.reward, continuous, discrete, checksums, features
        )


@dataclass
class Transitions:
    """Decisions whose outcome is known, sorted by agent and then by time. Arrays have one entry per decision.

    Attributes:
        episode_ids: Nondecreasing.
        ages: The number of earlier decisions of the same episode in the sample.
        times: The position in the recording, from 0 to 1.
        ended: Whether the decision was the last of its episode, which `terminal` says was not truncated.
        reward: The reward that followed the decision.
    """

    episode_ids: np.ndarray
    ages: np.ndarray
    times: np.ndarray
    continuous: np.ndarray
    discrete: np.ndarray
    reward: np.ndarray
    ended: np.ndarray
    terminal: np.ndarray
    checksums: np.ndarray
    next_checksums: np.ndarray
    features: list[np.ndarray]
    next_features: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def is_changed(self) -> np.ndarray:
        """Whether any sensor changed after the decision."""
        return np.any(self.checksums != self.next_checksums, 1)

    @staticmethod
    def from_segments(segments: Sequence[Segment]) -> "Transitions":
        """Link each agent's rows. Segments of different environments must have different slots."""
        *columns, sensor_columns = zip(*segments)
        slot, first, ended, terminal, reward, continuous, discrete, checksums = map(np.concatenate, columns)
        features = [np.concatenate(parts) for parts in zip(*sensor_columns)]
        order = np.argsort(slot, kind="stable")
        is_linked = (slot[order[:-1]] == slot[order[1:]]) & ~ended[order[:-1]] & ~first[order[1:]]
        current, following = order[:-1][is_linked], order[1:][is_linked]
        is_start = np.ones(len(current), bool)
        is_start[1:] = current[1:] != following[:-1]
        episode_ids = np.cumsum(is_start) - 1
        return Transitions(
            episode_ids=episode_ids,
            ages=np.arange(len(current)) - np.flatnonzero(is_start)[episode_ids],
            times=current / len(slot),
            continuous=continuous[current],
            discrete=discrete[current],
            reward=reward[following].astype(np.float64),
            ended=ended[following],
            terminal=terminal[following],
            checksums=checksums[current],
            next_checksums=checksums[following],
            features=[values[current] for values in features],
            next_features=[values[following] for values in features],
        )

    def select_earliest(self, fraction: float) -> "Transitions":
        is_selected = self.times < fraction
        columns: dict[str, Any] = {
            name: [each[is_selected] for each in column] if isinstance(column, list) else column[is_selected]
            for name, column in vars(self).items()
        }
        return Transitions(**columns)

    def shift_values(self, values: np.ndarray, lag: int) -> np.ndarray:
        """Return `values` of `lag` decisions later, or zeros where that is outside the episode."""
        shifted = np.roll(values, -lag, 0)
        shifted[np.roll(self.ages, -lag) != self.ages + lag] = 0
        return shifted
