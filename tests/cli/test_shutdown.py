"""Stopping a trainer from outside, and files that another process holds open."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import probes
import psutil
import pytest
from helpers import TESTS, list_runs, read_latest_checkpoint, read_summary, run_cli, wait_for_exit
from mock_unity.harness import wait_until

from unigym.core import files, interrupts
from unigym.parallel.rpc_client import RpcClient, WorkerDiedError

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="tests Windows behavior")
SPY = ("-g", "probes:Spy", "--gym-agents", "1", "--set", "evaluation.episodes=0", "--seed", "1")
WM_ENDSESSION = 0x16

# Calls the console handlers on a new thread and then exits, as Windows does for the event in sys.argv[1].
TRAINER_WITH_CONSOLE_EVENT = """
import ctypes, sys, threading, time, probes
from unigym import run
def send_event(event):
    while len(probes.read_events("action")) < 20:
        time.sleep(0.05)
    ctypes.windll.kernelbase.CtrlRoutine(event)
threading.Thread(target=send_event, args=(int(sys.argv.pop(1)),), daemon=True).start()
run.main()
"""


@contextmanager
def start_trainer(*arguments):
    command = [sys.executable, *arguments, *SPY, "--set", "gym.processes=1", "--set", "gym.kwargs.delay=0.01"]
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as trainer:
        try:
            yield trainer
        finally:
            trainer.kill()


def assert_saved_and_closed():
    (run_directory,) = list_runs()
    assert read_summary(run_directory)["stopped_by"] == "interrupt"
    assert read_latest_checkpoint(run_directory)["steps"] >= 20
    assert len(probes.read_events("close")) == len(probes.read_events("open")) == 1


@windows_only
@pytest.mark.parametrize("event", [1, 2], ids=["ctrl_break", "console_close"])
def test_console_event_saves_the_run(event):
    with start_trainer("-c", TRAINER_WITH_CONSOLE_EVENT, str(event)) as trainer:
        wait_for_exit(trainer)
    assert_saved_and_closed()


@windows_only
def test_log_off_waits_until_the_run_is_saved():
    from unigym.core.windows_shutdown import WINDOW_TITLE

    user32 = ctypes.WinDLL("user32")
    with start_trainer(str(TESTS.parent / "run.py")) as trainer:
        wait_until(lambda: len(probes.read_events("action")) >= 20, timeout_seconds=120)
        window, process_id = None, ctypes.c_ulong()
        while process_id.value not in list_process_tree(trainer.pid):
            window = user32.FindWindowExW(None, window, None, WINDOW_TITLE)
            assert window
            user32.GetWindowThreadProcessId(window, ctypes.byref(process_id))
        user32.SendMessageW(window, WM_ENDSESSION, ctypes.c_size_t(1), None)
        assert_saved_and_closed()


def list_process_tree(pid):
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


def test_second_ctrl_c_interrupts_a_worker_read():
    def press_ctrl_c_twice():
        for _ in range(2):
            time.sleep(0.3)
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with closing(RpcClient(lambda: time)) as worker:
        worker.call_async("sleep", 60)
        start_time = time.monotonic()
        with interrupts.defer_signals(), pytest.raises(interrupts.Interrupted):
            threading.Thread(target=press_ctrl_c_twice).start()
            worker.get_result()
        worker.call_async("time")  # as the final save does
        with pytest.raises(WorkerDiedError):
            worker.get_result()
        assert time.monotonic() - start_time < 30
        worker.process.kill()


def test_worker_stderr_reaches_the_trainer(capfd):
    with closing(RpcClient(lambda: sys.modules["sys"].stderr)) as worker:
        worker.call_async("write", "from the worker\n")
        worker.get_result()
        wait_until(lambda: "from the worker" in capfd.readouterr().err)


@pytest.mark.parametrize(("winerror", "expected_content"), [(5, b"new"), (32, b"new"), (None, b"old")])
def test_replacing_retries_only_windows_lock_errors(monkeypatch, winerror, expected_content):
    path, error = Path("best.pt"), PermissionError()
    path.write_bytes(b"old")
    error.winerror = winerror
    errors, replace = [error] * 3, Path.replace

    def replace_unless_locked(source, target):
        if errors:
            raise errors.pop()
        replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    with suppress(PermissionError), files.open_atomic(path) as file:
        file.write(b"new")
    assert path.read_bytes() == expected_content
    assert os.listdir() == ["best.pt"]


@windows_only
def test_replacing_waits_for_a_reader_until_the_timeout(monkeypatch):
    path = Path("index.json")
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        monkeypatch.setattr(files, "LOCK_TIMEOUT_SECONDS", 0.1)
        with pytest.raises(PermissionError), files.open_atomic(path) as file:
            file.write(b"lost")
        assert os.listdir() == ["index.json"]
        monkeypatch.setattr(files, "LOCK_TIMEOUT_SECONDS", 30)
        threading.Timer(0.3, reader.close).start()
        with files.open_atomic(path) as file:
            file.write(b"new")
    assert path.read_bytes() == b"new"


@windows_only
@pytest.mark.parametrize(
    "name", ["agent/best.pt", "agent/checkpoint-300.pt", "agent/policy.onnx", "logs/index.json", "config.yaml"]
)
def test_file_held_open_does_not_lose_the_resume_checkpoint(monkeypatch, capsys, name):
    monkeypatch.setattr(files, "LOCK_TIMEOUT_SECONDS", 0.05)
    settings = ("--set", "evaluation.interval=100", "--set", "evaluation.episodes=2", "--set", "rollout=400")
    assert run_cli("-g", "probes:Probe", "--gym-agents", 1, "--seed", 1, "--total-steps", 300, *settings) == 0
    assert run_cli("--export") == 0
    (run_directory,) = list_runs()
    with (run_directory / name).open("rb"):
        run_cli("--resume", "--total-steps", 2000)
    assert "Traceback" not in capsys.readouterr().err
    # A resume stores its settings first, and stops with an error if it cannot.
    assert read_latest_checkpoint(run_directory)["steps"] == (300 if name == "config.yaml" else 2000)
