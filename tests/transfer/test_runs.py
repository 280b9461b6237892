"""New runs that start from another run's weights, after a change of the scene, the networks or the algorithm."""

import shutil
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import read_latest_checkpoint, train
from in_process_workers import use_in_process_workers
from mock_unity import create_build

import unigym
from unigym.core.errors import UsageError

NO_EVALUATION = {"evaluation": {"episodes": 0}}


class Cue(gymnasium.Env):
    """The best action is the sign of the first value under `cue`, or with `is_continuous` that value."""

    def __init__(self, is_continuous=False, **sizes):
        self.observation_space = spaces.Dict({name: spaces.Box(-1, 1, (size,)) for name, size in sizes.items()})
        self.action_space = spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(2)
        self.is_continuous = is_continuous

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        cue = self.observation["cue"][0]
        reward = -abs(action[0] - cue) if self.is_continuous else action == (cue > 0)
        return self.observation, float(reward), True, False, {}


def train_on_cue(algorithm="ppo", sizes=None, is_continuous=False, **settings):
    def make_env():
        return Cue(is_continuous, **sizes or {"cue": 2})

    return train(make_env, algorithm, gym={"copies": 2, "processes": 0}, **NO_EVALUATION | settings).folder


def compute_actions(run, **extra):
    policy = unigym.load(run)
    actions = []
    for cue in np.linspace(-0.8, 0.8, 10):
        policy.reset()
        actions.append(policy({"cue": np.float32([cue, 0.3])} | extra))
    return np.array(actions)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    base_directory = tmp_path_factory.mktemp("runs")
    return train_on_cue(is_continuous=True, total_steps=700, rollout=128, batch_size=32, base_dir=base_directory)


def test_added_key_keeps_the_actions_and_is_reported(source, capsys):
    run = train_on_cue(sizes={"added": 3, "cue": 2}, is_continuous=True, load=source, total_steps=4)
    assert "Sensor added is new" in capsys.readouterr().out
    np.testing.assert_allclose(compute_actions(run, added=np.ones(3, np.float32)), compute_actions(source), atol=1e-6)


def test_algorithm_with_the_same_policy_takes_it_exactly(source):
    run = train_on_cue("trpo", is_continuous=True, load=source, total_steps=4)
    np.testing.assert_allclose(compute_actions(run), compute_actions(source), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "settings"), [("sac", {"hidden": [24]}), ("ppo", {"memory": {"window": 2}})])
def test_other_networks_are_distilled_even_if_the_run_stops_in_its_warm_up(source, algorithm, settings):
    run = train_on_cue(algorithm, is_continuous=True, load=source, distillation_steps=800, max_episode=300, **settings)
    expected = compute_actions(source)
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(compute_actions(run), expected, atol=0.15)


def test_distillation_that_cannot_run_is_rejected(source):
    with pytest.raises(
        UsageError, match=r"hidden was \[64, 64\] and is now \[8\]\), and cannot be distilled with frozen"
    ):
        train_on_cue(is_continuous=True, load=source, hidden=[8], frozen=True)
    assert not Path("runs").exists()


def test_workers_can_be_added_after_a_distillation(source, monkeypatch):
    workers = use_in_process_workers(monkeypatch)
    start = partial(train_on_cue, is_continuous=True, load=source, hidden=[8], distillation_steps=40, total_steps=200)
    with pytest.raises(UsageError, match="--resume with them"):
        start(workers=1)
    start()
    assert train_on_cue(is_continuous=True, resume=True, workers=1, total_steps=400)
    assert workers[-1].requests


def describe_behavior(size, branches=(2,), **options):
    return {"sensors": [{"name": f"VectorSensor_size{size}", "shape": [size]}], "branches": branches} | options


def train_on_scene(algorithm, scene, **settings):
    build = create_build("build", "layout", behaviors=scene, agents=4)
    options = {"hidden": [8], "rollout": 64, "batch_size": 32, "epochs": 1, "warmup_steps": 8}
    return train(None, algorithm, unity={"build": str(build)}, **options | settings).folder


def read_weights(run, behavior):
    return read_latest_checkpoint(run, f"{behavior}?team=0")["weights"]


@pytest.mark.slow
def test_behaviors_are_added_removed_and_frozen(capsys):
    source = train_on_scene("ppo", dict.fromkeys(["Kept", "Removed"], describe_behavior(2)), total_steps=200)
    scene = {"Kept": describe_behavior(2), "Added": describe_behavior(5)}
    run = train_on_scene("ppo", scene, load=source, behaviors={"Kept": {"frozen": True}}, total_steps=400)
    assert "Added?team=0 is not in" in capsys.readouterr().out
    assert read_latest_checkpoint(run, "Added?team=0")["updates"] > 0
    torch.testing.assert_close(read_weights(run, "Kept"), read_weights(source, "Kept"), atol=0, rtol=0)


@pytest.mark.slow
def test_team_keeps_its_critics_through_an_edit_and_trains_around_a_frozen_member():
    scene = {name: describe_behavior(2, group_size=2) for name in ("First", "Second")}
    source = train_on_scene("poca", scene, total_steps=300)
    scene["Second"] = describe_behavior(3, (3,), group_size=2)
    saved, current = (
        read_latest_checkpoint(run, "First?team=0")["team"]["weights"]
        for run in (source, train_on_scene("poca", scene, load=source, total_steps=16))
    )
    assert torch.equal(current["critic.head.0.weight"], saved["critic.head.0.weight"])
    expected = torch.zeros_like(current["critic.embed.1.weight"])
    expected[[0, 1, 3, 4, 6, 7, 8]] = saved["critic.embed.1.weight"]  # observations, actions and flags
    assert torch.equal(current["critic.embed.1.weight"], expected)

    options = {"behaviors": {"First": {"frozen": True}}, "critic_warmup_steps": 0, "total_steps": 300}
    run = train_on_scene("poca", scene, load=source, **options)
    torch.testing.assert_close(read_weights(run, "First"), read_weights(source, "First"), atol=0, rtol=0)
    assert read_weights(run, "Second")["actor.body.0.weight"][2].any()


def test_resume_loads_a_behavior_that_had_not_appeared():
    unity = {"build": create_build("build", "zoo", late=20), "restarts": 0}
    settings = {"unity": unity, "hidden": [8], **NO_EVALUATION}
    source, summary = train(None, name="source", total_steps=800, **settings)
    late_behavior = list(summary["behaviors"])[-1]
    run, summary = train(None, name="new", load=source, total_steps=10, seed=2, rollout=10_000, **settings)
    assert late_behavior not in summary["behaviors"]
    unigym.train(resume=True, name="new", total_steps=800)
    expected, actual = (read_latest_checkpoint(each, late_behavior)["weights"] for each in (source, run))
    assert actual["actor.body.0.weight"].equal(expected["actor.body.0.weight"])


@pytest.mark.parametrize("deleted_directory", ["", "agent"])
def test_resume_does_not_need_the_loaded_run(deleted_directory):
    source = train_on_cue(name="source", total_steps=20)
    run = train_on_cue(name="new", load=source, total_steps=20)
    shutil.rmtree(source / deleted_directory)
    assert read_latest_checkpoint(train_on_cue(resume=True, name=run.name, total_steps=40))["steps"] == 40


@pytest.mark.parametrize("algorithm", ["ppo", "trpo"])
def test_policy_is_held_during_the_critic_warm_up(algorithm):
    settings = {"rollout": 32, "batch_size": 32, "critic_warmup_steps": 100, "normalize": False}
    runs = [train_on_cue(algorithm, name=f"run{count}", total_steps=count, **settings) for count in (2, 140, 300)]
    initial, held, trained = (read_latest_checkpoint(run)["weights"]["actor.body.0.weight"] for run in runs)
    assert read_latest_checkpoint(runs[1])["updates"]
    assert held.equal(initial) and not trained.equal(initial)
