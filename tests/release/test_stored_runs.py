"""Runs that commit d18ca85 wrote still play, export, resume and compare. `generate.py` recorded the expected values."""

import json
import shutil
from pathlib import Path

import helpers
import numpy as np
import pytest
import stored_runs
import torch
import yaml
from inline_jobs import run_jobs_inline
from stored_runs import CASES, DIRECTORY, ORIGINAL_DIRECTORY, find_run, read_sheet, read_summary, run_cli
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from unigym.checkpoints import files
from unigym.parallel.scheduler import JobScheduler

STORED_RUNS = DIRECTORY / "runs"
for_each_run = pytest.mark.parametrize("name", CASES)


@pytest.fixture(autouse=True)
def copy_runs(tmp_path):
    """Copy the runs into the test's base directory, and relocate the absolute paths in their settings."""
    shutil.copytree(STORED_RUNS, tmp_path / "runs")
    for path in tmp_path.glob("runs/*/*/*/config.yaml"):
        text = path.read_text(encoding="utf-8")
        if ORIGINAL_DIRECTORY not in text:
            continue
        settings = yaml.safe_load(text.replace(ORIGINAL_DIRECTORY, tmp_path.as_posix()))
        if settings["backend"] == "unity":
            settings["unity"]["build"] = str(stored_runs.create_build(path.parent.name, tmp_path))
        path.write_text(yaml.safe_dump(settings, sort_keys=False), encoding="utf-8")


def load_expected(name):
    with np.load(DIRECTORY / "expected" / f"{name}.npz") as arrays:
        return dict(arrays)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_tensorboard_steps(run_directory):
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    return {tag: [event.step for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@for_each_run
@pytest.mark.parametrize("compute_actions", [stored_runs.compute_policy_actions, stored_runs.compute_exported_actions])
def test_greedy_actions_are_unchanged(name, compute_actions, call_isolated):
    expected = load_expected(name)
    actions = call_isolated(compute_actions, name, expected["observations"])
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)


@for_each_run
def test_inference_returns_are_unchanged_and_the_run_is_not_modified(name, call_isolated):
    contents = read_files(find_run(name))
    np.testing.assert_allclose(call_isolated(stored_runs.play_run, name), load_expected(name)["returns"], rtol=1e-3)
    assert read_files(find_run(name)) == contents


@for_each_run
def test_resume_continues_training_and_keeps_the_logs(name, call_isolated):
    original, resumed = find_run(name, STORED_RUNS), find_run(name)
    weights = call_isolated(stored_runs.resume_run, name)
    if CASES[name].scene:
        assert np.isfinite(weights).all()
        assert not np.array_equal(weights, stored_runs.read_weights(original))
    else:
        np.testing.assert_allclose(weights, load_expected(name)["resumed_weights"], rtol=1e-3, atol=1e-3)

    before, after = read_summary(original), read_summary(resumed)
    assert after["stopped_by"] == "steps"
    assert after["steps"] == pytest.approx(2 * before["steps"], abs=32)
    assert after["behaviors"].keys() == before["behaviors"].keys()
    assert after["evaluations"][: len(before["evaluations"])] == before["evaluations"]
    assert len(read_sheet(resumed, "episodes")) == after["episodes"] > before["episodes"]
    for sheet_name in ("episodes", "metrics"):
        original_rows = read_sheet(original, sheet_name)
        assert read_sheet(resumed, sheet_name)[: len(original_rows)] == original_rows
    resumed_steps = read_tensorboard_steps(resumed)
    for tag, steps in read_tensorboard_steps(original).items():  # a resume averages the history over new intervals
        assert min(resumed_steps[tag]) <= max(steps)
    assert (resumed / "log.txt").read_bytes().startswith((original / "log.txt").read_bytes())
    for path in original.glob("*/checkpoint-*.pt"):
        assert (resumed / path.relative_to(original)).read_bytes() == path.read_bytes()
    for path in original.glob("*/best.pt"):
        assert torch.load(resumed / path.relative_to(original), weights_only=True)["weights"]


def test_compare_lists_every_run_with_its_score(call_isolated):
    assert call_isolated(run_cli, "--compare", *map(find_run, CASES)) == 0
    page = Path("comparison.html").read_text(encoding="utf-8")
    for name in CASES:
        (behavior,) = read_summary(find_run(name))["behaviors"].values()
        row = next(row for row in page.split("<tr")[1:] if f"{name}<" in row and ">steps<" in row)
        assert f">{behavior['mean_return']:.4g}<" in row


def test_sweep_resumes_with_more_trials(monkeypatch):
    pytest.importorskip("optuna")
    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    original_files = read_files(find_run("search-trial1")) | read_files(find_run("search-trial2"))
    plan = yaml.safe_load((DIRECTORY / "inputs" / "sweep.yaml").read_bytes())
    Path("sweep.yaml").write_text(yaml.safe_dump(plan | {"trials": 3}))
    assert helpers.run_cli(*stored_runs.SWEEP_ARGUMENTS, "--resume") == 0

    assert {path: path.read_bytes() for path in original_files} == original_files
    assert read_summary(find_run("search-trial3"))["steps"] == read_summary(find_run("search-trial1"))["steps"]
    settings = yaml.safe_load((find_run("search-trial3") / "config.yaml").read_bytes())
    assert settings["hidden"] == [8]
    report = Path("runs/sweeps/search/report.html").read_text(encoding="utf-8")
    original_trials = json.loads((STORED_RUNS / "sweeps/search/sweep.json").read_bytes())["trials"]
    assert settings["learning_rate"] not in [trial["values"]["learning_rate"] for trial in original_trials]
    assert all(f"search-trial{number}" in report for number in (1, 2, 3))


def test_stored_replay_records_the_scale_of_its_rewards():
    (checkpoint,) = files.read_latest_checkpoints(find_run("sac_prioritized_memory")).values()
    assert checkpoint.learner_state["reward_transform"] == [checkpoint.settings["reward_scale"], None]
