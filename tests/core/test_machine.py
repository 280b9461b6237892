"""Thread counts, device selection and memory limits."""

import runpy
import sys

import psutil
import pytest
import torch

import unigym
from unigym.algorithms.model import Model
from unigym.core import machine
from unigym.core.errors import UsageError
from unigym.core.types import Sensor, Spec
from unigym.settings.config import Config


@pytest.fixture(autouse=True)
def clear_thread_variables(monkeypatch):
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(variable, raising=False)


def test_thread_count_and_device_depend_on_model_size(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr(machine, "get_core_count", lambda: 2)
    assert (machine.choose_thread_count(2e6), machine.choose_device("auto", 2e6).type) == (1, "cpu")
    assert (machine.choose_thread_count(1e9), machine.choose_device("auto", 1e9).type) == (2, "cuda")


@pytest.mark.parametrize(("shape", "expected"), [((7, 7, 3), 1), ((84, 84, 3), 2)])
def test_only_large_images_get_more_threads(monkeypatch, shape, expected):
    monkeypatch.setattr(machine, "get_core_count", lambda: 2)
    spec = Spec((Sensor("image", "image", shape, "uint8"),), 0, (3,))
    assert Model("agent", spec, *Config([]).get_behavior_config("agent", spec), "cpu").thread_count == expected


@pytest.mark.parametrize(
    ("variables", "expected"), [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, None)]
)
def test_import_limits_spin_waiting_unless_the_user_has_configured_it(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", environment := dict(variables))
    runpy.run_path(unigym.__file__)
    assert environment.get("GOMP_SPINCOUNT") == expected


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("OMP_NUM_THREADS", "1", 1),
        ("OMP_NUM_THREADS", "2,1", 2),
        ("MKL_NUM_THREADS", "3", 3),
        ("OMP_NUM_THREADS", "", 4),
    ],
)
def test_thread_variables_limit_the_default(monkeypatch, variable, value, expected):
    monkeypatch.setattr(machine, "get_core_count", lambda: 4)
    monkeypatch.setenv(variable, value)
    assert machine.choose_thread_count(1e9) == expected


def test_caller_thread_count_is_a_limit_and_is_restored(monkeypatch):
    monkeypatch.setattr(machine, "get_core_count", lambda: 4)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 4)
    with machine.preserve_thread_count():
        torch.set_num_threads(1)
        with machine.preserve_thread_count():
            assert machine.choose_thread_count(1e9) == 1
            torch.set_num_threads(2)
        assert torch.get_num_threads() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_replay_buffer_above_the_address_space_limit_is_an_error():
    process = psutil.Process()
    previous_limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**9, previous_limits[1]))
    try:
        assert 0.9e9 < machine.get_memory_limit() < 1.1e9
        with pytest.raises(UsageError, match="--set capacity="):
            unigym.train("CartPole-v1", algorithm="dqn", capacity=20_000_000, device="cpu")
    finally:
        process.rlimit(psutil.RLIMIT_AS, previous_limits)
