"""Collectors and sweeps on real Ray clusters, all on loopback. benchmarks/cluster.py isolates the nodes."""

import ipaddress
import os
import secrets
import signal
import socket
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from collector_probes import read_metric, train_with_probe
from helpers import (
    TESTS,
    list_runs,
    read_episodes,
    read_latest_checkpoint,
    read_summary,
    run_cli,
    start_cli,
    wait_for_exit,
)
from inline_jobs import run_jobs_inline
from mock_unity.harness import MockBuild, is_alive, wait_until

from unigym.core import interrupts
from unigym.experiments.sweeps.controller import SweepController
from unigym.experiments.sweeps.state import SweepState
from unigym.parallel import pool
from unigym.parallel.ray_cluster import NO_TPU, restrict_to_loopback
from unigym.parallel.scheduler import JobScheduler
from unigym.parallel.shipment import upload_shipment

pytest.importorskip("ray")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="multi-node Ray requires Linux")]

SLOW_WRAPPER = """
import time, gymnasium
class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.005)  # which leaves the CPU to the nodes that are starting
        return self.env.step(action)
"""


@pytest.fixture(scope="module", autouse=True)
def isolated_ray_environment():
    # pytest's directories are too long for socket paths.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        patch.setenv("RAY_TMPDIR", directory)
        yield


@pytest.fixture(scope="module")
def cluster():
    """A head node with one CPU."""
    with restrict_to_loopback():
        from ray.cluster_utils import Cluster

        health_checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        head_options = {"resources": dict(NO_TPU), "no_monitor": True, "_system_config": health_checks}
        cluster = Cluster(initialize_head=True, head_node_args=head_options, shutdown_at_exit=False)
        try:
            yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture
def hide_driver_files(monkeypatch):
    """Delete the shipped files and the marker of the base directory, so that the nodes must use their copies."""

    @contextmanager
    def upload_and_delete(shipment):
        with upload_shipment(shipment) as manifest:
            for path in map(Path, manifest.stamps):
                if path.is_relative_to(Path.cwd()):
                    path.unlink()
            yield manifest

    monkeypatch.setattr(pool, "upload_shipment", upload_and_delete)


def count_actor_processes():
    count = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            count += "".join(process.cmdline()).startswith(("ray::Host", "ray::_SubprocessHost"))
    return count


def test_wrong_address_is_rejected_immediately(capsys):
    with socket.socket() as unconnectable_socket:
        unconnectable_socket.bind(("127.0.0.1", 0))
        for address, status in (("nonsense", 2), (f"127.0.0.1:{unconnectable_socket.getsockname()[1]}", 1)):
            assert run_cli("-a", "appo", "-g", "CartPole-v1", "--workers", 1, "--ray", address) == status
            assert address in capsys.readouterr().err
    assert not list_runs()


def test_nodes_join_and_die_during_training(cluster, hide_driver_files, monkeypatch):
    nodes, live_counts = [], []

    def change_cluster(trainer):
        """Add a node, kill it once it has a worker, and add another once the loss is detected."""
        live_count = len(trainer.collector.live_handles)
        if live_count != (live_counts or [0])[-1]:
            live_counts.append(live_count)
            if live_count == 1:
                nodes.append(cluster.add_node(resources=dict(NO_TPU)))
            elif len(nodes) == 1:
                assert count_actor_processes() == 2
                cluster.remove_node(nodes[0], allow_graceful=False)
            else:
                trainer.state.request_stop("steps")

    Path("slow.py").write_text(SLOW_WRAPPER)
    monkeypatch.syspath_prepend(Path.cwd())
    arguments = (
        "-a appo -g CartPole-v1 --workers 2 --target-reward none --set gym.wrappers=[slow:Slow] --gym-agents 4 "
        f"--set evaluation.episodes=0 --set rollout=128 --ray {cluster.address}"
    )
    try:
        run_directory, _ = train_with_probe(arguments, change_cluster)
    finally:
        for node in nodes[1:]:
            cluster.remove_node(node)
    assert live_counts == [1, 2, 1, 2] and read_latest_checkpoint(run_directory)["updates"]
    assert "was lost" in (run_directory / "log.txt").read_text()
    assert max(read_metric(run_directory, "collectors/largest_lag")) <= 4
    wait_until(lambda: not count_actor_processes())


def test_interrupted_sweep_resumes_and_ranks_its_trials(cluster, hide_driver_files, monkeypatch, capsys):
    def interrupt_second_trial(controller, trial, report):
        if trial.name == "s-trial2" and not trial.steps:  # once, since a second interrupt does not wait for the files
            interrupts.request_interrupt(signal.SIGINT)
        return record_report(controller, trial, report)

    record_report = SweepController._record_report
    Path("sweep.yaml").write_text(
        "grid: {learning_rate: [1e-2, 6e-3, 1e-9], hidden: [[16]]}\nstop_early: true\nconfirm: 0"
    )
    arguments = (
        "-g probes:Probe --total-steps 4500 --set rollout=128 --set batch_size=128 --set evaluation.episodes=0 "
        f"--sweep sweep.yaml --ray {cluster.address} --seed 1 -n s"
    )
    with monkeypatch.context() as patch:
        patch.setattr(SweepController, "_record_report", interrupt_second_trial)
        assert run_cli(*arguments.split()) == 130
    directory = Path("runs/sweeps/s")
    assert [trial.state for trial in SweepState.load(directory).trials] == ["finished", "unfinished"]
    assert read_summary(list_runs()[1])["stopped_by"] == "interrupt"
    assert (list_runs()[1] / "log.xlsx").is_file() and not list(Path("runs").glob(".*"))
    first_summary, second_episodes = read_summary(list_runs()[0]), read_episodes(list_runs()[1])

    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    assert run_cli("--sweep", "sweep.yaml", "--resume", "--set", "ray=none") == 0
    assert read_summary(list_runs()[0]) == first_summary
    assert read_episodes(list_runs()[1])[: len(second_episodes)] == second_episodes
    best, *_, worst = SweepState.load(directory).rank_trials()
    assert best.score > 0.9 and (worst.name, worst.state) == ("s-trial3", "stopped early")
    assert read_summary(list_runs()[2])["steps"] < 1750
    assert "stopped early" in capsys.readouterr().out and "s-trial3" in (directory / "report.html").read_text("utf-8")
    assert yaml.safe_load((directory / "config.yaml").read_text())["learning_rate"] == best.values["learning_rate"]
    assert run_cli("-c", directory / "config.yaml", "--total-steps", 200) == 0
    wait_until(lambda: not count_actor_processes())


def test_local_ray_binds_to_loopback_and_exits_with_a_killed_learner(tmp_path):
    build = MockBuild(tmp_path, "swarm")
    arguments = ("-a", "appo", "-e", build.executable, "--workers", 1, "--ray", "local")
    python_path = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
    learner = start_cli(*arguments, "--set", "checkpoints.steps=1000", PYTHONPATH=python_path)
    try:
        wait_until(lambda: learner.poll() is not None or len(list(Path("runs").rglob("checkpoint-*.pt"))) > 1, 200)
        assert learner.poll() is None, wait_for_exit(learner)
        processes = [psutil.Process(learner.pid), *psutil.Process(learner.pid).children(recursive=True)]
        commands = {process: " ".join(process.cmdline()) for process in processes}
        connections = [connection for process in processes for connection in process.net_connections()]
    finally:
        learner.kill()
        wait_for_exit(learner)
    assert "gcs_server" in str(commands) and "dashboard.py" not in str(commands)
    endpoints = [endpoint for connection in connections for endpoint in (connection.laddr, connection.raddr)]
    addresses = {ipaddress.ip_address(endpoint.ip) for endpoint in endpoints if endpoint}
    assert addresses and all((getattr(address, "ipv4_mapped", None) or address).is_loopback for address in addresses)
    ray_agents = [process for process in processes if "Agent" in commands[process]]  # these take a minute to exit
    wait_until(lambda: not any(is_alive(process.pid) for process in processes if process not in ray_agents))
    assert not build.get_running_pids()
    for process in ray_agents:
        with suppress(psutil.Error):
            process.kill()

    assert run_cli("--resume", "--set", "ray=none", "--workers", 0, "--total-steps", 100) == 0
    assert read_summary(list_runs()[0])["steps"] >= 1000
