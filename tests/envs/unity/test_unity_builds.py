"""Resolving `unity.build` to an executable."""

import sys

import pytest

from unigym.core.errors import UsageError
from unigym.envs.unity.builds import find_build

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs the execute permission")
LINUX_MAGIC, WINDOWS_MAGIC, MACOS_MAGIC = b"\x7fELF", b"MZ\x90\x00", b"\xcf\xfa\xed\xfe"


@pytest.fixture
def build_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    return tmp_path / "My Builds.exe" / "v1.2 [test]"


def write_file(path, content, mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)
    return path


@pytest.mark.parametrize("relative_path", ["Env.v2.x86_64", "Env.v2", "Env.v2.exe", "Env.v2.app", ""])
def test_each_path_form_resolves_to_the_native_build(build_directory, relative_path):
    write_file(build_directory / "Env.v2.exe", WINDOWS_MAGIC)
    write_file(build_directory / "UnityPlayer.so", LINUX_MAGIC)
    expected = write_file(build_directory / "Env.v2.x86_64", LINUX_MAGIC)
    assert find_build(str(build_directory / relative_path)) == expected


def test_build_without_suffix_is_identified_by_its_data_directory(build_directory):
    expected = write_file(build_directory / "Env", LINUX_MAGIC)
    write_file(build_directory / "Env_Data" / "level0", b"")
    write_file(build_directory / "LICENSE", b"")
    assert find_build(str(build_directory)) == find_build(str(build_directory / "Env.exe")) == expected


@pytest.mark.parametrize("relative_path", ["Env.app", "Env", ""])
def test_macos_bundle_resolves_to_its_executable(build_directory, monkeypatch, relative_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    expected = write_file(build_directory / "Env.app" / "Contents" / "MacOS" / "Product Name", MACOS_MAGIC)
    assert find_build(str(build_directory / relative_path)) == expected


def test_windows_crash_handler_is_ignored(build_directory, monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    write_file(build_directory / "UnityCrashHandler64.exe", WINDOWS_MAGIC)
    expected = write_file(build_directory / "Zoo.exe", WINDOWS_MAGIC)
    assert find_build(str(build_directory)) == expected


@pytest.mark.parametrize(
    ("files", "relative_path", "message"),
    [
        ({"Env.exe": (WINDOWS_MAGIC,)}, "Env.exe", "another platform, Windows"),
        ({"Env.app/Contents/MacOS/Env": (MACOS_MAGIC,)}, "", "another platform, macOS"),
        pytest.param({"Env.x86_64": (LINUX_MAGIC, 0o644)}, "Env", r"chmod \+x '.*Env.x86_64'", marks=posix_only),
        ({"A.x86_64": (LINUX_MAGIC,), "B.x86_64": (LINUX_MAGIC,)}, "", "several builds: A.x86_64, B.x86_64"),
        ({"Env.x86_64": (LINUX_MAGIC,)}, "Evn", "Did you mean .*Env.x86_64"),
        ({"ProjectSettings/ProjectVersion.txt": (b"",)}, "", "Unity project"),
        ({}, "Env", "No Unity build at"),
    ],
)
def test_invalid_build_path_is_rejected(build_directory, files, relative_path, message):
    for name, arguments in files.items():
        write_file(build_directory / name, *arguments)
    with pytest.raises(UsageError, match=message):
        find_build(str(build_directory / relative_path))
