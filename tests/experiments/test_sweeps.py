"""Sweeps. Most tests run their trials in this process; test_ray.py runs them on Ray."""

import json
import re
import sys
from pathlib import Path

import probes
import pytest
import torch
import yaml
from helpers import TESTS, list_runs, read_summary, run_cli
from inline_jobs import run_jobs_inline

import unigym
from unigym.core import machine, yaml_files
from unigym.core.errors import UsageError
from unigym.experiments.jobs import Experiment
from unigym.experiments.sweeps import driver
from unigym.experiments.sweeps.controller import SweepController
from unigym.experiments.sweeps.plan import SweepPlan
from unigym.experiments.sweeps.state import SweepState
from unigym.experiments.sweeps.trial_runner import TrialMetrics, TrialReport
from unigym.parallel.pool import WorkerPool
from unigym.parallel.scheduler import JobScheduler
from unigym.settings.config import Config
from unigym.settings.layers import Layer, validate_layers

pytest.importorskip("optuna")

ARGUMENTS = "-g probes:Probe -n s --total-steps 400 --set rollout=128 --set epochs=2 --set evaluation.episodes=0"
# The process exits once, in the first trial, after that has saved a checkpoint.
CRASHING_ENVIRONMENT = """
import os, pathlib, gymnasium, probes
class Crashing(probes.Probe):
    def reset(self, seed=None, options=None):
        log = pathlib.Path("pids.txt")
        if not log.exists() or log.read_text().split()[-1] != str(os.getpid()):
            with log.open("a") as file:
                print(os.getpid(), file=file)
        if len(log.read_text().split()) == 1 and any(pathlib.Path("runs").rglob("checkpoint-*.pt")):
            os._exit(9)
        return super().reset(seed=seed)
gymnasium.register("Crashing", Crashing)
"""


@pytest.fixture
def inline_trials(monkeypatch):
    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    monkeypatch.setattr(driver, "WorkerPool", lambda *_, **__: WorkerPool())


def run_sweep(plan_text, arguments=ARGUMENTS):
    Path("sweep.yaml").write_text(f"confirm: 0\n{plan_text}")
    return run_cli("--sweep", "sweep.yaml", *arguments.split())


def load_state():
    return SweepState.load(Path("runs/sweeps/s"))


def create_state(**plan):
    return SweepState(name="s", plan=SweepPlan(**plan), layers=[], seeds=[1])


def report_score(job, stage, score, seconds=1):
    """Return whether the trial is pruned."""
    return job.on_query(TrialReport(stage, TrialMetrics(score, 100, seconds)))


def allocate_devices(resources, **settings):
    config = Config([Layer("test", {"backend": "gym"} | settings)])
    workers = driver._allocate_workers(SweepPlan(grid={"a": [*range(20)]}, **resources), config.run, [config])
    return [variables.get("CUDA_VISIBLE_DEVICES") for variables in workers]


def test_grid_has_each_combination_once():
    plan = SweepPlan(grid={"a": [1, 2], "b": [[3], [4], [5]]})
    expected = [{"a": a, "b": [b]} for a in (1, 2) for b in (3, 4, 5)]
    assert list(map(plan.get_grid_point, range(plan.trial_count))) == expected


def test_documented_plans_are_valid():
    page = (TESTS.parent / "docs" / "scaling.md").read_text(encoding="utf-8")
    layers = [Layer("docs", yaml_files.parse_text(text, "")) for text in re.findall(r"(?s)```yaml\n(.*?)```", page)]
    assert [validate_layers(SweepPlan, [layer]).trial_count for layer in layers] == [4, 30]


def test_sampler_converges_across_resumes():
    from unigym.experiments.sweeps.study import SweepStudy

    state = create_state(ranges={"x": {"low": 1e-4, "high": 1, "log": True}}, choices={"y": [[1], {"z": 2}]}, trials=40)
    for _ in range(40):
        trial = SweepStudy(state).sample_trial()
        trial.state, trial.score = "finished", -abs(trial.values["x"] - 0.3) - (trial.values["y"] == [1])
        state.save(Path())
        state = SweepState.load(Path())
    assert len({trial.values["x"] for trial in state.trials}) == 40
    assert sum(trial.score > -0.25 for trial in state.trials[20:]) >= 8  # about 2 with random sampling


def test_only_the_best_third_pass_a_rung_and_each_is_compared_once():
    jobs = list(
        SweepController(create_state(grid={"a": [*range(8)]}, stop_early=True), Path(), Experiment([])).iterate_jobs()
    )
    decisions = [report_score(job, 7, score) for job, score in zip(jobs, (3, 6, 0, 5, 1, 5.5, 4))]
    assert decisions == [False, False, True, True, True, False, True]
    assert not report_score(jobs[1], 17, -9) and not report_score(jobs[7], 5, -9)
    assert [report_score(job, 18, score) for job, score in zip(jobs, (2, 1))] == [False, True]

    resumed_jobs = list(SweepController(SweepState.load(Path()), Path(), Experiment([])).iterate_jobs())
    assert [job.label for job in resumed_jobs] == ["s-trial1", "s-trial6", "s-trial8"]
    assert [report_score(job, 18, score) for job, score in zip(resumed_jobs, (-9, 1.5))] == [False, True]


def test_time_objective_prunes_at_twice_the_fastest_time():
    state = create_state(grid={"a": [1, 2]}, stop_early=True, aim="time")
    _, job = SweepController(state, Path(), Experiment([])).iterate_jobs()
    assert not report_score(job, 1, 0, seconds=99)
    state.trials[0].has_reached_target, state.trials[0].seconds = True, 10
    assert [report_score(job, 2, 0, seconds=20), report_score(job, 3, 0, seconds=21)] == [False, True]


def test_format_1_is_migrated_and_later_formats_are_rejected():
    document = json.loads((TESTS / "release/runs/sweeps/search/sweep.json").read_bytes())
    document["trials"][0] |= {"reached": True, "hurdles": {"6": 1.5}}
    Path("sweep.json").write_text(json.dumps(document))
    state = SweepState.load(Path())
    assert [(trial.has_reached_target, trial.rung_scores) for trial in state.trials] == [(True, {6: 1.5}), (False, {})]
    state.save(Path())
    assert SweepState.load(Path()) == state
    for text, message in (('{"format_version": 3}', "Upgrade unigym"), ("[]", "corrupt"), ('{"na', "corrupt")):
        Path("sweep.json").write_text(text)
        with pytest.raises(UsageError, match=message):
            SweepState.load(Path())


@pytest.mark.parametrize(
    ("resources", "expected_devices"),
    [
        ({}, ["-1"] * 8),
        ({"cpus": 3}, ["-1"] * 2),
        ({"cpus": 99}, ["-1"]),
        ({"at_once": 3, "gpus": 0}, ["-1"] * 3),
        ({"gpus": 1}, ["4", "5", "7"]),
        ({"gpus": 2}, ["4,5"]),
        ({"gpus": 0.5, "at_once": 5}, ["4", "5", "7", "4", "5"]),
    ],
)
def test_subprocess_allocation(monkeypatch, resources, expected_devices):
    monkeypatch.setattr(machine, "get_core_count", lambda: 8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")
    assert allocate_devices(resources) == expected_devices


def test_only_a_reservation_or_an_explicit_device_exposes_gpus_on_ray():
    assert allocate_devices({"at_once": 1}, ray="auto") == ["-1"]
    assert allocate_devices({"at_once": 1, "gpus": 1}, ray="auto") == [None]  # Ray sets the variable
    assert allocate_devices({"at_once": 1}, ray="auto", device="cuda") == [None]
    with pytest.raises(UsageError, match="gpus=0, but device is cuda"):
        allocate_devices({"gpus": 0}, device="cuda:1")


@pytest.mark.slow
def test_resume_adds_trials_with_several_seeds(inline_trials, capsys):
    space = "ranges: {epochs: {low: 1, high: 3}}\nchoices: {hidden: [[8], [4, 4]]}\nstop_early: false\n"
    assert run_sweep(space + "trials: 1", f"{ARGUMENTS} --seed 1,2") == 0
    assert run_sweep(space + "trials: 2", "--resume") == 0
    assert [run.name for run in list_runs()] == [f"s-trial{trial}-seed{seed}" for trial in (1, 2) for seed in (1, 2)]
    scores = [read_summary(run)["behaviors"]["agent"]["mean_return"] for run in list_runs()[:2]]
    assert load_state().trials[0].score == pytest.approx(sum(scores) / 2)
    assert "s-trial1-seed1 and 1 more" in capsys.readouterr().out
    assert run_sweep("grid: {epochs: [1]}", "--resume") == 2
    assert run_sweep("grid: {epochs: [1]}") == 2
    assert "--resume" in capsys.readouterr().err


@pytest.mark.slow
def test_pruning_uses_the_trials_before_a_resume(inline_trials):
    space, arguments = "ranges: {epochs: {low: 1, high: 2}}\n", f"{ARGUMENTS.replace('400', '1500')} --seed 1"
    assert run_sweep(space + "trials: 1", f"{arguments} --set learning_rate=1e-2") == 0
    (trial,) = load_state().trials
    assert trial.state == "finished" and list(trial.rung_scores) == [6, 18]
    assert run_sweep(space + "trials: 2", "--resume --set learning_rate=1e-9") == 0
    assert load_state().trials[1].state == "stopped early" and read_summary(list_runs()[1])["steps"] < 750


@pytest.mark.slow
def test_fastest_trial_ranks_first_and_failed_trial_last(inline_trials):
    arguments = f"{ARGUMENTS.replace('400', '20000')} --target-reward 0.9 --seed 1"
    assert run_sweep("grid: {learning_rate: [1e30, 1e-2, 1e-9]}\naim: time\nstop_early: true", arguments) == 0
    trials = load_state().rank_trials()
    results = [(trial.values["learning_rate"], trial.has_reached_target) for trial in trials]
    assert results == [(1e-2, True), (1e-9, False), (1e30, False)] and trials[2].state == "failed"
    best_settings = yaml.safe_load(Path("runs/sweeps/s/config.yaml").read_text())
    assert (best_settings["learning_rate"], best_settings["threads"]) == (1e-2, None)


@pytest.mark.slow
def test_trial_resumes_after_its_process_dies_and_the_worker_is_reused(monkeypatch):
    Path("crashing_env.py").write_text(CRASHING_ENVIRONMENT)
    monkeypatch.syspath_prepend(Path.cwd())
    arguments = ARGUMENTS.replace("probes:Probe", "crashing_env:Crashing") + " --set checkpoints.steps=200"
    assert run_sweep("grid: {gamma: [0.9, 0.8]}\nat_once: 1", arguments) == 0
    assert [(trial.state, trial.steps) for trial in load_state().trials] == [("finished", 400)] * 2
    assert len(list_runs()) == len(Path("pids.txt").read_text().split()) == 2


def test_only_sampling_and_pruning_require_optuna(inline_trials, monkeypatch, capsys):
    for module in ("optuna", "ray", "unigym.experiments.sweeps.study"):
        monkeypatch.setitem(sys.modules, module, None)
    assert run_sweep("grid: {gamma: [0.9]}\nstop_early: true") == 2
    assert run_sweep("choices: {gamma: [0.9]}\ntrials: 1\nstop_early: false") == 2
    assert capsys.readouterr().err.count("pip install optuna") == 2
    assert run_sweep("grid: {gamma: [0.9]}") == 0


def test_failed_seed_on_ray_fails_the_command(inline_trials, monkeypatch, capsys):
    reset = probes.Probe.reset
    monkeypatch.setattr(probes.Probe, "reset", lambda self, seed, options: 1 / 0 if seed == 500 else reset(self, seed))
    assert run_cli(*ARGUMENTS.split(), "--seed", "4,500", "--ray", "local") == 1
    assert "s-seed500 failed" in capsys.readouterr().err


def test_seed_list_on_ray_is_a_sweep_without_best_settings(inline_trials, capsys):
    assert run_cli(*ARGUMENTS.split(), "--seed", "4,5", "--ray", "local") == 0
    assert [yaml.safe_load((run / "config.yaml").read_text())["seed"] for run in list_runs()] == [4, 5]
    assert re.search(r"1 +s-seed[45]", capsys.readouterr().out)
    assert not Path("runs/sweeps/s/config.yaml").exists()


@pytest.mark.parametrize(
    ("plan_text", "message"),
    [
        ("grid: {learing_rate: [1]}", "sweep.yaml: there is no setting 'learing_rate'. Did you mean 'learning_rate'"),
        ("grid: {gamma: [0.9, 9.9]}", "sweep.yaml: gamma is 9.9"),
        ("grid: {gamma: 0.9}", "grid.gamma is 0.9"),
        ("gird: {gamma: [0.9]}", "Did you mean 'grid'"),
        ("", "specify either a grid"),
        ("grid: {name: [a]}", "name cannot differ"),
        ("grid: {gamma: [0.9]}\naim: time", "requires --target-reward"),
        ("grid: {gamma: [0.9]}\ngpus: 999", "gpus=999"),
        ("grid: {gamma: [0.9]}\ngpus: 1.5", "must be an integer"),
        ("ranges: {gamma: {low: 0, high: 1}}", "trials is required"),
        ("ranges: {gamma: {low: 0, high: 1, log: true}}\ntrials: 2", "above zero"),
        ("grid: {" + ", ".join(f"k{key}: [1, 2, 3]" for key in range(90)) + "}", "10,000 trials"),
        ("grid: {gym.id: [No-v1, No-v2, No-v3, No-v4]}", "No-v3"),
    ],
    ids=range(13),
)
def test_invalid_plans_are_rejected(inline_trials, plan_text, message, capsys):
    assert run_sweep(plan_text) == 2
    assert message in capsys.readouterr().err
    assert not list(Path("runs").glob("*/*"))


def test_the_winner_is_decided_on_fresh_seeds(inline_trials):
    class LuckyOnce(probes.Constant):
        """The return is `reward`, but 9 for the worst `reward` in the sweep's own seed."""

        def __init__(self, reward):
            super().__init__(length=1)
            self.reward = 9 if reward == 1 and torch.initial_seed() == 7 else reward

        def compute_reward(self, action):
            return self.reward

    plan = {"grid": {"gym.kwargs.reward": [1, 2, 3]}}
    results = unigym.sweep(plan, LuckyOnce, seed=7, name="s", total_steps=16, evaluation={"episodes": 0}, quiet=True)
    assert [(result["score"], result["confirmed_score"]) for result in results] == [(3, 3), (9, 1), (2, None)]
    assert yaml.safe_load(Path("runs/sweeps/s/config.yaml").read_text())["gym"]["kwargs"] == {"reward": 3}
    assert {run.name for run in list_runs()} >= {"s-confirm-trial3-seed8", "s-confirm-trial3-seed9"}
