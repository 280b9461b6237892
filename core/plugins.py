"""Importing `--plugin` files, in this process and in its workers."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from unigym.core.errors import UsageError
from unigym.core.registry import import_object

_plugin_modules: list[str] = []


def import_plugin(path: Path) -> None:
    if not path.is_file():
        raise UsageError(f"--plugin: there is no file {path}.")
    sys.path.insert(0, str(path.resolve().parent))
    import_object(path.stem)
    _plugin_modules.append(path.stem)


class ImportContext(NamedTuple):
    """The state that a worker process needs to resolve the same relative paths and imports."""

    working_directory: str
    sys_path: list[str]
    plugin_modules: list[str]

    @classmethod
    def capture(cls) -> "ImportContext":
        return cls(os.getcwd(), [os.path.abspath(entry) for entry in sys.path], list(_plugin_modules))

    def apply(self) -> None:
        with suppress(OSError):  # the directory may not exist on another node
            os.chdir(self.working_directory)
        sys.path[:0] = [entry for entry in self.sys_path if entry not in sys.path]
        for module in self.plugin_modules:
            import_object(module)
        _plugin_modules[:] = self.plugin_modules
