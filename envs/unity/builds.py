"""Resolves `unity.build` to the executable of a Unity build."""

import os
import shlex
import sys
from pathlib import Path

from unigym.core.errors import UsageError

_SUFFIXES = (".x86_64", ".x86", ".app", ".exe")
_MAGIC_NUMBERS = {"Linux": (b"\x7fELF",), "macOS": (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"), "Windows": (b"MZ",)}


def find_build(build_path: str) -> Path:
    """Return the executable of a build for this platform.

    Args:
        build_path: The executable (with any platform's suffix, or none), an `.app` bundle, or the build's directory.

    Raises:
        UsageError: There is not exactly one such build, or it is not executable.
    """
    path = Path(os.path.abspath(os.path.expanduser(build_path)))
    platform = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, "Linux")
    builds = _find_by_stem(path) or _find_in_directory(path)
    if not builds:
        if (path / "ProjectSettings").is_dir():
            raise UsageError(f"{path} is a Unity project. Build it, or use -u and press Play in the editor.")
        suggestion = "".join(f" Did you mean {build}?" for build in _find_in_directory(path.parent)[:1])
        raise UsageError(f"No Unity build at {path}. Specify the build's executable or directory.{suggestion}")

    native_builds = [build for build in builds if _detect_platform(build) in (platform, None)]
    if not native_builds:
        raise UsageError(
            f"{builds[0]} is a build for another platform, {_detect_platform(builds[0])}."
            f" Build the scene for {platform} in Unity."
        )
    if len({build.stem for build in native_builds}) > 1 and native_builds[0].parent == path:
        names = ", ".join(build.name for build in native_builds)
        raise UsageError(f"{path} contains several builds: {names}. Specify one.")

    executable = _find_bundle_executable(native_builds[0]) if native_builds[0].is_dir() else native_builds[0]
    if not os.access(executable, os.X_OK):
        raise UsageError(f"{executable} is not marked as executable. Run: chmod +x {shlex.quote(str(executable))}")
    return executable


def _is_file_or_bundle(path: Path) -> bool:
    return path.is_file() or (path.suffix == ".app" and path.is_dir())


def _find_by_stem(path: Path) -> list[Path]:
    stem = str(path.with_suffix("") if path.suffix in _SUFFIXES else path)
    return list(filter(_is_file_or_bundle, [path, *(Path(stem + suffix) for suffix in [*_SUFFIXES, ""])]))


def _find_in_directory(directory: Path) -> list[Path]:
    entries = sorted(directory.iterdir()) if directory.is_dir() and os.access(directory, os.R_OK) else []
    return [
        entry
        for entry in filter(_is_file_or_bundle, entries)
        # A Linux build without a suffix is identified by its data directory.
        if (entry.suffix in _SUFFIXES or Path(f"{entry}_Data").is_dir())
        and not entry.name.startswith("UnityCrashHandler")
    ]


def _detect_platform(build: Path) -> str | None:
    """Return None for a wrapper script, which has no magic number."""
    if build.is_dir():
        return "macOS"
    try:
        with build.open("rb") as file:
            header = file.read(4)
    except OSError as error:
        raise UsageError(f"Cannot read {build}: {error.strerror}. Check its permissions.") from None
    return next((name for name, magic in _MAGIC_NUMBERS.items() if header.startswith(magic)), None)


def _find_bundle_executable(bundle: Path) -> Path:
    executables = sorted((bundle / "Contents" / "MacOS").glob("[!.]*"), key=lambda file: file.name != bundle.stem)
    if not executables:
        raise UsageError(f"{bundle} has no executable in Contents/MacOS. Rebuild it in Unity.")
    return executables[0]
