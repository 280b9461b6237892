"""Finding the modules that a run imports from outside the installed packages, without importing any of them.

The standard library's `modulefinder` fails on namespace packages, and knows nothing of `module:Name` references.
"""

import ast
import dis
import io
import re
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

_REFERENCE_PATTERN = re.compile(r"([^\W\d][\w.-]*):[\w./-]+")
_EXCLUDED_MODULES = ("", "__main__", "unigym")  # cloudpickle serializes `__main__` by value


def list_referenced_modules(value: Any) -> set[str]:
    """Return the modules that a worker needs for `value`: those of its definitions, imports and references."""
    names: set[str] = set()

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, item: Any) -> None:
            if isinstance(item, str):
                names.update(_parse_reference(item))
            elif isinstance(item, ModuleType):
                names.add(item.__name__)
            elif isinstance(item, type | FunctionType):
                names.add(str(item.__module__))
            elif isinstance(item, CodeType):
                names.update(_iterate_bytecode_imports(item))

    Pickler(io.BytesIO()).dump(value)
    return names


class LocalModules:
    """The transitive closure of imports, up to the installed packages.

    Attributes:
        paths: Each module's file, or for one in a package, the package's directory, which may hold data files.
        source_files: The files of the modules that are imported.
        import_directories: The directories from which `paths` are imported.
    """

    def __init__(self) -> None:
        self.paths: set[Path] = set()
        self.source_files: set[Path] = set()
        self.import_directories: set[Path] = set()
        self._visited_names: set[str] = set()

    def add_modules(self, names: Iterable[str]) -> None:
        pending_names = list(names)
        while pending_names:
            if (name := pending_names.pop()) in self._visited_names:
                continue
            self._visited_names.add(name)
            for index, (module, file) in enumerate(_locate_module(name)):
                is_package = file.stem == "__init__"
                if not index:
                    self.paths.add(path := file.parent if is_package else file)
                    self.import_directories.add(path.parents[module.count(".")])
                if file not in self.source_files:
                    self.source_files.add(file)
                    pending_names += _iterate_source_imports(file, module if is_package else module.rpartition(".")[0])

    def add_script(self, file: Path) -> None:
        """Add what a file imports that is run by its path."""
        self.add_modules(_iterate_source_imports(file, ""))


def _locate_module(name: str) -> Iterator[tuple[str, Path]]:
    """Yield the name and file of each module that importing `name` executes, outermost first, if not installed."""
    parts = name.split(".")
    spec: ModuleSpec | None = None
    if parts[0] not in _EXCLUDED_MODULES:
        with suppress(ValueError):  # a module that was created without a spec
            spec = find_spec(parts[0])
    for depth in range(1, len(parts) + 1):
        if not spec:
            return
        if spec.has_location and spec.origin:  # which a namespace package does not have
            if _is_installed(file := Path(spec.origin).absolute()) or not file.is_file():
                return
            yield ".".join(parts[:depth]), file
        locations = list(spec.submodule_search_locations or ())
        spec = PathFinder.find_spec(parts[depth], locations) if depth < len(parts) else None


def _is_installed(file: Path) -> bool:
    is_standard = any(file.is_relative_to(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _parse_reference(text: str) -> list[str]:
    return [match[1]] if (match := _REFERENCE_PATTERN.fullmatch(text)) else []


def _iterate_source_imports(file: Path, package: str) -> Iterator[str]:
    """A name that follows `from ... import` is yielded as a submodule, which it may be."""
    try:
        tree = ast.parse(file.read_bytes() if file.suffix == ".py" else b"")
    except (OSError, SyntaxError, ValueError):  # the worker reports it, if it imports the file
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from _parse_reference(node.value)


def _iterate_bytecode_imports(code: CodeType) -> Iterator[str]:
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"
