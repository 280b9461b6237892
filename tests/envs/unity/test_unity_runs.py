"""End-to-end runs on the mock player."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mock_unity
import onnx
import pytest
from helpers import (
    list_runs,
    read_latest_checkpoint,
    read_sheet,
    read_summary,
    run_cli,
    start_cli,
    train,
    wait_for_exit,
)
from mock_unity.harness import MockBuild, find_free_port, wait_until

import unigym

SMALL_ROLLOUT_FLAGS = ("--seed", 1, "--set", "threads=1", "--set", "rollout=256", "--set", "batch_size=64")


def read_mean_returns(run_directory):
    return {
        name.partition("?")[0]: values["mean_return"]
        for name, values in read_summary(run_directory)["behaviors"].items()
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "scene"),
    [("ppo", scene) for scene in ("swarm", "team", "stacked", "goal", "rays", "buffer", "grid", "cameras", "memory")]
    + [("sac", scene) for scene in ("swarm", "memory")],
)
def test_learns_each_kind_of_scene(algorithm, scene, tmp_path):
    """A policy that ignores any of the scene's informative sensors returns at most 0.5."""
    settings = {"rollout": 256, "batch_size": 64} if algorithm == "ppo" else {"batch_size": 32, "steps_per_update": 8}
    settings |= {"encoder_size": 32, "warmup_steps": 200, "learning_rate": 2e-3}
    settings["evaluation"] = {"interval": 250, "episodes": 0}  # so only training episodes are scored
    if scene == "memory":
        settings["memory"] = {"size": 32, "window": 8}
    unity = {"build": MockBuild(tmp_path, scene).executable, "graphics": scene == "cameras"}
    result = train(None, algorithm, unity=unity, target_reward=0.85, total_steps=20_000, **settings)
    assert result.summary["stopped_by"] == "target"


@pytest.mark.slow
def test_every_behavior_is_trained_exported_resumed_and_evaluated(tmp_path, capsys):
    build = MockBuild(tmp_path, "zoo", agents=32, late=20)
    flags = [*SMALL_ROLLOUT_FLAGS, "--set", "learning_rate=0.003", "--total-steps", 14_000]
    assert run_cli("-e", build.executable.with_suffix(".exe"), *flags) == 0
    (run_directory,) = list_runs()
    assert len(read_mean_returns(run_directory)) == len(list(run_directory.glob("*/policy.onnx"))) == 3
    assert min(read_mean_returns(run_directory).values()) > 0.75
    assert {row["behavior"] for row in read_sheet(run_directory)} == set(read_summary(run_directory)["behaviors"])

    late_behavior = list(read_summary(run_directory)["behaviors"])[-1]
    saved_weights = read_latest_checkpoint(run_directory, late_behavior)["weights"]["actor.body.0.weight"].clone()
    # The larger rollout prevents an update on a restored buffer that happens to be full.
    assert run_cli("--resume", "--set", "rollout=1024", "--total-steps", read_summary(run_directory)["steps"] + 30) == 0
    assert read_latest_checkpoint(run_directory, late_behavior)["weights"]["actor.body.0.weight"].equal(saved_weights)

    capsys.readouterr()
    assert run_cli("-e", build.executable, "--inference", "--total-steps", 1500) == 0
    assert capsys.readouterr().out.count("mean return") == 3
    assert not build.get_running_pids()


@pytest.mark.parametrize(
    ("options", "flags"), [({"length": 5, "interrupted": True}, []), ({"length": 10**6}, ["--max-step", 5])]
)
def test_truncation_is_not_stored_as_termination(options, flags, tmp_path):
    build = MockBuild(tmp_path, "clock", **options)
    assert run_cli("-a", "sac", "-e", build.executable, "--total-steps", 300, *flags) == 0
    (run_directory,) = list_runs()
    (behavior,) = read_summary(run_directory)["behaviors"]
    assert not read_latest_checkpoint(run_directory, behavior)["learner_state"]["buffer"]["storage"]["columns"][
        "terminal"
    ].any()
    assert {(row["length"], row["return"]) for row in read_sheet(run_directory)} == {(5, 5)}


# A fixed step count would race with the launch of the replacement player.
TRAIN_UNTIL_RESTART = """
from mock_unity import read_report

class Loop:
    def train(self):
        while not self.run.stopped_by:
            for _ in range(100):
                self.run.step()
            if len({{entry["pid"] for entry in read_report({report!r}, "episodes")}}) == 3:
                return
"""


@pytest.mark.slow
def test_several_players_feed_one_learner_across_a_crash(tmp_path):
    build = MockBuild(tmp_path, "team", launches={1: {"fault": "crash", "after": 20}})
    build.executable.with_name("env_loop.py").write_text(TRAIN_UNTIL_RESTART.format(report=str(build.report_path)))
    assert run_cli("-e", build.executable, "--num-envs", 2, *SMALL_ROLLOUT_FLAGS, "--total-steps", 200_000) == 0
    assert min(read_mean_returns(list_runs()[0]).values()) > 0.85
    assert len(build.read_events("start")) == 3
    assert not build.get_running_pids()


def test_files_beside_the_build_are_used_and_statistics_are_logged(tmp_path, capsys):
    build = MockBuild(tmp_path, "parameters")
    build.executable.with_name("env_config.py").write_text("reset_config = {'target': 0.25}\nmax_step = 1\n")
    build.executable.with_name("env_loop.py").write_text(
        "class Loop:\n    def train(self):\n        for _ in range(300):\n            self.run.step()\n"
    )
    assert run_cli("-e", build.executable) == 0
    output = capsys.readouterr().out
    assert "env_config.py" in output
    assert "env_loop.py" in output
    assert "0.25" in str(build.read_events("received"))
    assert read_summary(list_runs()[0])["steps"] < 5000
    assert "environment/" in str(read_sheet(list_runs()[0], "metrics"))


def test_failed_start_leaves_no_run_directory_or_player(tmp_path, capsys):
    build = MockBuild(tmp_path, "ball")
    assert run_cli("-a", "dqn", "-e", build.executable) == 2
    assert run_cli("-e", build.executable, "--set", "behaviors.3DBal.gamma=0.5") == 2
    assert "Did you mean '3DBall'" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert run_cli("-e", build.executable, "-p", listener.getsockname()[1]) == 2
    assert not build.get_running_pids()
    assert not Path("runs").exists()


@pytest.mark.slow
def test_editor_connects_and_leaving_play_mode_saves_the_run(caplog):
    def press_play():
        wait_until(lambda: "Press Play" in caplog.text)
        subprocess.run(mock_unity.build_editor_command("ball", port, fault="exit", after=100), timeout=120)

    port = find_free_port()
    with ThreadPoolExecutor() as executor:
        executor.submit(press_play)
        assert run_cli("-u", "-p", port) == 0
    assert read_summary(list_runs()[0])["stopped_by"] == "interrupt"
    assert (list_runs()[0] / "3DBall" / "policy.onnx").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_players_are_killed_when_the_trainer_receives_a_signal(name, tmp_path):
    build, signal_number = MockBuild(tmp_path, "ball"), getattr(signal, name)
    trainer = start_cli("-e", build.executable)
    wait_until(lambda: list(Path("runs").glob("*/*/*/log.txt")), 120)
    trainer.send_signal(signal_number)
    assert wait_for_exit(trainer)[0] == (-signal_number if name == "SIGKILL" else 128 + signal_number)
    wait_until(lambda: not build.get_running_pids(), 10)


def test_builds_with_the_same_name_resume_their_own_runs():
    builds = [mock_unity.create_build(scene, scene) for scene in ("ball", "team")]
    run_directories = [
        unigym.train(unity={"build": build}, name=build.parent.name, total_steps=24).folder for build in builds
    ]
    assert unigym.train(unity={"build": builds[0]}, resume=True).folder == run_directories[0]


@pytest.mark.parametrize(("package", "first_operator"), [("2.0.1", "Transpose"), ("3.0.0", "Mul")])
def test_buffer_sensor_is_exported_for_the_package_version_of_the_scene(package, first_operator, tmp_path):
    run = unigym.train(unity={"build": MockBuild(tmp_path, "buffer", package=package).executable}, total_steps=24)
    (path,) = run.folder.glob("*/policy.onnx")
    graph = onnx.load(path).graph
    (sensor,) = (value.name for value in graph.input if len(value.type.tensor_type.shape.dim) == 3)
    assert path.name == "policy.onnx"
    assert [node.op_type for node in graph.node if sensor in node.input][-1] == first_operator


def test_resume_ends_at_max_steps_after_a_behavior_is_removed(tmp_path, monkeypatch):
    def create_build(name, behaviors):
        layout = {"sensors": [{"name": "x", "shape": [2]}], "continuous": 1}
        return MockBuild(tmp_path / name, "layout", behaviors=dict.fromkeys(behaviors, layout), agents=4).executable

    monkeypatch.setattr("unigym.loops.learners.group._MAX_ABSENT_STEPS", 100)
    settings = {"max_steps": 300, "evaluation": {"episodes": 0}, "name": "scene"}
    train(None, unity={"build": create_build("both", "AB")}, total_steps=80, **settings)
    _, summary = train(None, unity={"build": create_build("one", "A")}, resume=True, total_steps=2000, **settings)
    assert summary["steps"] == pytest.approx(40 + 300, abs=8)
