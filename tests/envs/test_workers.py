"""Environments in other processes and under other Pythons.

UNIGYM_OLD_PYTHON is the path of a Python 3.8 with numpy, gymnasium and pettingzoo.
UNIGYM_PYTHONS lists more interpreters in the format of PATH. The gym, pogema and nmmo tests use these.
"""

import json
import logging
import os
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers import TESTS, list_runs, read_latest_checkpoint, read_sheet, run_cli, train

import unigym
from unigym.core.errors import UnigymError, UsageError
from unigym.core.parameters import Uniform
from unigym.core.types import Actions
from unigym.envs.backend import EnvironmentRequest
from unigym.envs.gym.environment import GymEnv
from unigym.loops.backends import open_environment
from unigym.settings.run import RunSettings

OLD_PYTHON = os.environ.get("UNIGYM_OLD_PYTHON")
OTHER_PYTHONS = list(filter(None, [OLD_PYTHON, *os.environ.get("UNIGYM_PYTHONS", "").split(os.pathsep)]))
requires_old_python = pytest.mark.skipif(not OLD_PYTHON, reason="UNIGYM_OLD_PYTHON is not set")
NO_EVALUATION = {"evaluation": {"episodes": 0}}


@pytest.fixture(autouse=True)
def copy_env_module(tmp_path, monkeypatch):
    (tmp_path / "numpy_envs.py").write_bytes((TESTS / "numpy_envs.py").read_bytes())
    monkeypatch.delenv("PYTHONPATH", raising=False)


@cache
def find_python_with(module):
    code = f"import importlib.util, sys; sys.exit(not importlib.util.find_spec('{module}'))"
    matches = (python for python in OTHER_PYTHONS if not subprocess.call([python, "-c", code]))
    return next(matches, None) or pytest.skip(f"no Python in UNIGYM_PYTHONS has {module}")


def open_env(backend="gym", **gym):
    return closing(open_environment(EnvironmentRequest(RunSettings(backend=backend, gym=gym), "train", 0, Path())))


def step_env(env, copies=1):
    env.send({"agent": Actions(np.zeros((copies, 0), np.float32), np.zeros((copies, 1), np.int64))})
    return env.receive()["agent"]


@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS])
def test_legacy_api_under_each_python(python):
    with open_env(id="numpy_envs:LegacyApi", python=python) as env:
        env.reset()
        steps = [step_env(env) for _ in range(6)]
        assert env.render().shape == (4, 5, 3)
        assert env.collect_statistics() == {"time": 3, "has/torch": python == sys.executable}
        assert env.collect_statistics() == {}
    assert [(ended.obs[0][0, :2].tolist(), ended.terminal[0]) for ended, _ in steps if ended.size] == [
        ([0, 3], False),
        ([1, 3], True),
    ]
    assert steps[0].deciding.obs[0].flags.writeable


@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS])
def test_pettingzoo_and_samplers_under_each_python(python):
    with open_env("pettingzoo", id="numpy_envs:Lifespans", python=python, copies=2) as env:
        env.set_parameters({"level": Uniform(sampler="uniform", low=5, high=6)})
        levels = env.reset()["ant"].deciding.obs[0][:, 0]
    assert len(set(levels)) == 2 and (levels // 1 == 5).all()


@pytest.mark.parametrize(
    ("fault", "message"), [("raise", "ZeroDivisionError"), ("crash", "in step"), ("exit", "code 3")]
)
def test_dead_worker_is_restarted_until_the_restart_limit(fault, message, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("unigym"), "propagate", True)
    with open_env(id="numpy_envs:LegacyApi", processes=1, restarts=1, kwargs={"fault": fault, "fault_step": 2}) as env:
        env.reset()
        step_env(env)
        ended, deciding = step_env(env)
        assert not ended.size and deciding.first.all()
        assert message in caplog.text
        step_env(env)
        with pytest.raises(UnigymError, match=message):
            step_env(env)


def test_killed_worker_does_not_affect_other_workers():
    with open_env(id="numpy_envs:LegacyApi", processes=2, copies=2) as env:
        env.reset()
        env.workers[0].process.kill()
        assert (env.collect_statistics(), env.state_dict()) == ({}, None)
        assert step_env(env, 2).deciding.first.tolist() == [True, False]


def test_no_transition_or_episode_spans_a_restart():
    gym = {"copies": 1, "processes": 1, "kwargs": {"fault": "raise", "fault_step": 8}}
    directory, _ = train("numpy_envs:LegacyApi", "dqn", gym=gym, total_steps=20, **NO_EVALUATION)
    columns = read_latest_checkpoint(directory)["learner_state"]["buffer"]["storage"]["columns"]
    observations, links = np.asarray(columns["obs0"]), np.asarray(columns["next"])
    assert (observations[links[links >= 0]] - observations[links >= 0]).tolist() == [[0, 1, 0]] * 18
    assert [(row["return"], row["length"]) for row in read_sheet(directory)] == [(3, 3)] * 5
    assert "ZeroDivisionError" in (directory / "log.txt").read_text()


def test_info_values_are_logged_in_training_and_inference():
    directory, _ = train("numpy_envs:LegacyApi", gym={"copies": 1}, total_steps=10, **NO_EVALUATION)
    assert json.loads((directory / "summary.json").read_text())["environment"]["time"] == 3
    assert [row["value"] for row in read_sheet(directory, "metrics") if row["name"] == "environment/time"] == [3]
    assert "time 3" in (directory / "log.txt").read_text()
    assert unigym.play(directory, max_episode=2).summary["environment"]["time"] == 3


def test_invalid_python_or_module_creates_no_run():
    with pytest.raises(UsageError, match="Cannot run"):
        train("numpy_envs:LegacyApi", gym={"python": "no/such/python"})
    with pytest.raises(UsageError, match="Cannot load 'nowhere'"):
        train("nowhere:LegacyApi", gym={"python": sys.executable})
    with pytest.raises(UsageError, match="cannot be sent"):
        train(lambda: None, gym={"python": sys.executable})
    assert not list_runs()


@pytest.mark.parametrize("python", [sys.executable, *OTHER_PYTHONS])
def test_global_generators_are_seeded_in_each_worker(python):
    with open_env(id="numpy_envs:GlobalRandom", python=python, copies=2, processes=2) as env:
        samples = env.reset()["agent"].deciding.obs[0]
        env.reseed(5)
        reseeded = env.reset()["agent"].deciding.obs[0]
        env.reseed(5)
        assert env.reset()["agent"].deciding.obs[0].tolist() == reseeded.tolist()
    assert (samples[0] != samples[1]).all() and (samples[:, 1:] != reseeded[:, 1:]).all()
    with open_env(id="numpy_envs:GlobalRandom", python=python) as env:
        assert env.reset()["agent"].deciding.obs[0].tolist() == samples[:1].tolist()


def test_torch_is_seeded_in_a_worker_that_imports_it():
    # A mock module, since importing PyTorch takes seconds.
    Path("modules").mkdir()
    Path("modules/torch.py").write_text("seeds = []\nmanual_seed = seeds.append")
    Path("modules/seeded.py").write_text(
        "import torch, numpy_envs\n"
        "class Seeded(numpy_envs.LegacyApi):\n"
        "    def __init__(self): super().__init__(); self.seed_count = len(torch.seeds)\n"
        "    def get_observation(self): return [self.seed_count, len(torch.seeds), 0]"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", "modules")
        with open_env(id="seeded:Seeded", python=sys.executable) as env:
            assert env.reset()["agent"].deciding.obs[0].tolist() == [[1, 1, 0]]


@requires_old_python
@pytest.mark.slow
def test_gymnasium_trains_resumes_and_plays_under_python_3_8(monkeypatch):
    assert subprocess.check_output([OLD_PYTHON, "-V"], text=True).startswith("Python 3.8.")
    gym = {"python": OLD_PYTHON, "copies": 2, "wrappers": ["NormalizeObservation", "NormalizeReward"]}
    settings = {"name": "old", "gym": gym, "rollout": 32, "batch_size": 16, "evaluation": {"episodes": 1}}
    settings |= {"capture": False}
    restored_steps, load_state_dict = [], GymEnv.load_state_dict

    def record_restored_steps(env, state):
        restored_steps.append(load_state_dict(env, state))
        return restored_steps[-1]

    monkeypatch.setattr(GymEnv, "load_state_dict", record_restored_steps)
    train("CartPole-v1", total_steps=128, **settings)
    directory, _ = train("CartPole-v1", total_steps=256, resume=True, **settings)
    assert [steps["agent"].deciding.size for steps in restored_steps] == [2]
    statistics = read_latest_checkpoint(directory)["interface"]["wrapper_statistics"]
    assert statistics["return_rms.0"]["count"] == pytest.approx(128, abs=0.01)
    assert {row["return"] - row["length"] for row in read_sheet(directory)} == {0}
    assert unigym.play(directory, max_episode=2).summary["behaviors"]["agent"]["mean_return"] >= 8


@requires_old_python
def test_pettingzoo_wrappers_work_under_python_3_8():
    Path("wrapped.py").write_text(
        "import numpy_envs\n"
        "from pettingzoo.utils.wrappers import BaseParallelWrapper\n"
        "def parallel_env():\n"
        "    env = numpy_envs.Lifespans()\n"
        "    env.metadata, env.action_masks = {}, lambda agent: [1, 0, 1]\n"
        "    return BaseParallelWrapper(env)"
    )
    with open_env("pettingzoo", id="wrapped", python=OLD_PYTHON) as env:
        assert env.reset()["ant"].deciding.mask.tolist() == [[1, 0, 1]] * 2


@pytest.mark.slow
def test_cartpole_learns_under_gym():
    gym = {"python": find_python_with("gym")}
    assert train("CartPole-v1", gym=gym, target_reward=150, total_steps=50_000).summary["stopped_by"] == "target"


@pytest.mark.parametrize(("env_id", "metric"), [("pogema", "ISR"), ("nmmo", "lifetime")])
@pytest.mark.slow
def test_builtin_environment_trains_and_records_a_video(env_id, metric):
    arguments = ["--pettingzoo", env_id, "--env-python", find_python_with(env_id)]
    arguments += ["--gym-agents", 1, "--set=evaluation.episodes=0"]
    arguments += ["--set=gym.kwargs.HORIZON=8", "--set=gym.kwargs.MAP_N=1"] if env_id == "nmmo" else []
    assert run_cli(*arguments, "--total-steps", 1100, "--set=rollout=512") == 0
    assert metric in json.loads((list_runs()[0] / "summary.json").read_text())["environment"]
    arguments += ["--set=gym.kwargs.replays=replays"] if env_id == "nmmo" else []
    assert run_cli(*arguments, "--inference", "--max-episode", 2, "--record", "video.gif") == 0
    assert Path("video.gif").stat().st_size
    assert env_id != "nmmo" or list(Path("replays").glob("*.replay.lzma"))
