"""The player lifecycle: ports, startup failures, restarts, the editor, and process cleanup."""

import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from itertools import islice

import mock_unity
import psutil
import pytest
from mock_unity.harness import MockBuild, find_free_port, is_alive, iterate_steps, wait_until

from unigym.core import interrupts
from unigym.core.environment import EnvironmentClosedError
from unigym.core.errors import UnigymError, UsageError
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity.environment import UnityEnv

IS_WINE = sys.platform == "win32" and "WINEPREFIX" in os.environ


@pytest.fixture(autouse=True)
def assert_no_leaked_processes_or_threads():
    initial_children = set(psutil.Process().children())
    yield
    assert set(psutil.Process().children()) <= initial_children
    wait_until(lambda: all(thread.name != "unity-server" for thread in threading.enumerate()))


@contextmanager
def start_process(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def open_editor_env(log_directory, port, **settings):
    return closing(
        UnityEnv(UnitySettings(port=port, **settings), seed=0, is_training=True, log_directory=log_directory)
    )


@pytest.mark.slow
def test_consecutive_runs_reuse_one_port(tmp_path):
    build, port = MockBuild(tmp_path / "My Builds" / "v1.2 [test]", "clock"), find_free_port()
    for _ in range(5):
        with build.open_env(port=port) as env:
            assert env.reset()
    assert len(build.read_events("quit")) == 5  # each quit on the shutdown message and was not killed


def test_concurrent_runs_listen_on_loopback_only(tmp_path):
    build = MockBuild(tmp_path, "clock")
    with build.open_env() as first_env, build.open_env() as second_env:
        assert first_env.reset() and second_env.reset()
        ports = {int(start["argv"][-1]) for start in build.read_events("start")}
        assert len(ports) == 2
        for port in ports:
            socket.create_connection(("127.0.0.1", port)).close()
        connections = psutil.Process().net_connections()
    if not IS_WINE:  # Wine does not report a socket's process
        listening = [connection.laddr for connection in connections if connection.status == psutil.CONN_LISTEN]
        addresses = [address.ip.removeprefix("::ffff:") for address in listening if address.port in ports]
        assert addresses == ["127.0.0.1"] * 2


def test_port_in_use_is_reported(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(UsageError, match=f"Port ({port}|{port - 1}) is in use"):
            MockBuild(tmp_path, "clock").open_env(port=port - 1, players=2)  # the first player is launched by then
    with open_editor_env(tmp_path, port), pytest.raises(UsageError, match=f"Port {port} is in use"):
        open_editor_env(tmp_path, port)


@pytest.mark.parametrize(
    ("options", "timeout", "message"),
    [
        ({"fault": "no_start"}, 1000, r"(?s)exited with code 3 during startup.*DllNotFoundException"),
        ({"fault": "exit"}, 1000, "exited with code 0 during startup"),
        ({"fault": "no_connect"}, 0.3, "did not connect within 0.3 s"),
        ({"fault": "truncate", "after": 3}, 1000, "Cannot parse a message"),
        ({"branches": [3, 0]}, 1000, "has a discrete branch of size 0"),
        ({"continuous": 0}, 1000, "has no actions"),
        ({"protocol": "2.0.0"}, 1000, "uses protocol 2.0.0"),
    ],
)
def test_unusable_player_is_reported(tmp_path, options, timeout, message):
    with (
        MockBuild(tmp_path, "clock", **options).open_env(timeout=timeout) as env,
        pytest.raises(UnigymError, match=message),
    ):
        list(islice(iterate_steps(env), 10))


def test_player_without_decision_requests_times_out(tmp_path):
    with MockBuild(tmp_path, "clock", fault="no_decision").open_env(timeout=1) as env:
        wait_until(env.is_ready)  # so that a slow launch does not cause the timeout
        with pytest.raises(UnigymError, match="connected, but no agent requested"):
            env.reset()


def test_invalid_executable_is_reported(tmp_path):
    build = MockBuild(tmp_path, "clock")
    build.executable = build.executable.with_name("Broken.exe")
    build.executable.touch(0o755)
    build.executable.write_bytes(b"not a program")
    with pytest.raises(UnigymError, match="Cannot launch"):
        build.open_env()


def test_players_with_different_sensors_are_rejected(tmp_path):
    build = MockBuild(tmp_path, "marker", launches={1: {"channels": 1}})
    with build.open_env(players=2) as env, pytest.raises(UnigymError, match=r"'Marker\?team=0'.*sensors changed"):
        all(iterate_steps(env))


@pytest.mark.parametrize("fault", ["crash", "exit", "hang"])
@pytest.mark.slow
def test_failed_player_is_restarted(tmp_path, caplog, fault):
    build = MockBuild(tmp_path, "clock", length=100, launches={0: {"fault": fault, "after": 3}})
    with build.open_env(timeout=1000) as env:
        if fault == "hang":  # shorten the timeout only after the launch, which can be slow
            wait_until(env.is_ready)
            player = env._pool.players[0]
            player._settings = player._settings.model_copy(update={"timeout": 3})
        env.set_parameters({"gravity": 2})
        steps = [step["Clock?team=0"] for step in islice(iterate_steps(env), 5)]
        assert len(build.get_running_pids()) == 1
    assert [step.deciding.first.all() for step in steps] == [True, False, False, True, False]
    assert steps[3].deciding.slot.tolist() == [0, 1, 2, 3] and not steps[3].ended.size
    received = [(entry["engine"]["time_scale"], entry["parameters"]) for entry in build.read_events("received")]
    assert received == [(20, {"gravity": 2})] * 2
    assert "Restarting" in caplog.text
    first_log, second_log = ((tmp_path / name).read_text() for name in ("Player-0.log", "Player-0-2.log"))
    assert "starting" in first_log and "starting" in second_log
    assert ("signo:11" in first_log) == (fault == "crash")


def test_restart_limit_applies_while_other_players_run(tmp_path):
    build = MockBuild(tmp_path, "clock", fault="crash", after=2, launches={0: {"fault": None}})
    with (
        build.open_env(players=2, restarts=1) as env,
        pytest.raises(UnigymError, match=r"(?s)code 3.*unity.restarts.*signo"),
    ):
        all(iterate_steps(env))
    assert len(build.read_events("start")) == 3


def test_closing_the_window_ends_inference(tmp_path):
    with (
        MockBuild(tmp_path, "clock", fault="exit", after=3).open_env(is_training=False) as env,
        pytest.raises(EnvironmentClosedError),
    ):
        all(iterate_steps(env))


def test_editor_has_no_timeout_and_can_leave_play_mode(tmp_path, caplog):
    caplog.set_level(logging.INFO, "unigym")
    port, steps = find_free_port(), []
    with open_editor_env(tmp_path, port, timeout=0.001) as env:
        assert f"port {port}. Press Play" in caplog.text
        command = mock_unity.build_editor_command("clock", port, delay=0.15, fault="exit", after=3)
        with start_process(command) as editor, pytest.raises(EnvironmentClosedError):
            steps.extend(iterate_steps(env))
    assert len(steps) == 3 and editor.returncode is not None


def test_editor_can_reconnect_after_a_crash(tmp_path):
    port = find_free_port()
    with open_editor_env(tmp_path, port) as env:
        steps = iterate_steps(env)
        for _ in range(2):
            with start_process(mock_unity.build_editor_command("clock", port, length=100)):
                episode_starts = [step["Clock?team=0"].deciding.first.all() for step in islice(steps, 3)]
            assert episode_starts == [True, False, False]
        with (
            start_process(mock_unity.build_editor_command("clock", port, continuous=2)),
            pytest.raises(UnigymError, match="actions differ"),
        ):
            next(steps)


def test_ctrl_c_interrupts_waiting_for_the_editor(tmp_path):
    with (
        open_editor_env(tmp_path, find_free_port()) as env,
        interrupts.defer_signals(),
        pytest.raises(interrupts.Interrupted),
    ):
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        env.reset()


def test_editor_rejects_multiple_players(tmp_path):
    with pytest.raises(UsageError, match="single player"):
        open_editor_env(tmp_path, find_free_port(), players=2)


@pytest.mark.parametrize("state", ["launched", "request_pending", "hung"])
def test_close_is_idempotent_in_any_state(tmp_path, monkeypatch, state):
    monkeypatch.setattr("unigym.envs.unity.process_pool.QUIT_TIMEOUT_SECONDS", 0.1)
    build = MockBuild(tmp_path, "clock", fault="hang", after=1)
    with build.open_env() as env:
        if state == "request_pending":
            wait_until(env.is_ready)
        if state == "hung":
            env.reset()
            next(iter(env._pending_steps)).send_actions({})
        env.close()
        assert not build.get_running_pids()


TRAINER_SCRIPT = """
import sys, pathlib
from unigym.envs.unity.environment import UnityEnv
from unigym.envs.settings.unity import UnitySettings
env = UnityEnv(UnitySettings(build=sys.argv[1], players=2), seed=0, is_training=True, log_directory=pathlib.Path())
env.reset()
assert "torch" not in sys.modules
print("ready", flush=True)
raise RuntimeError(input())
"""


# On Windows, SIGTERM is TerminateProcess.
@pytest.mark.parametrize("exit_cause", ["SIGTERM", "exception", *(["SIGINT", "SIGKILL"] if os.name == "posix" else [])])
def test_players_are_killed_when_the_trainer_exits_without_closing(tmp_path, exit_cause):
    build = MockBuild(tmp_path, "clock", launches={1: {"fault": "no_connect"}})
    command = [sys.executable, "-c", TRAINER_SCRIPT, build.executable]
    with start_process(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
        assert trainer.stdout.readline().strip() == b"ready"
        wait_until(lambda: len(build.get_running_pids()) == 2)
        descendant_pids = [child.pid for child in psutil.Process(trainer.pid).children(recursive=True)]
        if exit_cause != "exception":
            trainer.send_signal(getattr(signal, exit_cause))
        trainer.communicate(b"\n", timeout=30)
    wait_until(lambda: not any(map(is_alive, descendant_pids)), timeout_seconds=10)
