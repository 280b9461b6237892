"""Reward modules: when they are computed, and what they reward."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import probes
import pytest
import torch
from demo_probes import SMALL, SPECS, create_cue_recordings, create_episode
from helpers import run_cli, train

import unigym
from unigym.algorithms.rewards import reward_modules
from unigym.algorithms.rewards.base import Likeness, Novelty, Reward
from unigym.buffers.batches import get_predecessors
from unigym.buffers.demonstrations import Demonstrations
from unigym.buffers.storage import LinkedStorage
from unigym.core.recordings import Recording
from unigym.core.timer import PhaseTimer
from unigym.core.types import Rows, Sensor, Spec
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.state import TrainerState
from unigym.settings.config import Config
from unigym.settings.layers import Layer


@pytest.fixture
def register_module(monkeypatch):
    monkeypatch.setattr(reward_modules, "components", dict(reward_modules.components))
    return reward_modules.register


def create_learner(spec, recordings=(), **settings):
    config = Config([Layer("test", settings | ({"demo": "mock"} if recordings else {}))])
    learners = LearnerGroup(config, TrainerState(PhaseTimer()))
    learner = learners.get_or_create_learner("agent", {"agent": spec})
    if recordings:
        learner.objectives.set_demonstrations(Demonstrations(Recording.concatenate(recordings), spec, learner.settings))
    return learner


def add_row(learner, observation, first=False, terminal=False):
    mask, flags = np.ones((1, sum(learner.model.spec.branches)), bool), (np.array([first]), np.array([terminal]))
    rows = Rows(np.zeros(1, int), (np.float32([observation]),), np.float32([100]), *flags, mask)
    learner.buffer.add(rows, None, ended=terminal)
    if not terminal:
        learner.buffer.write_actions(rows, {"discrete": learner.rng.integers(2, size=(1, 1))})


def test_replay_rewards_are_recomputed_over_all_n_steps(register_module):
    @register_module("scaled")
    class Scaled(Reward):
        factor = torch.ones(())

        def forward(self, batch):
            return self.factor * batch.next_seen.obs[0][:, 0]

    learner = create_learner(
        SPECS["discrete"], algorithm="dqn", gamma=0.5, n_step=2, rewards={"scaled": {"strength": 2}}
    )
    (
        add_row(learner, [0], first=True),
        add_row(learner, [1]),
        add_row(learner, [2]),
        add_row(learner, [4], terminal=True),
    )
    for factor in (1, 3):
        Scaled.factor.fill_(factor)
        starts = np.arange(3)
        arrays = learner._complete_batches(learner.buffer.gather(starts, 0), learner.buffer.storage, starts, 1)
        assert arrays["reward"][0].tolist() == [150 + 4 * factor, 150 + 8 * factor, 100 + 8 * factor]
    assert learner.buffer.storage.reward[:4].tolist() == [100] * 4


@pytest.mark.parametrize("base", [Novelty, Likeness])
def test_constant_score_does_not_bias_termination(base, register_module):
    register_module("constant")(type("Constant", (base,), {"forward": lambda _, batch: batch.terminal * 0 + 3}))
    learner = create_learner(SPECS["discrete"], create_cue_recordings("discrete"), gamma=0.9, rewards={"constant": {}})
    add_row(learner, [0], first=True), add_row(learner, [0]), add_row(learner, [0], terminal=True)
    nonterminal_reward, terminal_reward = learner.objectives.reward_group.compute_rewards(
        learner.buffer.storage, np.arange(2)
    )
    assert terminal_reward == pytest.approx(nonterminal_reward / (1 - 0.9))


@pytest.mark.parametrize("name", ["icm", "rnd", "ngu"])
def test_novel_observation_has_the_highest_reward(name):
    torch.manual_seed(0)
    learner = create_learner(Spec((Sensor("", "vector", (3,)),), 0, (2,)), rewards={name: {"every": 1}})
    storage, reward_group, observations = learner.buffer.storage, learner.objectives.reward_group, np.eye(3)
    for step in range(40):
        add_row(learner, observations[step % 2], first=not step)
    reward_group.observe_rows(storage, np.arange(40))
    for update in range(100):
        reward_group.run_updates(storage, update)
    add_row(learner, observations[2])
    reward_group.observe_rows(storage, np.array([40]))
    assert reward_group.compute_rewards(storage, np.arange(40)).argmax() == 39


def test_episodic_novelty_decays_and_resets_with_the_episode():
    learner = create_learner(SPECS["discrete"], algorithm="ngu", memory=None)
    for step, observation in enumerate([0, 1, 0, 1, 0, 1] * 2):
        add_row(learner, [observation], first=step % 6 == 0)
    learner.objectives.reward_group.observe_rows(learner.buffer.storage, np.arange(12))
    counts = learner.buffer.storage.columns["episodic"][:12] ** -2
    assert counts == pytest.approx([1, 1, 2, 2, 3, 3] * 2, abs=0.25)


@pytest.mark.parametrize(("window", "revisits"), [(128, [2, 4, 5]), (2, [2]), (0, [])])
def test_revisits_within_an_episode_are_not_novel(window, revisits):
    learner = create_learner(SPECS["discrete"], rewards={"rnd": {"revisit_window": window}})
    storage, module = learner.buffer.storage, learner.objectives.reward_group.modules["rnd"]
    for step, observation in enumerate([0, 1, 0, 2, 1, 0] * 2):
        add_row(learner, [observation], first=step % 6 == 0)
        module.observe_rows(storage, np.array([step]))
    starts = storage.find_transitions()
    rewards = module.compute_rewards(np.ones(len(starts), np.float32), storage, starts)
    assert (starts[rewards < 0] + 1).tolist() == revisits + [step + 6 for step in revisits]


def test_predecessors_exclude_overwritten_rows():
    storage = LinkedStorage(SPECS["discrete"], 0, 4, ring=True)
    for step in range(6):
        storage.add(
            create_episode(SPECS["discrete"], [[0], [0]], [0], [0], False).rows.take([min(step, 1)]), None, ended=False
        )
    assert get_predecessors(storage, np.array([1]), 9).tolist() == [[0, 3, 2, -1, -1]]


@pytest.mark.slow
def test_documented_reward_module_trains(register_module, capsys):
    documentation = (Path(__file__).parents[2] / "docs" / "rewards.md").read_text(encoding="utf-8")
    Path("my_rewards.py").write_text(re.findall(r"(?s)```python\n(.*?)```", documentation)[0])
    assert run_cli("--plugin", "my_rewards.py", "--list") == 0
    assert re.search(r"gentle .*my_rewards.py", capsys.readouterr().out)
    settings = SMALL | {"rewards": {"gentle": {"strength": 9}}, "rollout": 64, "total_steps": 1500}
    run_directory, _ = train(partial(probes.Probe, "continuous"), **settings)
    assert abs(unigym.load(next(run_directory.glob("agent/checkpoint-*")))(np.float32([1]))) < 0.3
