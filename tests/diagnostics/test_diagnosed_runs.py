"""Diagnosis and metrics in real runs."""

import os
from collections import defaultdict
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import TESTS, have_same_weights, read_sheet, read_summary, run_cli, train
from mock_unity import create_build

from unigym.algorithms.ppo import PPO
from unigym.loops.learners.metrics import compute_explained_variance

FAST = {"epochs": 1, "evaluation": {"episodes": 0}}


def add_fault(name, **options):
    return {"gym": {"wrappers": [{f"faults:{name}": options}]}}


def read_metrics(run_directory):
    metrics = defaultdict(list)
    for row in read_sheet(run_directory, "metrics"):
        metrics[row["name"]].append(row["value"])
    return metrics


@pytest.mark.slow
def test_finding_is_reported_everywhere_once_and_survives_a_resume(capsys):
    run = train("CartPole-v1", total_steps=4400, **FAST, **add_fault("ConstantObservation", index=2)).folder
    (finding,) = read_summary(run)["findings"]
    assert (finding["code"], finding["behavior"]) == ("constant_observation", "agent")
    assert 4096 <= finding["step"] < 4400
    assert capsys.readouterr().out.count(finding["message"]) == 1
    assert train(None, resume=True, total_steps=9000).summary["findings"] == [finding]
    assert "constant_observation" not in capsys.readouterr().out
    page = (run / "report.html").read_text(encoding="utf-8")
    assert page.index("at index 2 had the same value") < page.index("Results") < page.index("discrete branch 0")
    assert "<td>2</td><td>0</td><td>0</td><td>constant</td>" in page


class GlobalNoise(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + np.random.normal(0, 0.01, 4).astype(np.float32)


def test_seed_check_leaves_the_global_generator_unchanged(monkeypatch):
    def train_noisy(name):
        settings = {"name": name, "total_steps": 300, "rollout": 64, "batch_size": 64, "capture": False}
        return train(lambda: GlobalNoise(gymnasium.make("CartPole-v1")), **settings)

    checked = train_noisy("checked")
    assert [finding["code"] for finding in checked.summary["findings"]] == ["seed_ignored"]
    monkeypatch.setattr("unigym.experiments.builder.check_seeding", lambda *arguments: None)
    assert have_same_weights(checked.folder, train_noisy("unchecked").folder)


@pytest.mark.slow
def test_rollout_workers_send_their_evidence(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=os.pathsep)
    summary = train("CartPole-v1", "appo", workers=1, total_steps=5000, **FAST, **add_fault("IgnoredAction")).summary
    assert [finding["code"] for finding in summary["findings"]] == ["ineffective_action"]


@pytest.mark.slow
def test_check_flag_names_unity_fields_and_leaves_no_run(tmp_path, capsys):
    build = create_build(tmp_path / "build", "clock", agents=64, length=20, interrupted=False)
    assert run_cli("--check", "-e", build) == 0
    output = capsys.readouterr().out
    for text in ("sensor 'VectorSensor_size1'", "AddReward", "OnActionReceived", "EpisodeInterrupted", "4 findings"):
        assert text in output
    assert "with no-op actions: mean return 20, mean length 20" in output
    assert not Path("runs").exists()


def test_logged_metrics_are_means_over_all_updates(monkeypatch):
    losses, update = [], PPO.update

    def record_update(self, batch):
        metrics = update(self, batch)
        losses.append(float(metrics["loss/critic"].detach().mean()))
        return metrics

    settings = {
        "total_steps": 600,
        "rollout": 256,
        "batch_size": 64,
        "epochs": 2,
        "log_interval": 400,
        "presets": False,
    }
    captured = read_metrics(train("Pendulum-v1", name="captured", **settings).folder)
    monkeypatch.setattr(PPO, "update", record_update)
    eager = read_metrics(train("Pendulum-v1", name="eager", capture=False, **settings).folder)
    assert eager["loss/critic"] == pytest.approx([np.mean(losses[:8])], rel=1e-5)
    for name in ("loss/critic", "policy/kl", "policy/clip_fraction", "optimizer/gradient_norm"):
        assert captured[name] == pytest.approx(eager[name], rel=0.02)
    assert captured["optimizer/learning_rate"] == pytest.approx([1e-3])
    assert -17 < captured["reward/per_step"][0] < 0


@pytest.mark.parametrize(
    ("algorithm", "name", "expected"), [("dqn", "policy/epsilon", 0.99), ("sac", "policy/temperature", 0.1)]
)
def test_off_policy_schedules_are_logged(algorithm, name, expected):
    settings = {"total_steps": 240, "warmup_steps": 100, "log_interval": 200, "presets": False, "capture": False}
    metrics = read_metrics(train("CartPole-v1", algorithm, evaluation={"episodes": 0}, **settings).folder)
    assert metrics[name] == pytest.approx([expected], abs=0.006)
    assert metrics["reward/per_step"] == [1]
    assert metrics["policy/value"] and metrics["policy/explained_variance"]


def test_explained_variance_ignores_an_offset():
    targets = np.array([1.0, 2, 3, 6])
    assert compute_explained_variance(targets + 5, targets) == 1
    assert compute_explained_variance(targets / 2, targets) == 0.75
    assert compute_explained_variance(targets, np.ones(4)) == 0
