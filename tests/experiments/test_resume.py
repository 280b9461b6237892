"""Resuming from checkpoints."""

import pickle
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import probes
import pytest
import torch
from helpers import (
    have_same_weights,
    list_runs,
    read_episodes,
    read_files,
    read_latest_checkpoint,
    read_summary,
    run_cli,
    start_cli,
    train,
    wait_for_exit,
)
from mock_unity.harness import wait_until

import unigym
from unigym.checkpoints.schema import FORMAT_VERSION
from unigym.core.errors import UnigymError
from unigym.loops.trainer import Trainer

LESSONS = [{"value": 1, "until": {"threshold": 0.3, "measure": "progress", "episodes": 1}}, {"value": 2}]


def list_checkpoint_steps(run):
    return sorted(int(path.stem.split("-")[1]) for path in run.glob("agent/checkpoint-*.pt"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.slow
def test_resume_after_a_kill_and_a_handled_signal_is_bit_exact():
    arguments = ["-a", "sac", "-g", "Pendulum-v1", "--seed", 3, "--total-steps", 1800, "--max-step", 25]
    arguments += ["--target-reward", "none", "-s", 8, "--set", "warmup_steps=100", "--set", "batch_size=32"]
    arguments += ["--set", "learning_rate_schedule=linear", "--set", "evaluation.episodes=1"]
    assert run_cli(*arguments, "-n", "reference") == 0
    (reference,) = list_runs()
    interrupted, rng = reference.with_name("interrupted"), random.Random(0)
    for attempt, signal_number in enumerate([signal.SIGKILL, signal.SIGTERM]):
        before = list_checkpoint_steps(interrupted)
        process = start_cli(*arguments, "-n", "interrupted", *["--resume"] * bool(attempt))
        wait_until(lambda: list_checkpoint_steps(interrupted) != before or process.poll() is not None, 120)  # noqa: B023
        time.sleep(rng.uniform(0, 0.05))
        process.send_signal(signal_number)
        status, output = wait_for_exit(process)
        assert status == (-signal_number if signal_number == signal.SIGKILL else 128 + signal_number), output
    assert run_cli("--resume", "-n", "interrupted") == 0
    assert have_same_weights(reference, interrupted)
    assert read_episodes(reference) == read_episodes(interrupted)


@pytest.mark.parametrize(
    "features",
    [
        {"memory": {"size": 8, "window": 4}, "prioritized": {}, "noise_correlation": 0.5, "capacity": 200},
        {"frames": 3, "gym": {"copies": 2, "processes": 2}},
        {"parameters": {"x_init": {"lessons": LESSONS}, "y_init": {"sampler": "uniform", "low": 0, "high": 1}}},
    ],
    ids=["replay", "stacked subprocesses", "curriculum"],
)
@pytest.mark.slow
def test_resume_is_bit_exact_with_each_feature(features):
    settings = {"total_steps": 600, "warmup_steps": 100, "max_step": 25, "batch_size": 16, "gym": {"copies": 2}}
    settings |= {"evaluation": {"episodes": 0}, "hidden": [16], "steps_per_update": 8} | features
    reference, _ = train("Pendulum-v1", "sac", name="reference", **settings)
    train("Pendulum-v1", "sac", name="resumed", max_episode=13, **settings)
    resumed, _ = unigym.train(resume=True, name="resumed", max_episode=None)
    assert have_same_weights(reference, resumed)
    assert read_episodes(reference) == read_episodes(resumed)


@pytest.mark.slow
def test_resume_with_a_larger_budget_continues_open_episodes():
    settings = {"target_reward": None, "warmup_steps": 128}
    reference, _ = train("CartPole-v1", "sac", name="reference", total_steps=500, **settings)
    train("CartPole-v1", "sac", name="resumed", total_steps=300, **settings)
    resumed, _ = unigym.train(resume=True, name="resumed", total_steps=500)
    assert have_same_weights(reference, resumed)
    assert read_episodes(reference) == read_episodes(resumed)


def test_truncated_checkpoint_falls_back_to_the_previous_one(capsys):
    run, _ = train("CartPole-v1", total_steps=800, checkpoints={"steps": 160})
    logged = read_episodes(run)
    assert list_checkpoint_steps(run) == [480, 640, 800]
    assert (run / "agent" / "best.pt").exists()
    newest = run / "agent" / "checkpoint-800.pt"
    newest.write_bytes(newest.read_bytes()[:5000])
    assert run_cli("--resume") == 0
    assert "checkpoint-800.pt is missing, truncated" in capsys.readouterr().out
    assert read_episodes(run) == logged


def test_run_with_only_corrupt_checkpoints_is_unchanged():
    run, _ = train("CartPole-v1", total_steps=80)
    (run / "agent" / "checkpoint-80.pt").write_bytes(b"")
    before = read_files(run)
    assert run_cli("--resume") == 1
    assert read_files(run) == before


def test_run_killed_before_its_first_checkpoint_restarts():
    run, _ = train("CartPole-v1", total_steps=400)
    logged = read_episodes(run)
    shutil.rmtree(run / "agent")
    for name in ("summary.json", "run.json"):
        (run / name).unlink()
    assert run_cli("--inference") == 2
    assert run_cli("--resume") == 0
    assert read_episodes(run) == logged


def test_resume_accepts_a_new_learning_rate_and_rejects_new_layer_sizes(capsys):
    run, _ = train("CartPole-v1", total_steps=80, rollout=64)
    before = read_files(run)
    assert run_cli("--resume", "--set", "hidden=[32]", "--total-steps", 400) == 2
    assert "hidden was [64, 64] and is now [32]" in capsys.readouterr().err
    assert read_files(run) == before

    weight = read_latest_checkpoint(run)["weights"]["actor.logits.weight"].clone()
    assert run_cli("--resume", "--set", "learning_rate=1e-12", "--total-steps", 400) == 0
    assert "is now 1e-12" in capsys.readouterr().out
    assert read_latest_checkpoint(run)["updates"] > 0
    torch.testing.assert_close(read_latest_checkpoint(run)["weights"]["actor.logits.weight"], weight)


def test_moved_run_plays_exports_and_resumes():
    run, _ = train("probes:LargeMean", target_reward=1)
    moved = Path(shutil.move(run, "elsewhere"))
    assert torch.load(moved / "agent" / "best.pt", weights_only=True)["format"] == FORMAT_VERSION
    assert unigym.play(moved, "probes:LargeMean", max_episode=20).summary["behaviors"]["agent"]["mean_return"] == 1
    assert [unigym.load(moved)([value]) for value in (960, 1040)] == [0, 1]
    assert unigym.export(moved)[0].exists()
    limits = ("--target-reward", "none", "--total-steps", read_summary(moved)["steps"] + 80)
    assert run_cli("--resume", "-n", moved, "-g", "probes:LargeMean", *limits) == 0


def test_loading_runs_no_code_and_rejects_a_newer_format():
    class Payload:
        def __reduce__(self):
            return open, ("marker", "w")

    torch.save({"format": 1, "weights": Payload()}, "payload.pt", pickle_module=pickle)
    with pytest.raises(UnigymError, match="not a unigym checkpoint"):
        unigym.load("payload.pt")
    assert not Path("marker").exists()
    torch.save({"format": 99}, "future.pt")
    with pytest.raises(UnigymError, match="Upgrade"):
        unigym.load("future.pt")


@pytest.mark.slow
def test_resume_without_a_saved_buffer_warms_up_again():
    run, _ = train("Pendulum-v1", "sac", total_steps=600, save_replay=False)
    updates = read_latest_checkpoint(run)["updates"]
    unigym.train(resume=True, total_steps=900)
    assert read_latest_checkpoint(run)["updates"] == updates
    unigym.train(resume=True, total_steps=1500)
    assert read_latest_checkpoint(run)["updates"] > updates


def test_best_model_survives_a_divergence(monkeypatch):
    step = Trainer.step

    def step_and_corrupt(trainer):
        step(trainer)
        if trainer.state.step_count > 2100:
            for parameter in trainer.learners["agent"].model.algorithm.parameters():
                parameter.data.fill_(float("nan"))

    monkeypatch.setattr(Trainer, "step", step_and_corrupt)
    with pytest.raises(UnigymError, match="diverged"):
        train(probes.Probe, total_steps=9000)
    assert [unigym.load(list_runs()[0])([cue]) for cue in (0, 1)] == [0, 1]


SMALL_DQN = {"hidden": [8], "warmup_steps": 32, "batch_size": 16, "capture": False, "evaluation": {"episodes": 0}}


def read_replay(run):
    return read_latest_checkpoint(run)["learner_state"]["buffer"]["storage"]["columns"]


def test_new_reward_scale_empties_the_replay():
    run, _ = train("CartPole-v1", "dqn", total_steps=100, reward_scale=2, **SMALL_DQN)
    unigym.train(resume=True, total_steps=160, reward_scale=0.5)
    assert set(read_replay(run)["reward"].tolist()) == {0, 0.5}


def test_disabling_greedy_n_step_restores_complete_returns():
    run, _ = train("CartPole-v1", "dqn", total_steps=100, presets=False, **SMALL_DQN)
    assert "is_greedy" in read_replay(run)
    unigym.train(resume=True, total_steps=120, greedy_n_step=False)
    assert "is_greedy" not in read_replay(run)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_checkpoint_is_not_mapped_where_that_would_prevent_replacing_it(monkeypatch):
    class MappingCheck(unigym.Callback):
        def on_training_start(self, state):
            mappings.append(Path("/proc/self/maps").read_text())

    mappings = []
    monkeypatch.setattr("unigym.checkpoints.files._CAN_REPLACE_MAPPED_FILE", False)
    run, _ = train("CartPole-v1", "dqn", total_steps=100, **SMALL_DQN)
    unigym.train(resume=True, callbacks=[MappingCheck()])
    assert str(run.resolve()) not in mappings[0]
