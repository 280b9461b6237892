"""The remote collector without Ray. Most workers run in the test's process, which makes their order deterministic."""

import json
import sys
from itertools import dropwhile, pairwise
from pathlib import Path

import numpy as np
import probes
import psutil
import pytest
from collector_probes import find_callback, read_metric, train_with_probe
from helpers import list_runs, read_episodes, read_latest_checkpoint, read_summary, run_cli, train
from in_process_workers import InProcessWorker, delay_one_result, use_in_process_workers
from mock_unity.harness import MockBuild, is_alive

from unigym.core import plugins
from unigym.loops.callbacks.evaluation import EvaluationCallback


@pytest.fixture
def workers(monkeypatch):
    return use_in_process_workers(monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("appo", "Recall", {"memory": {"size": 32, "window": 4}, "rollout": 256, "batch_size": 64}),
        ("sac", "Probe", {"gym": {"kwargs": {"kind": "hybrid"}}, "warmup_steps": 200}),
        ("dqn", "Recall", {"frames": 3, "prioritized": {}, "warmup_steps": 200}),
    ],
)
def test_learns_from_workers(algorithm, env, settings, workers):
    run, summary = train(f"probes:{env}", algorithm, workers=3, target_reward=1, total_steps=20_000, **settings)
    assert summary["stopped_by"] == "target"
    assert len(workers) == 3 and all(len(worker.requests) > 2 for worker in workers)
    assert len(read_episodes(run)) == summary["episodes"]
    assert run_cli("--inference", "--max-episode", 5) == 0


def test_workers_collect_from_pettingzoo(workers):
    pytest.importorskip("mpe2")
    arguments = "-a appo --pettingzoo mpe2.simple_speaker_listener_v4 --workers 2 --gym-agents 1 --total-steps 1200"
    assert run_cli(*arguments.split(), "--set", "rollout=256", "--set", "evaluation.episodes=2") == 0
    behaviors = read_summary(list_runs()[0])["behaviors"]
    assert len(behaviors) == 2 and all(entry["best_return"] is not None for entry in behaviors.values())
    assert all(read_latest_checkpoint(list_runs()[0], name)["updates"] for name in behaviors)


@pytest.mark.slow
def test_workers_collect_from_unity_behaviors_that_appear_late(workers, tmp_path):
    build = MockBuild(tmp_path, "zoo")
    settings = ("--seed", 1, "--set", "rollout=256", "--set", "batch_size=64", "--target-reward", 0.7)
    assert run_cli("-a", "appo", "-e", build.executable, "--workers", 2, *settings, "--total-steps", 60_000) == 0
    assert read_summary(list_runs()[0])["stopped_by"] == "target"
    assert len(list(list_runs()[0].glob("*/policy.onnx"))) == 3
    assert len(build.read_events("start")) == 2 and not build.get_running_pids()


def test_stale_chunk_is_dropped_without_a_false_link(workers):
    def on_step(trainer):
        delay_one_result(workers[0], trainer.collector.receivers["agent"].version)
        storage = trainer.learners["agent"].buffer.storage
        indices = np.flatnonzero(storage.is_complete(np.arange(len(storage))))
        assert (storage.obs[0][storage.next_indices[indices]] - storage.obs[0][indices] == [0, 1]).all()

    arguments = "-a appo -g probes:Counting --workers 2 --gym-agents 2 --total-steps 1500 --set log_interval=1"
    arguments += " --set rollout=64 --set batch_size=32 --set epochs=1 --set max_lag=2"
    run, summary = train_with_probe(arguments, on_step)
    assert sum(read_metric(run, "collectors/dropped")) == 32
    assert 1 <= max(read_metric(run, "collectors/largest_lag")) <= 2
    assert {(value, length) for *_, value, length in read_episodes(run)} <= {(3, 3), (5, 5)}
    assert summary["steps"] < 1500 + 64


def test_workers_wait_for_the_learner_and_receive_only_changed_policy_weights(workers):
    unconsumed_counts = []

    def on_step(trainer):
        collected_count = sum(worker.host.target.collector.state.step_count for worker in workers)
        unconsumed_counts.append(collected_count - trainer.state.step_count)

    arguments = "-a dqn -g probes:Probe --workers 2 --total-steps 4000 --set steps_per_update=100"
    run, _ = train_with_probe(arguments, on_step)
    assert max(unconsumed_counts) == 2 * 256
    policies = [request.policies.get("agent") for request in workers[0].requests]
    sent = list(filter(None, policies))
    assert None in dropwhile(lambda policy: policy is None, policies)
    assert all(later is not earlier for earlier, later in pairwise(sent))
    weight_count = sum(tensor.numel() for tensor in read_latest_checkpoint(run)["weights"].values())
    assert sum(array.size for array in sent[0].weights.values()) < weight_count / 3
    assert workers[0].host.target.runners["agent"].model.algorithm.steps > 1000  # which determines epsilon


def test_curriculum_counts_only_the_current_lessons_episodes(workers):
    class ParameterReward(probes.Probe):
        def compute_reward(self, action):
            return self.options["reward"]

    until = {"measure": "reward", "threshold": 1.5, "episodes": 5, "smoothing": False}
    lessons = [{"value": 2, "until": until}, {"value": 1, "until": until}, {"value": 0}]
    run, summary = train(
        ParameterReward, "appo", workers=3, total_steps=3000, parameters={"reward": {"lessons": lessons}}
    )
    assert read_latest_checkpoint(run)["curriculum"]["lesson_indices"] == {"reward": 1}
    assert read_episodes(run)[-1][2] == summary["behaviors"]["agent"]["mean_return"] == 1


def test_all_workers_die_just_before_an_evaluation(workers):
    def on_step(trainer):
        if len(workers) == 2 and trainer.state.step_count > 1000:
            workers[0].is_dead = workers[1].is_dead = True
            find_callback(trainer, EvaluationCallback).next_step = 0

    run, summary = train_with_probe("-a appo -g probes:Probe --workers 2 --target-reward 1", on_step)
    assert summary["stopped_by"] == "target" and len(workers) == 4
    assert (run / "log.txt").read_text().count("was lost") == 2


def test_workers_that_never_start_end_the_run(workers, monkeypatch, capsys):
    monkeypatch.setattr(InProcessWorker, "is_dead", property(lambda _: True, lambda *_: None), raising=False)
    assert run_cli("-a", "appo", "-g", "probes:Probe", "--workers", 2) == 1
    assert "6 collectors died before any collected a step. The last: connection lost" in capsys.readouterr().err
    assert not list_runs()


def test_environment_error_ends_a_run_that_can_resume(workers, capsys):
    arguments = ("-a", "sac", "-g", "probes:Spy", "--gym-agents", 1, "--workers", 2, "--total-steps", 1300)
    assert run_cli(*arguments, "--set", "gym.kwargs.fault=nan") == 1
    assert "of agent is nan" in capsys.readouterr().err
    assert len(probes.read_events("close")) == len(probes.read_events("open"))
    logged = read_episodes(list_runs()[0])
    assert run_cli("--resume", "--set", "gym.kwargs.fault=none") == 0
    assert read_episodes(list_runs()[0])[: len(logged)] == logged and read_summary(list_runs()[0])["steps"] >= 1300
    seeds = [seed for seed, *_ in probes.read_events("reset")]
    assert len(set(seeds)) == len(seeds)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-a appo -g CartPole-v1 --workers 2 --set self_play={}", "has one agent"),
        ("-a qmix -g CartPole-v1 --workers 2", "has no teammates. Use dqn"),
        ("-g CartPole-v1 --set transformer=true --set memory=true", "one recurrent state"),
        ("-a appo -u --workers 2", "The editor cannot"),
        ("-a appo -g CartPole-v1 --workers 2 --record a.gif", "do not render"),
        ("-a appo -g CartPole-v1 --workers 99999", "less than or equal to 1024"),
        ("-a appo -g Cartpole-v1 --workers 2", "Did you mean: `CartPole`"),
    ],
)
def test_unsupported_combinations_are_rejected(arguments, message, workers, capsys):
    assert run_cli(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert not list_runs()


def test_missing_ray_reports_the_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ray", None)
    Path("sweep.yaml").write_text(json.dumps({"grid": {"gamma": [0.9]}}))
    for arguments in ("--ray local --workers 2", "--ray local --sweep sweep.yaml", "--ray local --seed 1,2"):
        assert run_cli("-a", "appo", "-g", "CartPole-v1", *arguments.split()) == 2
        assert "pip install" in capsys.readouterr().err
    assert train("probes:Probe", "appo", target_reward=1).summary["stopped_by"] == "target"


@pytest.mark.slow
def test_killed_subprocess_is_replaced_and_imports_the_plugin(monkeypatch):
    monkeypatch.setattr(plugins, "_plugin_modules", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("extras").mkdir()
    Path("extras/adds_spy.py").write_text("import gymnasium\ngymnasium.register('Added-v0', 'probes:Spy')")
    plugins.import_plugin(Path("extras/adds_spy.py"))

    def list_pids():
        return [int(pid) for (pid,) in probes.read_events("open")]

    def on_step(trainer):
        if trainer.state.step_count > 300 and len(set(list_pids())) == 1 and is_alive(list_pids()[0]):
            psutil.Process(list_pids()[0]).kill()

    _, summary = train_with_probe("-a appo -g Added-v0 --workers 1 --gym-agents 2 --total-steps 2000", on_step)
    assert summary["stopped_by"] == "steps"
    assert len(set(list_pids())) == 2 and not any(map(is_alive, list_pids()))


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_workers_warm_up_with_the_loaded_policy(algorithm, workers):
    settings = {"evaluation": {"episodes": 16, "confirm": 32, "interval": 256}, "warmup_steps": 128, "batch_size": 64}
    settings |= {"rollout": 256} if algorithm == "ppo" else {"epsilon_steps": 100}
    teacher, _ = train("probes:Probe", algorithm, total_steps=1500, learning_rate=0.01, **settings)
    run, _ = train("probes:Probe", algorithm, load=teacher, workers=1, warmup_steps=400, total_steps=400)
    assert np.mean([episode_return for _, _, episode_return, _ in read_episodes(run)]) > 0.8
