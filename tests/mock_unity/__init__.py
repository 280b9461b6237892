"""A mock Unity player: a separate program that implements the protocol of the ML-Agents package.

    python tests/mock_unity build DIRECTORY ball agents=512 report=ball.jsonl
    python tests/mock_unity editor swarm --mlagents-port 5004

Options are the fields of `player.Options`, and the arguments of the scene's function in `scenes`.
"""

import json
import shlex
import sys
from pathlib import Path


def create_build(directory, scene, **options):
    """Write a launcher for the mock player to `directory`, and return its path."""
    directory = Path(directory).resolve()
    data_directory = directory / "Env_Data"
    data_directory.mkdir(parents=True, exist_ok=True)
    for marker in data_directory.glob("launch-*"):
        marker.unlink()
    if options.get("report"):
        options["report"] = Path(options["report"]).resolve()
    (data_directory / "options.json").write_text(json.dumps({"scene": scene, **options}, default=str), encoding="utf-8")

    command = [sys.executable, str(Path(__file__).parent), "play"]
    if sys.platform == "win32":
        arguments = " ".join(f'"{argument}"' for argument in [*command, data_directory])
        executable, script = directory / "Env.cmd", f"@{arguments} %*\n"
    else:  # like a real build, a copy reads the data beside it
        executable = directory / "Env.x86_64"
        script = f'#!/bin/sh\nexec {shlex.join(command)} "${{0%/*}}/Env_Data" "$@"\n'
    executable.write_text(script, encoding="utf-8")
    executable.chmod(0o755)
    return executable


def build_editor_command(scene, port=5004, **options):
    """Return the command that simulates pressing Play in the editor."""
    assignments = [f"{key}={json.dumps(value, default=str)}" for key, value in options.items()]
    return [sys.executable, str(Path(__file__).parent), "editor", scene, *assignments, "--mlagents-port", str(port)]


def read_report(path, event=None):
    """Return a report's entries, optionally of one event: start, connected, received, reset, episodes, quit."""
    lines = Path(path).read_text(encoding="utf-8").split("\n")[:-1] if Path(path).exists() else []
    return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]
