"""Training a list of seeds in subprocesses."""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import probes
import pytest
import yaml
from helpers import list_runs, read_latest_checkpoint, read_summary, run_cli
from inline_jobs import run_jobs_inline
from mock_unity.harness import wait_until

import unigym
from unigym.core import interrupts, machine
from unigym.parallel.scheduler import JobScheduler
from unigym.settings.config import Config

ARGUMENTS = ("-n", "s", "--gym-agents", 1, "--set", "evaluation.episodes=0", "--set", "checkpoints.steps=50")
# Seed 2 raises, once seed 1 has a checkpoint.
FAILING_ENVIRONMENT = """
import pathlib, gymnasium, probes
class Failing(probes.Probe):
    def reset(self, seed=None, options=None):
        if pathlib.Path("runs/Failing/ppo/s-seed2").exists() and is_second and any(pathlib.Path().glob(PATTERN)):
            raise RuntimeError("the simulator crashed")
        return super().reset(seed=seed)
import torch
is_second, PATTERN = torch.initial_seed() == 2, "runs/*/*/s-seed1/*/checkpoint-*.pt"
gymnasium.register("Failing", Failing)
"""


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(machine, "get_core_count", lambda: 2)


@pytest.mark.slow
def test_interrupt_saves_the_started_run_and_resume_completes_all(monkeypatch, capsys):
    def interrupt_after_checkpoint():
        try:
            wait_until(lambda: any(Path("runs").rglob("checkpoint-*.pt")), 180)
        finally:
            interrupts.request_interrupt(signal.SIGINT)

    monkeypatch.setattr(machine, "get_core_count", lambda: 1)
    with ThreadPoolExecutor() as executor:
        executor.submit(interrupt_after_checkpoint)
        assert run_cli("-g", "probes:Probe", "--seed", "1,2", "--total-steps", 10**8, *ARGUMENTS) == 130
    assert "seed 1: Preset: none" in capsys.readouterr().out
    (run,) = list_runs()
    assert read_summary(run)["stopped_by"] == "interrupt"
    assert read_latest_checkpoint(run)["steps"] == read_summary(run)["steps"]

    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    total_steps = read_summary(run)["steps"] + 10
    assert run_cli("-g", "probes:Probe", "--seed", "1,2", "--total-steps", total_steps, "--resume", *ARGUMENTS) == 0
    assert [read_summary(run)["steps"] for run in list_runs()] == [total_steps] * 2
    assert Path("runs/Probe/ppo/s.html").is_file()


@pytest.mark.slow
def test_one_failure_stops_the_other_seeds(two_cores, monkeypatch, capfd):
    Path("failing_env.py").write_text(FAILING_ENVIRONMENT)
    monkeypatch.syspath_prepend(Path.cwd())
    assert run_cli("-g", "failing_env:Failing", "--seed", "1,2,3", "--total-steps", 10**8, *ARGUMENTS) == 1
    assert [read_summary(run)["stopped_by"] for run in list_runs()] == ["interrupt", "error"]
    errors = capfd.readouterr().err
    assert "the simulator crashed" in errors and "s-seed2 failed" in errors


@pytest.mark.parametrize(("extra_arguments", "expected_threads"), [((), 1), (("--set", "threads=2"), 2)])
def test_cores_are_divided_unless_threads_is_set(two_cores, monkeypatch, extra_arguments, expected_threads):
    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    assert run_cli("-g", "probes:Probe", "--seed", "4,5", "--total-steps", 8, *ARGUMENTS, *extra_arguments) == 0
    configs = [yaml.safe_load((run / "config.yaml").read_text()) for run in list_runs()]
    assert [(config["seed"], config["threads"]) for config in configs] == [(4, expected_threads), (5, expected_threads)]


@pytest.mark.parametrize(("ray", "expected_worker_count", "expected_threads"), [(None, 2, 2), ("local", 1, None)])
def test_learners_of_all_seeds_fit_the_cores(monkeypatch, ray, expected_worker_count, expected_threads):
    class JobsCreatedError(Exception):
        pass

    def check_jobs(jobs, job_count):
        experiment = next(jobs).function.args[0]
        assert Config(experiment.layers).run.threads == expected_threads
        raise JobsCreatedError

    def create_scheduler(pool, variables, **_):
        assert len(variables) == expected_worker_count
        return SimpleNamespace(run_jobs=check_jobs)

    for name in ("get_core_count", "get_thread_limit"):
        monkeypatch.setattr(f"unigym.core.machine.{name}", lambda: 16)
    monkeypatch.setattr("unigym.experiments.seeds.JobScheduler", create_scheduler)
    with pytest.raises(JobsCreatedError):
        unigym.train("probes:Probe", seed=[1, 2], learners=4, ray=ray)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--seed 1,1", "duplicate"),
        ("--seed ,", "must be a number"),
        ("--seed 1,x", "seed is 'x'"),
        ("--seed 1,2 --inference", "--inference cannot be used"),
        ("--seed 1,2 --resume", "pass --name"),
        ("--seed 1,2 -g Missing-v1 -n s", "s-seed1 failed"),
    ],
)
def test_usage_errors(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    assert run_cli(*arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_python_trains_a_list_of_seeds_with_callbacks(monkeypatch):
    class Marker(unigym.Callback):
        def on_training_end(self, state):
            state.summary["marker"] = True

    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    results = unigym.train(probes.Probe, seed=[3, 4], name="s", total_steps=16, callbacks=[Marker()], quiet=True)
    assert [(run.name, summary["marker"]) for run, summary in results] == [("s-seed3", True), ("s-seed4", True)]
