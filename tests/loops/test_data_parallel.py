"""Two learners on Gloo, compared with one."""

import sys
import threading
from contextlib import ExitStack, nullcontext
from functools import cache, partial
from ipaddress import ip_address

import numpy as np
import psutil
import pytest
import torch
from helpers import have_same_weights, list_runs, read_latest_checkpoint, read_summary, run_cli, train
from learner_probes import FaultyWorker, RankProbe
from probes import Probe, Recall
from team_probes import GrowingTeam
from vector_envs import TensorCue

import unigym
from unigym.core import machine
from unigym.core.errors import UnigymError, UsageError
from unigym.core.types import Sensor, Spec
from unigym.loops.learners import data_parallel
from unigym.loops.learners.shards import split_batch
from unigym.loops.learners.updates import Update
from unigym.loops.models import create_model
from unigym.parallel.pool import WorkerPool
from unigym.settings.config import Config
from unigym.settings.layers import Layer
from unigym.settings.run import RunSettings

pytestmark = pytest.mark.slow

# 15 rows, or 5 windows of 3, do not divide evenly.
SMALL = {"hidden": [8], "batch_size": 15, "total_steps": 160, "warmup_steps": 32, "gym": {"copies": 2}}
SMALL |= {"evaluation": {"episodes": 0}, "max_grad_norm": 0.1, "device": "cpu"}
ON_POLICY, OFF_POLICY = SMALL | {"rollout": 60, "epochs": 2}, SMALL | {"steps_per_update": 8}
BATCH = {"memory": torch.zeros(6, 0), "weight": torch.ones(6)}


@pytest.fixture(scope="module")
def open_ranks():
    run = RunSettings(learners=2, threads=1)
    with WorkerPool() as pool, ExitStack() as stack:
        yield cache(lambda: stack.enter_context(data_parallel.open_learner_ranks(pool, run)))


@pytest.fixture
def ranks(open_ranks, monkeypatch):
    """Runs use these ranks too. The next test gets the same worker process, unless it was terminated."""
    ranks = open_ranks()
    monkeypatch.setattr(data_parallel, "open_learner_ranks", lambda *_: nullcontext(ranks))
    yield ranks
    if ranks.error:
        open_ranks.cache_clear()


def create_probe_update(ranks, algorithm_class):
    config, spec = Config([Layer("test", {"hidden": [4], "device": "cpu"})]), Spec((Sensor("x", "vector", (1,)),), 1)
    model = create_model("agent", spec, config.default_behavior, config.run)
    model.algorithm = algorithm_class(spec, model.settings)
    ranks.attach_model(model)
    return model.algorithm, partial(model.distribute_update(model, Update((), returns_errors=True)), BATCH)


@pytest.mark.parametrize(
    ("env", "algorithm", "settings"),
    [
        (Probe, "ppo", ON_POLICY | {"target_kl": 1e-5, "learning_rate_schedule": "linear"}),
        (Probe, "trpo", ON_POLICY | {"capture": False}),
        (Recall, "sac", OFF_POLICY | {"memory": {"size": 4, "window": 3}, "prioritized": {}}),
        (TensorCue, "ppo", ON_POLICY | {"gym": {"buffers": "device"}, "target_kl": 1e-5, "total_steps": 600}),
        (GrowingTeam, "poca", ON_POLICY | {"backend": "pettingzoo", "total_steps": 300, "gym": {"copies": 1}}),
    ],
)
def test_two_learners_match_one(ranks, env, algorithm, settings, capture_results, monkeypatch):
    one = train(env, algorithm, name="one", **settings).folder
    sizes, all_reduce = [], ranks.group.all_reduce
    monkeypatch.setattr(ranks.group, "all_reduce", lambda tensor: (sizes.append(tensor.numel()), all_reduce(tensor)))
    two = train(env, algorithm, name="two", learners=2, **settings).folder
    expected, actual = read_latest_checkpoint(one), read_latest_checkpoint(two)
    assert len(sizes) >= actual["updates"] == expected["updates"] >= 4
    torch.testing.assert_close(actual["weights"], expected["weights"], rtol=1e-4, atol=1e-5)
    shard_functions = [function for function in capture_results if "_update_shard" in repr(function.function)]
    assert {function.is_captured for function in shard_functions} == {settings.get("capture", True)}


def test_batch_of_a_growing_team_keeps_a_window_for_each_rank(ranks):
    settings = {"backend": "pettingzoo", "total_steps": 300, "gym": {"copies": 1}, "capture": False, "batch_size": 48}
    _, summary = train(GrowingTeam, "poca", learners=2, memory={"size": 4, "window": 12}, **ON_POLICY | settings)
    assert summary["stopped_by"] == "steps"


def test_cloning_between_updates_reaches_the_other_rank(ranks):
    expert = train(Probe, name="expert", **ON_POLICY).folder
    settings = ON_POLICY | {"demo": expert, "demo_episodes": 8, "cloning": {"warm_start": 2}}
    one, two = (train(Probe, name=f"run{count}", learners=count, **settings).folder for count in (1, 2))
    torch.testing.assert_close(*(read_latest_checkpoint(run)["weights"] for run in (one, two)), rtol=1e-4, atol=1e-5)


def test_resume_is_exact_with_noise_in_the_update(ranks):
    env, settings = partial(Probe, "continuous"), OFF_POLICY | {"learners": 2}
    complete = train(env, "sac", name="complete", **settings | {"total_steps": 240}).folder
    resumed = train(env, "sac", name="resumed", **settings).folder
    train(env, "sac", name="resumed", resume=True, total_steps=240)
    assert have_same_weights(complete, resumed)


def test_ranks_have_independent_noise_and_the_same_python_attributes(ranks):
    algorithm, run_update = create_probe_update(ranks, RankProbe)
    first = run_update()
    algorithm.coefficient = 3.0
    second = run_update()
    assert (first["coefficient"], second["coefficient"]) == (1, 3)
    assert len({*first["error"].tolist(), *second["error"].tolist()}) == 12


def test_ranks_listen_on_loopback_only(ranks):
    for process in (psutil.Process(), psutil.Process(ranks.workers[0].client.process.pid)):
        processes = [process, *process.children()]  # on Windows, a virtual environment's Python is a launcher
        addresses = {c.laddr.ip for each in processes for c in each.net_connections() if c.status == psutil.CONN_LISTEN}
        assert addresses and all(ip_address(address).is_loopback for address in addresses)


def test_unsupported_models_are_rejected(ranks):
    def create_with(create_attribute):
        def create_algorithm(spec, settings):
            algorithm = RankProbe(spec, settings)
            algorithm.attribute = create_attribute()
            return algorithm

        return create_algorithm

    with pytest.raises(UsageError, match="exceeds the 1 windows of 8 rows"):
        train(Recall, learners=2, **ON_POLICY | {"memory": {"size": 4, "window": 8}})
    assert not list_runs()
    with pytest.raises(UsageError, match=r"self\.adam"):
        create_probe_update(ranks, create_with(partial(object.__new__, torch.optim.SGD)))
    with pytest.raises(UsageError, match="must pickle RankProbe"):
        create_probe_update(ranks, create_with(threading.Lock))[1]()


def test_more_learners_than_fit_in_memory_are_rejected(monkeypatch, capsys):
    monkeypatch.setattr(machine, "get_memory_limit", lambda: 2**32)
    monkeypatch.setattr(WorkerPool, "start_worker", pytest.fail)
    assert run_cli("-g", "probes:Probe", "--learners", 100) == 2
    assert "learners=100 exceeds the 16 processes" in capsys.readouterr().err


@pytest.mark.parametrize("rank_count", [1, 2, 3, 7])
def test_shards_partition_the_windows(rank_count):
    windows = torch.arange(7)
    batch = {"memory": windows, "obs0": windows.repeat_interleave(4), "next_obs0": windows.repeat_interleave(6)}
    shards = split_batch(batch, rank_count)
    assert np.concatenate([shard.arrays["memory"] for shard in shards]).tolist() == windows.tolist()
    for arrays, fraction in shards:
        assert fraction == len(arrays["memory"]) / 7 and abs(fraction - 1 / rank_count) < 1 / 7
        assert arrays["obs0"].tolist() == arrays["memory"].repeat(4).tolist()
        assert arrays["next_obs0"].tolist() == arrays["memory"].repeat(6).tolist()


def test_killed_rank_ends_the_run_with_a_checkpoint(ranks):
    class KillWorker(unigym.Callback):
        def on_step(self, state):
            if state.step_count == 120:
                ranks.workers[0].client.process.kill()

    with pytest.raises(UnigymError, match=r"Learner 1 failed\. A worker process died"):
        train("probes:Probe", "dqn", learners=2, callbacks=[KillWorker()], **OFF_POLICY | {"total_steps": 1000})
    (run_directory,) = list_runs()
    checkpoint = read_latest_checkpoint(run_directory)
    assert checkpoint["steps"] >= 120 and checkpoint["updates"] == 8
    assert run_cli("--resume", "-g", "probes:Probe", "--learners", 1, "--total-steps", 300) == 0
    assert read_summary(run_directory)["steps"] == 300 and read_latest_checkpoint(run_directory)["updates"] > 8


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exception", "(?s)Learner 1 failed.*a bug in the update"),
        pytest.param(
            "suspension", "did not respond", marks=pytest.mark.skipif(sys.platform == "win32", reason="POSIX")
        ),
    ],
)
def test_faulty_rank_is_terminated_and_leaves_the_weights(ranks, fault, message, monkeypatch):
    algorithm, run_update = create_probe_update(ranks, FaultyWorker)
    run_update()
    algorithm.fault, weights = fault, algorithm.optimizer.flat.clone()
    if fault == "suspension":
        monkeypatch.setattr(data_parallel, "_FAILURE_REPORT_SECONDS", 0)
        ranks.group.timeout /= 100
    with pytest.raises(UnigymError, match=message):
        run_update()
    assert ranks.workers[0].client.process.poll() is not None
    assert torch.equal(algorithm.optimizer.flat, weights)
