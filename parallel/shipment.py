"""Copying the driver's files to Ray nodes that do not have them.

The copy has the layout of the driver's file system below one root, with the working directory in it. So relative paths
need no translation, and an absolute path needs only the root as a prefix.
"""

import io
import logging
import os
import pickle
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cloudpickle

from unigym.core.errors import UnigymError, UsageError
from unigym.core.paths import sanitize_name
from unigym.core.plugins import ImportContext
from unigym.parallel.ray_cluster import upload_archive

log = logging.getLogger("unigym")

MAX_SHIPMENT_BYTES = 500 * 2**20  # Ray's limit for one archive is 512 MiB
_BYTES_PER_ENTRY = 4096  # added to each size, which also limits the number of files
_ROOT_PACKAGE = "_unigym_shipment"  # the archive's only top-level directory, which Ray makes importable

_node_root: Path | None = None  # set in a worker that uses the copy


@dataclass
class Shipment:
    """What the workers of a pool read from the driver's disk. All paths are absolute.

    Attributes:
        base_directory: The root of all runs. It is skipped within a directory in `paths`.
        has_outputs: Whether workers write to `base_directory`.
        paths: Files and directories.
        aliases: Other paths by which the workers' arguments refer to those, such as a build's without its suffix.
        import_directories: The entries of `sys.path` in which modules among `paths` are found.
    """

    base_directory: Path
    has_outputs: bool = False
    paths: set[Path] = field(default_factory=set)
    aliases: set[Path] = field(default_factory=set)
    import_directories: set[Path] = field(default_factory=set)


@dataclass
class Manifest:
    """An uploaded shipment, as its workers see it.

    Attributes:
        uri: Of the archive, for `py_modules` in a runtime environment.
        stamps: The size and modification time of each file in the archive.
        oversized_paths: Those of the shipment that are not in the archive.
    """

    shipment: Shipment
    uri: str
    stamps: dict[str, tuple[int, int]]
    oversized_paths: list[Path]

    def localize_context(self, context: ImportContext) -> ImportContext:
        """In a worker, return `context` for the copy, or unchanged if the node has the driver's own files."""
        global _node_root
        for path in self.oversized_paths:
            if not path.exists():
                raise UnigymError(f"A Ray node does not have {path}. {_explain_size_limit()}")
        has_originals = all(_read_stamp(path) == stamp for path, stamp in self.stamps.items())
        if has_originals and os.path.isdir(context.working_directory):
            return context
        spec: Any = find_spec(_ROOT_PACKAGE)
        _node_root = Path(next(iter(spec.submodule_search_locations)))
        for path in self.oversized_paths:
            (link := Path(_to_node_path(path))).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(path)
        # In the driver's order, since two directories may have modules of the same name.
        directories = [entry for entry in context.sys_path if Path(entry) in self.shipment.import_directories]
        directories += [*map(str, self.shipment.import_directories), context.working_directory]
        return context._replace(
            working_directory=_to_node_path(context.working_directory),
            sys_path=[*map(_to_node_path, dict.fromkeys(directories)), *context.sys_path],
        )

    def is_shipped(self, text: str) -> bool:
        """Return whether `text` is the absolute path of something in the shipment."""
        if not os.path.isabs(text):
            return False
        path, shipment = Path(os.path.normpath(text)), self.shipment
        is_alias = path in shipment.aliases or (shipment.has_outputs and path == shipment.base_directory)
        return is_alias or not shipment.paths.isdisjoint([path, *path.parents])


def is_using_copy() -> bool:
    """Return whether this process is a worker on a node that does not have the driver's files."""
    return _node_root is not None


def restore_driver_paths(text: str) -> str:
    """Replace the paths of the copy in `text` with the driver's."""
    return text.replace(str(_node_root), "") if _node_root else text


class UntranslatedString(str):
    """Reaches a worker as an equal `str`, even if it is the path of something shipped."""

    def __reduce__(self) -> tuple[Any, ...]:
        return os.fsdecode, (os.fsencode(self),)


def pickle_for_worker(value: Any, manifest: Manifest | None) -> bytes:
    """Pickle `value`, and mark each string in it that is the absolute path of something shipped."""

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> str | None:
            return item if manifest and type(item) is str and manifest.is_shipped(item) else None

        def reducer_override(self, item: Any) -> Any:
            if manifest and isinstance(item, Path) and manifest.is_shipped(str(item)):
                return Path, (str(item),)  # a joined path would be pickled as its segments
            return super().reducer_override(item)

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def unpickle_in_worker(data: bytes) -> Any:
    """Load a result of `pickle_for_worker`, with the marked paths valid on this node."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, path: str) -> str:
            return _to_node_path(path)

    return Unpickler(io.BytesIO(data)).load()


@contextmanager
def upload_shipment(shipment: Shipment) -> Iterator[Manifest]:
    """Keep `shipment` available to the nodes of the connected cluster for the duration of the context."""
    with ExitStack() as stack:
        with tempfile.TemporaryDirectory() as directory:
            archive = Path(directory, "shipment.zip")
            try:
                files = [_create_marker(shipment.base_directory, stack)] if shipment.has_outputs else []
                selected_files, oversized_paths = _select_files(shipment)
                stamps = _write_archive(archive, [*files, *selected_files])
            except OSError as error:
                raise UsageError(f"Cannot ship {error.filename or archive} to Ray: {error.strerror}.") from None
            uri = stack.enter_context(upload_archive(archive))
        for path in oversized_paths:
            log.warning("%s is not shipped to Ray. %s", path, _explain_size_limit())
        if selected_files:
            size = sum(size for size, _ in stamps.values()) / 2**20
            log.info("Shipping %d files (%.1f MiB) to the Ray nodes that lack them.", len(selected_files), size)
        yield Manifest(shipment, uri, stamps, oversized_paths)


def _explain_size_limit() -> str:
    return f"At most {MAX_SHIPMENT_BYTES // 2**20} MiB are shipped in all, so copy it to the same path on every node."


def _create_marker(directory: Path, stack: ExitStack) -> Path:
    """Only a node that shares `directory` has this file. Its random name also gives the pool a copy of its own."""
    directory.mkdir(parents=True, exist_ok=True)
    # With `delete_on_close`, Windows would not let the archive open the file.
    return Path(
        stack.enter_context(tempfile.NamedTemporaryFile(dir=directory, prefix=".ray-", delete_on_close=False)).name
    )


def _select_files(shipment: Shipment) -> tuple[list[Path], list[Path]]:
    """Return the files to archive, and the largest paths of `shipment`, as far as they exceed the size limit."""
    for path in shipment.paths:
        if Path.home().resolve().is_relative_to(path.resolve()):
            raise UsageError(f"{path} includes the home directory, so it is not shipped to Ray. Name parts of it.")
    listings = {path: _measure_files(path, shipment.base_directory) for path in sorted(shipment.paths)}
    sizes: dict[Path, int] = {}
    oversized_paths, total_size = [], 0
    for path in sorted(listings, key=lambda path: sum(listings[path].values())):
        new_size = sum(size for file, size in listings[path].items() if file not in sizes)
        if max(total_size + new_size, sum(listings[path].values())) > MAX_SHIPMENT_BYTES:
            oversized_paths.append(path)
        else:
            sizes |= listings[path]
            total_size += new_size
    # A node links to its own oversized directories, so nothing is copied into them.
    return sorted(file for file in sizes if set(file.parents).isdisjoint(oversized_paths)), oversized_paths


def _measure_files(path: Path, excluded_directory: Path) -> dict[Path, int]:
    """Return the size of each file in `path`. Stop early once they exceed the size limit."""
    sizes, total_size = {}, 0
    for file in _iterate_files(path, excluded_directory, set()):
        sizes[file] = file.stat().st_size + _BYTES_PER_ENTRY
        if (total_size := total_size + sizes[file]) > MAX_SHIPMENT_BYTES:
            break
    return sizes


def _iterate_files(path: Path, excluded_directory: Path, ancestors: set[Path]) -> Iterator[Path]:
    """Follow links, except in a cycle. Skip hidden entries, bytecode and virtual environments within `path`."""
    if path.is_file():
        yield path
    elif path.is_dir() and (target := path.resolve()) not in ancestors:
        for entry in path.iterdir():
            is_generated = entry.name == "__pycache__" or entry == excluded_directory or (entry / "pyvenv.cfg").exists()
            if not (entry.name.startswith(".") or is_generated):
                yield from _iterate_files(entry, excluded_directory, ancestors | {target})


def _write_archive(archive_path: Path, files: list[Path]) -> dict[str, tuple[int, int]]:
    """Return the files' stamps. A ZIP entry keeps its file's permissions, and Ray restores them."""
    stamps = {str(file): _read_stamp(file) for file in files}
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        archive.mkdir(Path(_ROOT_PACKAGE, _to_relative_path(Path.cwd())).as_posix())
        for file in files:
            archive.write(file, Path(_ROOT_PACKAGE, _to_relative_path(file)))
    return stamps


def _read_stamp(path: str | Path) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns


def _to_relative_path(path: Path) -> Path:
    return Path(path.drive and sanitize_name(path.drive), *path.parts[1:])


def _to_node_path(path: str | Path) -> str:
    return str(_node_root / _to_relative_path(Path(os.path.normpath(path))) if _node_root else path)
