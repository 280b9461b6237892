"""Every algorithm trains, resumes and exports on a GPU."""

from functools import partial

import probes
import pytest
import torch
from helpers import list_single_agent_algorithms, train
from vector_envs import TensorCue

import unigym
from unigym.algorithms import algorithms

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def train_and_resume(env, algorithm, caplog, **settings):
    settings |= {"device": "cuda", "target_reward": 1, "evaluation": {"episodes": 16, "interval": 500}}
    run, _ = train(env, algorithm, **settings | {"total_steps": 1500, "target_reward": None})
    _, summary = unigym.train(env, resume=True, total_steps=60_000, target_reward=1)
    assert summary["stopped_by"] == "target"
    assert "capture failed" not in caplog.text
    assert unigym.evaluate(*unigym.export(run), env, episodes=16).mean_return == 1


@pytest.mark.parametrize("algorithm", list_single_agent_algorithms())
def test_each_algorithm_learns(algorithm, caplog):
    train_and_resume(partial(probes.Probe, algorithms[algorithm].actions[-1]), algorithm, caplog)


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac"])
@pytest.mark.parametrize(("env", "settings"), [(probes.ImageCue, {}), (probes.Recall, {"memory": {"window": 4}})])
def test_images_and_memory(algorithm, env, settings, caplog):
    train_and_resume(env, algorithm, caplog, **settings)


@pytest.mark.parametrize("algorithm", list_single_agent_algorithms())
def test_each_algorithm_learns_from_a_simulator_on_the_gpu(algorithm, caplog):
    kind = "discrete" if "discrete" in algorithms[algorithm].actions else "continuous"
    train_and_resume(partial(TensorCue, kind=kind, device="cuda"), algorithm, caplog)
    assert "stays on the simulator's device, cuda" in caplog.text
