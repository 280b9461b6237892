"""Schedules the updates of a run's binary logs and of the files that are derived from them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from unigym.core.errors import UnigymError
from unigym.core.files import open_atomic
from unigym.loggers.dashboards import TensorBoardDashboard, WandbDashboard
from unigym.loggers.tables import LogReader, RowWriter
from unigym.loggers.terminal import log

_DASHBOARD_INTERVAL_SECONDS = 10.0
_WORKBOOK_INTERVAL_SECONDS = 60.0
# Each update rewrites the workbook, at 0.1 to 0.2 ms per row. This added delay keeps updates within 2% of the run.
_WORKBOOK_DELAY_SECONDS_PER_ROW = 0.01


@contextmanager
def warn_on_failure(destination: object) -> Iterator[None]:
    """Log an exception as a warning, so that one failing output stops neither the others nor training."""
    try:
        yield
    except UnigymError as error:
        log.warning(error)
    except Exception as error:
        log.warning("Could not write %s: %s", destination, getattr(error, "strerror", None) or error)


class LogWriter:
    """Writes the binary logs, dashboards, workbook, report and summary of one run.

    Args:
        elapsed_seconds: The run's duration before this resume.
        row_counts: On a resume, the rows to keep in each table.
    """

    def __init__(
        self,
        run_directory: Path,
        settings: dict[str, Any],
        wandb_project: str | None,
        elapsed_seconds: float,
        row_counts: dict[str, int] | None,
    ) -> None:
        self._directory, self._settings = run_directory, settings
        self._last_dashboard_seconds = self._last_workbook_seconds = elapsed_seconds
        try:
            self.row_writer = RowWriter(run_directory, row_counts)
            # These may contain rows that a resume has just truncated.
            for name in ("log.xlsx", "log-new.xlsx", "report.html"):
                with suppress(PermissionError):
                    (run_directory / name).unlink(missing_ok=True)
            self._tensorboard = TensorBoardDashboard(run_directory, elapsed_seconds)
            self._wandb = WandbDashboard(run_directory, wandb_project, settings) if wandb_project else None
        except OSError as error:
            raise UnigymError(
                f"Cannot write the logs in {run_directory}: {error.strerror}. Fix that, then continue with --resume."
            ) from None

    def update_outputs(self, elapsed_seconds: float) -> None:
        """Flush the rows, and update the dashboards and the workbook if they are due."""
        self.row_writer.flush()
        if elapsed_seconds - self._last_dashboard_seconds < _DASHBOARD_INTERVAL_SECONDS:
            return
        self._last_dashboard_seconds = elapsed_seconds
        self._update_dashboards()
        row_count = sum(LogReader(self._directory).row_counts.values())
        interval_seconds = _WORKBOOK_INTERVAL_SECONDS + row_count * _WORKBOOK_DELAY_SECONDS_PER_ROW
        if elapsed_seconds - self._last_workbook_seconds >= interval_seconds:
            self._last_workbook_seconds = elapsed_seconds
            self._write_workbook()

    def write_summary(self, summary: dict[str, Any]) -> None:
        path = self._directory / "summary.json"
        with warn_on_failure(path), open_atomic(path) as file:
            # Environment statistics may be NaN or infinite, which JSON cannot represent.
            sanitized = json.loads(json.dumps(summary, default=np.generic.item), parse_constant=lambda _: None)
            file.write(json.dumps(sanitized, indent=2).encode() + b"\n")

    def close(self, summary: dict[str, Any]) -> None:
        self.row_writer.flush()
        self._update_dashboards()
        with warn_on_failure(self._directory / "report.html"):
            from unigym.loggers.report import write_report

            write_report(self._directory, self._settings, summary)
        self._write_workbook()
        if self._wandb:
            with warn_on_failure("to Weights & Biases"):
                self._wandb.close(summary)

    def _update_dashboards(self) -> None:
        with warn_on_failure(self._directory / "tensorboard"):
            self._tensorboard.send_new_rows()
        if self._wandb:
            with warn_on_failure("to Weights & Biases"):
                self._wandb.send_new_rows()

    def _write_workbook(self) -> None:
        with warn_on_failure(self._directory / "log.xlsx"):
            from unigym.loggers.workbook import write_workbook  # keeps openpyxl out of start-up

            write_workbook(self._directory, self._settings)
