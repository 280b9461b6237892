"""Run directories: `<base>/<environment>/<algorithm>/<name>/<behavior>`."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, count
from pathlib import Path

from unigym.checkpoints.importers import mlagents_files
from unigym.checkpoints.run_info import sort_latest_first
from unigym.core.errors import UnigymError, UsageError, suggest_name
from unigym.core.files import open_atomic, retry_while_locked
from unigym.core.paths import CONFIG_FILE, sanitize_name

_MLAGENTS_BASE = Path("results")  # mlagents-learn's default --results-dir


def check_name_available(parent: Path, name: str) -> None:
    if sanitize_name(name) != name:
        raise UsageError(f"{name!r} cannot be a directory name. Try --name {sanitize_name(name)!r}.")
    if (parent / name).exists():
        raise _create_exists_error(parent / name)


def _create_exists_error(run: Path) -> UsageError:
    return UsageError(f"The run {run} exists. Continue it with --resume, or choose another --name.")


@contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnigymError(f"Cannot write to {path}: {error.strerror or error}.") from None


def write_config(run: Path, text: str) -> None:
    with explain_write_errors(run / CONFIG_FILE), open_atomic(run / CONFIG_FILE) as file:
        file.write(text.encode())


def create_run_directory(parent: Path, name: str | None, config: str) -> Path:
    """Create a new run's directory atomically, with its `config.yaml` in it."""
    timestamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    try:
        # Not `mkdtemp`, whose directory is private and on Windows does not inherit the parent's permissions.
        staging_directory = parent / f".new-{secrets.token_hex(8)}"
        staging_directory.mkdir(parents=True)
    except OSError as error:
        raise UsageError(f"Cannot write to {parent}: {error.strerror}. Choose another --base-dir.") from None
    try:
        write_config(staging_directory, config)
        candidates = [name] if name else chain([timestamp], (f"{timestamp}_{number}" for number in count(2)))
        for directory in (parent / candidate for candidate in candidates):
            try:
                retry_while_locked(partial(staging_directory.rename, directory))
                return directory
            except OSError:
                if not directory.exists():
                    raise
        raise _create_exists_error(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


@contextmanager
def lock_run(run: Path) -> Iterator[None]:
    """Hold an exclusive lock on `run`. The operating system releases it even if the process is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(run / ".lock")
    with explain_write_errors(run):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise UsageError(f"Another process is training {run}. Stop it first, or choose another --name.") from None
    try:
        yield
    finally:
        lock.release()


def copy_logs(source: Path, destination: Path) -> None:
    """Copy a backend's log files to `destination`. A file whose name exists there gets a numeric suffix."""
    for path in sorted(path for path in source.rglob("*") if path.is_file()):
        target = destination / path.relative_to(source)
        candidates = chain([target], (target.with_stem(f"{target.stem}.{number}") for number in count(2)))
        with explain_write_errors(destination):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, next(candidate for candidate in candidates if not candidate.exists()))


def has_name(path: Path, name: str | None) -> bool:
    """Return whether `name` is None or the name of `path`, ignoring case if the file system does."""
    if name is None or path.name == name:
        return True
    return path.name.casefold() == name.casefold() and (alias := path.with_name(name)).exists() and alias.samefile(path)


def list_runs(base: Path, environment: str | None = None, algorithm: str | None = None) -> list[Path]:
    runs = [config.parent for config in base.glob(f"*/*/*/{CONFIG_FILE}") if not config.parent.name.startswith(".")]
    return [run for run in runs if has_name(run.parent, algorithm) and has_name(run.parent.parent, environment)]


def find_run_by_name(base: Path, environment: str | None, algorithm: str | None, name: str) -> Path:
    """Return the run or checkpoint with the path or name `name`, preferring runs of `environment` and `algorithm`.

    If there is none, `name` may be the path or the id of an mlagents-learn run.
    """
    if (Path(name) / CONFIG_FILE).is_file() or Path(name).is_file():
        return Path(name)
    matching_runs = {run for run in list_runs(base) if has_name(run, name)}
    for directories in ((environment, algorithm), (environment, None), (None, algorithm), (None, None)):
        runs = sort_latest_first([run for run in list_runs(base, *directories) if run in matching_runs])
        if len(runs) > 1:
            raise UsageError(f"Several runs are named {name!r}: {', '.join(map(str, runs))}. Give the path of one.")
        if runs:
            return runs[0]
    if run := next(filter(mlagents_files.has_checkpoints, (Path(name), base / name, _MLAGENTS_BASE / name)), None):
        return run
    raise create_missing_run_error(base, environment, algorithm, name)


def create_missing_run_error(base: Path, environment: str | None, algorithm: str | None, name: str = "") -> UsageError:
    names = {run.name for run in list_runs(base, environment, algorithm)}
    hint = suggest_name(name, names) if name and names else "Train first, or give --base-dir."
    pattern = base / (environment or "*") / (algorithm or "*") / name
    return UsageError(f"There is no run, and so no checkpoint, in {pattern}. {hint}")
