"""`run.json`: a run's metadata, which unlike file timestamps is preserved when its directory is copied."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from unigym.core.files import open_atomic
from unigym.core.paths import RUN_INFO_FILE


class RunInfo(BaseModel):
    start_time: float  # Unix time of the latest start or resume
    name: str  # the directory's name at `start_time`, which distinguishes a run from its copies
    environment_file: str | None = None  # the build or module, relative to the run directory where possible
    environment_fingerprint: str | None = None  # of a script's factory or instance
    saved_behaviors: list[str] = Field(default_factory=list)  # behaviors that have had a complete checkpoint

    @classmethod
    def create(cls, run: Path, environment_file: Path | None, saved_behaviors: list[str]) -> Self:
        info = cls(start_time=time.time(), name=run.resolve().name, saved_behaviors=saved_behaviors)
        if environment_file:
            info.environment_file = str(environment_file.resolve())
            with suppress(ValueError):  # on another Windows drive
                info.environment_file = Path(os.path.relpath(info.environment_file, run.resolve())).as_posix()
        return info

    @classmethod
    def read(cls, run: Path) -> Self:
        """Read `run.json`. For a format 1 run, infer it from the TensorBoard file name and `summary.json`."""
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((run / RUN_INFO_FILE).read_bytes())
        info = cls(start_time=run.stat().st_mtime, name=run.name)
        for path in run.glob("tensorboard/events.out.tfevents.*.unigym"):
            with suppress(ValueError):
                info.start_time = float(path.stem.removeprefix("events.out.tfevents."))
        with suppress(OSError, ValueError, LookupError, TypeError):
            info.saved_behaviors = list(json.loads((run / "summary.json").read_bytes())["behaviors"])
        return info

    def write(self, run: Path) -> None:
        with open_atomic(run / RUN_INFO_FILE) as file:
            file.write(self.model_dump_json(indent=2).encode())


def sort_latest_first(runs: list[Path]) -> list[Path]:
    """Sort by recorded start time. A run precedes its copies."""

    def get_sort_key(run: Path) -> tuple[float, bool, int]:
        info = RunInfo.read(run)
        return -info.start_time, info.name != run.name, run.stat().st_mtime_ns

    return sorted(runs, key=get_sort_key)
