"""The command line: start-up, shutdown and error messages."""

import re
import subprocess
import sys
from pathlib import Path

import probes
import pytest
import yaml
from helpers import (
    have_same_weights,
    list_runs,
    read_files,
    read_latest_checkpoint,
    read_sheet,
    read_summary,
    run_cli,
    start_cli,
    wait_for_exit,
)
from inline_jobs import run_jobs_inline

from unigym.parallel.scheduler import JobScheduler

NO_EVALUATION = ("--set", "evaluation.episodes=0")
SPY = ("-g", "probes:Spy", "--gym-agents", 1, *NO_EVALUATION, "--seed", 1)


@pytest.mark.slow
def test_first_readme_command_reaches_its_target_and_plays(capsys):
    status, output = wait_for_exit(
        start_cli("-a", "sac", "--gym", "-g", "CartPole-v1", "--seed", 1, PYTHONIOENCODING="cp1252")
    )
    (run,) = list_runs()
    assert status == 0, output
    assert read_summary(run)["stopped_by"] == "target"
    assert read_summary(run)["behaviors"]["agent"]["mean_return"] >= 475
    assert {"config.yaml", "log.xlsx", "log.txt", "report.html", "tensorboard", "agent"} <= {
        p.name for p in run.iterdir()
    }

    before = read_files(run)
    assert run_cli("-a", "sac", "-g", "CartPole-v1", "--inference", "--max-episode", 4, "--seed", 7) == 0
    output = capsys.readouterr().out
    assert float(re.search(r"mean return (\S+), standard deviation \S+, 4 episodes", output)[1]) >= 450
    assert read_files(run) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-a ppoo -g CartPole-v1", "no algorithm 'ppoo'. Did you mean 'ppo'"),
        ("-g Cartpole-v1", "Did you mean: `CartPole`"),
        ("-g nowhere:Env", "Cannot load 'nowhere'"),
        ("--gym", "-g CartPole-v1"),
        ("-g probes:TextObservation", "Text space, which is not supported"),
        (
            "-g CartPole-v1 --set learing_rate=1",
            "--set: there is no setting 'learing_rate'. Did you mean 'learning_rate'",
        ),
        ("-g CartPole-v1 --set gym.copys=1", "'gym.copys'. Did you mean 'copies'"),
        ("-g CartPole-v1 --set gamma=9.9", "gamma is 9.9: input should be less than or equal to 1"),
        ("-g CartPole-v1 --set gamma", "KEY=VALUE"),
        ("-g CartPole-v1 --set gym.kwargs.speed=1", "keyword argument"),
        ("-g CartPole-v1 --set behaviors.agnet.gamma=0.5", "no such behavior. Did you mean 'agent'"),
        ("-g CartPole-v1 --set image_encoder=resnt", "Did you mean 'resnet'"),
        ("-g CartPole-v1 --total-steps many", "--total-steps: total_steps is 'many'"),
        ("-g CartPole-v1 -e Env.exe", "cannot be used together"),
        ("-g CartPole-v1 -c absent.yaml", "Cannot read absent.yaml"),
        ("--env My Game.exe", "Game.exe does not exist. Quote a path that has spaces"),
        ("-g CartPole-v1 -n ../up", "cannot be a directory name"),
        ("-g CartPole-v1 --device cuda:99", "no cuda:99 device"),
        ("-g CartPole-v1 --inference", r"no checkpoint, in runs.CartPole-v1"),
        ("-g CartPole-v1 --resume", "There is no run"),
        ("-g CartPole-v1 --load absent", "There is no run"),
        ("-a sac -g probes:ImageCue --set capacity=1e9", r"needs [\d,.]+ GB.*--set capacity=\d+"),
        ("-e absent/Env.exe", "absent"),
    ],
)
def test_invalid_input_prints_a_short_error_and_creates_no_run(arguments, message, capsys):
    assert run_cli(*arguments.split()) == 2
    error = capsys.readouterr().err
    assert re.search(message, error), error
    assert len(error.splitlines()) <= 3
    assert not Path("runs").exists()


@pytest.mark.parametrize("option", [[], ["-c"], ["--sampler"]])
def test_missing_settings_file_suggests_the_copy_that_notepad_saved(option, capsys):
    Path("mine.yaml.txt").write_text("gamma: 0.9")
    assert run_cli("-g", "CartPole-v1", *option, "mine.yaml") == 2
    assert "Did you mean mine.yaml.txt?" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--total-steps", "--max-episode"])
def test_resume_of_a_finished_run_names_the_limit_to_raise(option, caplog):
    assert run_cli("-g", "probes:Probe", option, 16) == 0
    assert "used its budget" not in caplog.text
    assert run_cli("-g", "probes:Probe", "--resume") == 0
    assert f"To continue, raise {option}." in caplog.text


def test_help_imports_no_torch_and_unknown_options_get_a_suggestion():
    assert wait_for_exit(start_cli("--infrence")) == (
        2,
        "Error: There is no option --infrence. Did you mean '--inference'?\n",
    )
    status, output = wait_for_exit(start_cli("--help", PYTHONPROFILEIMPORTTIME="1"))
    assert status == 0
    assert "--gym-env" in output
    assert not re.search(r"\| +(torch|numpy)\n", output)


@pytest.mark.parametrize("arguments", ["-a ppoo -g CartPole-v1", "--seed 1,2 --total-steps many", "--compare absent"])
def test_usage_error_is_reported_without_importing_torch(arguments):
    status, output = wait_for_exit(start_cli(*arguments.split(), PYTHONPROFILEIMPORTTIME="1"))
    assert status == 2 and "Error: " in output
    assert not re.search(r"\| +torch\b", output)


@pytest.mark.slow
def test_file_that_a_plugin_leaves_open_is_flushed_at_exit():
    Path("writer.py").write_text("file = open('notes.txt', 'w')\ndef write_note(): file.write('note')\nwrite_note()")
    assert wait_for_exit(start_cli("--plugin", "writer.py", "--list"))[0] == 0
    assert Path("notes.txt").read_text() == "note"


def test_mlagents_envs_is_importable_after_unigym():
    program = """
import sys, unigym
assert not {"google.protobuf", "mlagents_envs", "numpy"} & sys.modules.keys()
from mlagents_envs.side_channel import SideChannel
from mlagents_envs.environment import UnityEnvironment
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("fault", "status", "stopped_by", "message"),
    [
        ("raise", 1, "error", "the simulator crashed"),
        ("nan", 1, "error", "observation 'observation' of agent is nan at step 500"),
        ("infinity", 1, "error", "reward of agent is inf at step 500"),
        ("SIGINT", 130, "interrupt", "Stopped"),
        ("SIGTERM", 143, "interrupt", "Stopped"),
    ],
)
def test_every_stop_saves_the_model_and_closes_the_environment(fault, status, stopped_by, message, capsys):
    assert run_cli(*SPY, "--set", f"gym.kwargs.fault={fault}", "--set", "rollout=128") == status
    assert message in capsys.readouterr().err
    (run,) = list_runs()
    assert read_summary(run)["stopped_by"] == stopped_by
    assert read_latest_checkpoint(run)["updates"] > 0
    assert len(probes.read_events("close")) == 1
    assert run_cli("--resume", "--set", "gym.kwargs.fault=none", "--total-steps", 600) == 0


def test_failure_during_start_up_closes_the_open_environments():
    assert run_cli("-g", "probes:Spy", "--gym-agents", 3, "--set", "gym.kwargs.fault=reset") == 1
    assert len(probes.read_events("close")) == len(probes.read_events("open")) == 3
    assert not Path("runs").exists()


def test_model_is_saved_if_closing_fails(capsys):
    assert run_cli(*SPY, "--total-steps", 50, "--set", "gym.kwargs.close_fails=true") == 1
    assert "cannot close" in capsys.readouterr().err
    assert read_latest_checkpoint(list_runs()[0])["steps"] == 50


def test_environment_is_closed_if_saving_fails(monkeypatch, capsys):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("torch.save", raise_disk_full)
    assert run_cli(*SPY, "--total-steps", 50) == 1
    assert "No space left" in capsys.readouterr().err
    assert len(probes.read_events("close")) == 1
    assert read_summary(list_runs()[0])["stopped_by"] == "error"


@pytest.mark.slow
def test_diverged_model_never_replaces_a_checkpoint(capsys):
    assert (
        run_cli("-g", "Pendulum-v1", "-a", "td3", "--total-steps", 200, "--set", "warmup_steps=128", *NO_EVALUATION)
        == 0
    )
    assert run_cli("--resume", "--total-steps", 5000, "--set", "reward_scale=1e36") == 1
    assert "diverged" in capsys.readouterr().err
    assert read_latest_checkpoint(list_runs()[0])["steps"] == 200


@pytest.mark.parametrize(("flags", "zero_count"), [((), 64), (("--fill-in",), 257), (("--noop-choose",), 0)])
def test_warm_up_takes_zero_actions(flags, zero_count):
    assert run_cli(*SPY, "--total-steps", 400, *flags) == 0
    actions = [float(action) for (action,) in probes.read_events("action")]
    assert actions[:zero_count] == [0] * zero_count
    assert 0 not in actions[zero_count:]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--total-steps", "1e2"), {"stopped_by": "steps", "steps": 100, "episodes": 20}),
        (("--max-episode", 7), {"stopped_by": "episodes", "steps": 35, "episodes": 7}),
        (("--max-episode", 7, "--max-step", 2), {"stopped_by": "episodes", "steps": 14}),
    ],
)
def test_step_and_episode_limits(flags, expected):
    assert run_cli(*SPY, *flags) == 0
    assert expected.items() <= read_summary(list_runs()[0]).items()
    assert len(read_sheet(list_runs()[0])) == read_summary(list_runs()[0])["episodes"]


def test_environment_seed_is_independent():
    assert run_cli(*SPY, "--gym-env-seed", 77, "--total-steps", 1) == 0
    assert probes.read_events("reset")[0] == ["77"]


def test_existing_run_is_never_overwritten(capsys):
    assert run_cli(*SPY, "--total-steps", 20, "-n", "1e5") == 0
    before = read_files(Path("runs/Spy/ppo/1e5"))
    assert run_cli(*SPY, "--total-steps", 30, "-n", "1e5") == 2
    assert "--resume" in capsys.readouterr().err
    assert read_files(Path("runs/Spy/ppo/1e5")) == before
    assert [run_cli(*SPY, "--total-steps", 5) for _ in range(3)] == [0, 0, 0]
    assert len(list_runs()) == 4


def test_later_layers_override_and_saved_settings_reproduce_the_run():
    Path("settings.yaml").write_text("gamma: 0.5\nclip: 0.1\ntotal_steps: 9\nrollout: 64\ntarget_reward: 1e3\n")
    assert (
        run_cli("-g", "CartPole-v1", "-c", "settings.yaml", "--set", "gamma=0.6", "--total-steps", 400, "-n", "a") == 0
    )
    saved = list_runs()[0] / "config.yaml"
    values = yaml.safe_load(saved.read_text())
    assert [values[key] for key in ("gamma", "clip", "total_steps", "target_reward")] == [0.6, 0.1, 400, 1000]
    assert run_cli("-c", saved, "-n", "b") == 0
    assert have_same_weights(*list_runs())


def test_load_starts_a_new_run_from_the_weights_of_another():
    assert run_cli("-g", "probes:LargeMean", "--target-reward", 1, "--set", "hidden=[16]", "-n", "source") == 0
    assert run_cli("-g", "probes:LargeMean", "--load", "source", "--total-steps", 8, "-n", "target_run") == 0
    assert read_summary(Path("runs/LargeMean/ppo/target_run"))["behaviors"]["agent"]["mean_return"] == 1
    assert run_cli("-g", "Pendulum-v1", "--load", "source") == 2  # neither observations nor actions correspond


@pytest.mark.slow
def test_several_seeds_are_trained_and_compared(monkeypatch, capsys):
    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)  # test_seeds.py has real subprocesses
    assert run_cli("-g", "probes:Probe", "--seed", "1,2,3", "--total-steps", 300, "-n", "trial") == 0
    assert [run.name for run in list_runs()] == ["trial-seed1", "trial-seed2", "trial-seed3"]
    assert "95%" in capsys.readouterr().out
    assert run_cli("--compare", *list_runs()) == 0
    page = Path("comparison.html").read_text(encoding="utf-8")
    assert run_cli("--compare", "runs/*/*/*") == 0  # as a shell on Windows passes it
    assert Path("comparison.html").read_text(encoding="utf-8") == page
    assert "trial-seed" in page


def test_record_and_profile(capsys):
    imageio = pytest.importorskip("imageio.v3")
    assert run_cli("-g", "CartPole-v1", "--total-steps", 16, "--profile") == 0
    assert re.search(r"acting +\d", capsys.readouterr().out)
    assert run_cli("--inference", "--total-steps", 5, "--record", "play.gif") == 0
    assert imageio.imread("play.gif").shape[1:3] == (400, 600)


def test_window_opens_at_the_given_episode(monkeypatch):
    pygame = pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    window_sizes = []
    monkeypatch.setattr(pygame.display, "flip", lambda: window_sizes.append(pygame.display.get_surface().get_size()))
    assert (
        run_cli("-g", "CartPole-v1", "--gym-agents", 1, "--max-step", 3, "--max-episode", 3, "--render-episode", 2) == 0
    )
    assert window_sizes == [(600, 400)] * 4


@pytest.mark.slow
def test_live_trainer_locks_its_run_and_no_subprocess_outlives_it(capsys):
    from mock_unity.harness import is_alive, wait_until

    process = start_cli("-g", "probes:Spy", "--set", "gym.processes=2", "--set", "gym.kwargs.delay=0.01")
    try:
        wait_until(lambda: probes.read_events("action"), timeout_seconds=120)
        assert run_cli("--resume") == 2
        assert "Another process" in capsys.readouterr().err
    finally:
        process.kill()
    wait_for_exit(process)
    wait_until(lambda: not any(is_alive(int(pid)) for (pid,) in probes.read_events("open")))
    assert len(probes.read_events("close")) == len(probes.read_events("open"))
