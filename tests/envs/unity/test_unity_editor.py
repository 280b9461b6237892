"""The editor loop, and the live terminal around it."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import mock_unity
import pytest
from helpers import TESTS, list_runs, read_summary
from mock_unity.harness import find_free_port

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudoterminal")]


@pytest.fixture
def start_in_terminal():
    processes, (terminal, child_side) = [], os.openpty()

    def start_process(*arguments):
        command = [sys.executable, str(TESTS.parent / "run.py"), *map(str, arguments)]
        env = os.environ | {"PYTHONPATH": str(TESTS), "TERM": "xterm", "COLUMNS": "200"}
        processes.append(subprocess.Popen(command, stdin=child_side, stdout=child_side, stderr=child_side, env=env))
        os.close(child_side)
        return processes[-1], terminal

    yield start_process
    for process in processes:
        process.kill()
    os.close(terminal)


def read_until(terminal, expected):
    output = ""
    with suppress(OSError):  # the process has exited
        while expected not in output:
            output += os.read(terminal, 1).decode(errors="replace")
    assert expected in output, output
    return output


def test_training_continues_across_plays_and_scene_edits(start_in_terminal):
    port = find_free_port()
    trainer, terminal = start_in_terminal(
        "-u",
        "-p",
        port,
        "-n",
        "scene",
        "--set",
        "rollout=64",
        "--set",
        "batch_size=64",
        "--set",
        "parameters.gravity=3",
    )
    outputs = []
    for size in (3, 3, 4):
        outputs.append(read_until(terminal, "Press Play in the Unity editor"))
        options = {"shapes": [[size]], "continuous": 1, "fault": "exit", "after": 60, "report": "plays.jsonl"}
        subprocess.run(mock_unity.build_editor_command("shaped", port, **options), timeout=120)
    outputs.append(read_until(terminal, "Press Play in the Unity editor"))
    trainer.send_signal(signal.SIGINT)
    assert trainer.wait(60) == 130
    first, edited = list_runs()
    assert (first.name, edited.name) == ("scene", "scene-edit1")
    assert read_summary(first)["steps"] >= 2 * read_summary(edited)["steps"] > 400
    assert "Resuming at step" in outputs[2] and f"checkpoint-{read_summary(first)['steps']}.pt" in outputs[3]
    assert (edited / "Shaped" / "policy.onnx").exists()
    loads = [event for event in mock_unity.read_report("plays.jsonl") if event["event"] == "received"]
    assert len({event["pid"] for event in loads}) == 3 and all(event["parameters"] == {"gravity": 3} for event in loads)
    socket.create_server(("127.0.0.1", port)).close()


def test_a_breakpoint_takes_the_terminal_from_the_live_display(start_in_terminal, tmp_path):
    (tmp_path / "debugged.py").write_text(
        "import os, probes\n"
        "class Env(probes.Probe):\n"
        "    def compute_reward(self, action):\n"
        "        if os.path.exists('break'):\n"
        "            breakpoint()\n"
        "        return 0\n"
    )
    _, terminal = start_in_terminal("-g", "debugged:Env")
    read_until(terminal, "steps/s")
    (tmp_path / "break").touch()
    assert "\x1b[?25h" in read_until(terminal, "(Pdb) ")  # the cursor is visible again
    os.write(terminal, b"p 6 * 7\n")
    assert "steps/s" not in read_until(terminal, "42")
