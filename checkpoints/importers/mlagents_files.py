"""Finds the checkpoints of mlagents-learn: `<run>/<behavior>/checkpoint.pt` and `<behavior>-<steps>.pt`."""

import re
from pathlib import Path

_LATEST_FILE = "checkpoint.pt"


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoints in one behavior's directory, newest first."""
    pattern = re.compile(rf"{re.escape(directory.name)}-(\d+)\.pt")
    steps = {path: int(match[1]) for path in directory.glob("*.pt") if (match := pattern.fullmatch(path.name))}
    return [*directory.glob(_LATEST_FILE), *sorted(steps, key=steps.__getitem__, reverse=True)]


def has_checkpoints(path: Path) -> bool:
    """Return whether `path` is the directory of an mlagents-learn run, or of one of its behaviors."""
    return path.is_dir() and any(map(list_checkpoints, [path, *filter(Path.is_dir, path.iterdir())]))
