"""Forwards the binary logs to TensorBoard and to Weights & Biases."""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unigym.core.errors import UnigymError, UsageError
from unigym.core.paths import get_behavior_directory
from unigym.core.text import escape_unprintable
from unigym.loggers.curves import read_curves
from unigym.loggers.mlagents_logs import SUMMARY_STEPS, convert_to_mlagents
from unigym.loggers.tables import LogReader

# Points per curve. The first update covers a whole short run or a resumed run's history; later ones, a few seconds.
_FIRST_UPDATE_POINT_COUNT = 200
_LATER_UPDATE_POINT_COUNT = 20

Point = tuple[int, float, str, float]  # step, seconds, tag, value


class Dashboard(ABC):
    """Starts from the first row, so that after a resume it matches the truncated logs."""

    def __init__(self, run_directory: Path) -> None:
        self._directory = run_directory
        self._sent_counts: dict[str, int] | None = None

    def send_new_rows(self) -> None:
        reader = LogReader(self._directory)
        if self._sent_counts and any(reader.row_counts[table] < count for table, count in self._sent_counts.items()):
            self._sent_counts = None  # the logs were deleted
        self._send_rows(reader)
        self._sent_counts = reader.row_counts

    @abstractmethod
    def _send_rows(self, reader: LogReader) -> None:
        """Send the rows after `_sent_counts`."""

    def _read_points(self, reader: LogReader) -> list[Point]:
        point_count = _LATER_UPDATE_POINT_COUNT if self._sent_counts else _FIRST_UPDATE_POINT_COUNT
        points = [
            (step, seconds, escape_unprintable(f"{behavior}/{name}"), value)
            for (behavior, name), curve in read_curves(reader, point_count, self._sent_counts).items()
            for step, seconds, value in zip(curve.steps.tolist(), curve.seconds.tolist(), curve.values.tolist())
        ]
        return sorted(points, key=lambda point: point[0])


class _EventFile:
    """Uses TensorBoard's `RecordWriter`, since its `EventFileWriter` holds the file open on a background thread."""

    def __init__(self, directory: Path, start_time: float) -> None:
        self._path = directory / f"events.out.tfevents.{time.time():.6f}.unigym"
        self._start_time, self._file_size = start_time, 0

    def append_points(self, points: list[Point]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._file_size = self._file_size if self._path.exists() else 0
        events = [] if self._file_size else [Event(wall_time=self._start_time, file_version="brain.Event:2")]
        for step, seconds, tag, value in points:
            events.append(Event(wall_time=self._start_time + seconds, step=step))
            events[-1].summary.value.add(tag=tag, simple_value=value)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            file.truncate(self._file_size)  # removes the partial output of a failed update, which this one repeats
            writer = RecordWriter(file)
            for event in events:
                writer.write(event.SerializeToString())
        self._file_size = self._path.stat().st_size


class TensorBoardDashboard(Dashboard):
    """Writes to `tensorboard/`. Rows with a behavior's own step count also go to `tensorboard/<behavior>/`.

    Those have the tags and the x-axis of mlagents-learn, so that TensorBoard overlays the curves of both trainers.
    """

    def __init__(self, run_directory: Path, elapsed_seconds: float) -> None:
        super().__init__(run_directory)
        self._root, self._start_time = run_directory / "tensorboard", time.time() - elapsed_seconds
        self._file = _EventFile(self._root, self._start_time)
        self._behavior_files: dict[str, _EventFile] = {}
        for stale_path in list(self._root.rglob("events.out.tfevents.*.unigym")):
            with suppress(PermissionError):  # on Windows, while a reader has it open
                stale_path.unlink()

    def _send_rows(self, reader: LogReader) -> None:
        self._file.append_points(self._read_points(reader))
        for behavior, points in self._read_mlagents_points(reader).items():
            if behavior not in self._behavior_files:
                directory = get_behavior_directory(self._root, behavior)
                self._behavior_files[behavior] = _EventFile(directory, self._start_time)
            self._behavior_files[behavior].append_points(points)

    def _read_mlagents_points(self, reader: LogReader) -> dict[str, list[Point]]:
        """Convert the metrics that were logged in the same step as their behavior's own step count."""
        points: defaultdict[str, list[Point]] = defaultdict(list)
        if SUMMARY_STEPS not in reader.names:
            return points
        chunks = reader.read_chunks("metrics", self._sent_counts["metrics"] if self._sent_counts else 0)
        rows, steps_id = [row for chunk in chunks for row in chunk.tolist()], reader.names.index(SUMMARY_STEPS)
        own_steps = {(behavior, step): int(value) for behavior, name, step, _, value in rows if name == steps_id}
        for behavior, name, step, seconds, value in rows:
            if (behavior, step) in own_steps and (converted := convert_to_mlagents(reader.names[name], value)):
                point = own_steps[behavior, step], seconds, escape_unprintable(converted[0]), converted[1]
                points[reader.names[behavior]].append(point)
        return points


def require_wandb() -> None:
    if find_spec("wandb") is None:
        raise UsageError("Logging to Weights & Biases requires the wandb package: pip install wandb")


class WandbDashboard(Dashboard):
    """A resume starts a new W&B run with the whole history, because W&B cannot delete logged rows."""

    def __init__(self, run_directory: Path, project: str, settings: dict[str, Any]) -> None:
        super().__init__(run_directory)
        require_wandb()
        import wandb

        try:
            options = wandb.Settings(console="off")
            self._run = wandb.init(
                project=project, name=run_directory.name, dir=run_directory, config=settings, settings=options
            )
        except wandb.Error as error:
            raise UnigymError(
                f"Weights & Biases did not start: {error}\nRun `wandb login`, or set WANDB_MODE=offline."
            ) from None
        self._run.define_metric("*", step_metric="steps")

    def close(self, summary: dict[str, Any]) -> None:
        self._run.summary.update(summary)
        self._run.finish()

    def _send_rows(self, reader: LogReader) -> None:
        for step, _, tag, value in self._read_points(reader):
            self._run.log({"steps": step, tag: value})
