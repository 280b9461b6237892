"""User code in models: Python state, opting in to capture, train and eval mode, and frozen layers."""

import logging
import random
import re
from dataclasses import replace
from functools import partial
from typing import ClassVar

import numpy as np
import probes
import pytest
import torch
from helpers import have_same_weights, read_latest_checkpoint, train
from torch import nn

import unigym
from unigym.algorithms import algorithms
from unigym.algorithms.dqn import DQN
from unigym.algorithms.poca import POCA
from unigym.algorithms.rewards import reward_modules
from unigym.algorithms.rewards.base import Reward
from unigym.algorithms.rewards.rnd import RND
from unigym.checkpoints.schema import Checkpoint
from unigym.core.errors import UsageError
from unigym.core.types import Rows, Sensor, Spec
from unigym.loops.models import create_model, load_weights
from unigym.loops.progress import BehaviorProgress
from unigym.loops.runners import ExplorationRunner, PolicyRunner
from unigym.nets.images import build_image_encoder, image_encoders
from unigym.nets.optimizer import Adam
from unigym.settings.config import Config
from unigym.settings.layers import Layer

SMALL_SETTINGS = {
    "hidden": [8],
    "encoder_size": 8,
    "batch_size": 16,
    "warmup_steps": 16,
    "rollout": 32,
    "min_horizon": 4,
}
SMALL_SETTINGS |= {"epochs": 1, "steps_per_update": 4, "learning_rate_schedule": "constant", "max_steps": 128}
VECTOR_SPEC = Spec((Sensor("x", "vector", (1,)),), 0, (2,))


def train_short_run(env, algorithm, **settings):
    supported = {
        key: value for key, value in SMALL_SETTINGS.items() if key in algorithms[algorithm].Settings.model_fields
    }
    defaults = {"total_steps": 128, "gym": {"copies": 4}, "evaluation": {"episodes": 0}}
    return train(env, algorithm, **supported | defaults | settings).folder


def build_model(algorithm, spec=VECTOR_SPEC, **settings):
    config = Config([Layer("test", {"algorithm": algorithm, "device": "cpu"} | settings)])
    return create_model("agent", spec, config.default_behavior, config.run)


def replace_builtin(monkeypatch, registry, name, definition):
    """Register `definition` as `name`, whose default settings then apply to it."""
    monkeypatch.setitem(registry.components, name, definition)


class StatefulDQN(DQN):
    update_count = 0
    scale = torch.ones(())

    def update(self, batch, delayed):
        self.update_count += 1
        self.scale = self.scale * 0.9
        batch.reward.mul_(self.scale).add_(np.random.rand() + random.random())
        return super().update(batch, delayed) if self.update_count < 10 else {}


class OptedInDQN(DQN):
    capturable = True


class SubclassOfOptedInDQN(OptedInDQN):
    pass


def test_python_state_in_update_equals_eager_and_is_reported_once(monkeypatch, capture_results):
    replace_builtin(monkeypatch, algorithms, "dqn", StatefulDQN)
    default = train_short_run(probes.Probe, "dqn", name="default")
    eager = train_short_run(probes.Probe, "dqn", name="eager", capture=False)
    assert have_same_weights(default, eager)
    assert read_latest_checkpoint(default)["weights"]["optimizer.steps"] == 9
    assert set(capture_results.values()) == {False}
    assert [(run / "log.txt").read_text().count("StatefulDQN is user code") for run in (default, eager)] == [1, 0]


@pytest.mark.parametrize(("algorithm_class", "expected"), [(OptedInDQN, True), (SubclassOfOptedInDQN, False)])
def test_capturable_opts_in_and_is_not_inherited(algorithm_class, expected, monkeypatch, capture_results):
    replace_builtin(monkeypatch, algorithms, "dqn", algorithm_class)
    train_short_run(probes.Probe, "dqn")
    assert set(capture_results.values()) == {expected}


def test_user_team_algorithm_runs_eagerly(monkeypatch, capture_results):
    replace_builtin(monkeypatch, algorithms, "poca", type("UserPOCA", (POCA,), {"__module__": __name__}))
    train_short_run(None, "poca", backend="pettingzoo", gym={"id": "team_probes:TwoStep", "copies": 4})
    assert set(capture_results.values()) == {False}


def test_user_reward_module_runs_eagerly_and_builtin_algorithm_is_captured(monkeypatch, capture_results):
    modes = []

    class RecordingReward(Reward):
        def forward(self, batch):
            modes.append(("forward", self.training))
            return batch.terminal * len(modes)

        def update(self, batch):
            modes.append(("update", self.training))
            return {}

    monkeypatch.setitem(reward_modules.components, "recording", RecordingReward)
    directory = train_short_run(probes.Probe, "dqn", rewards={"recording": {}})
    assert set(modes) == {("forward", False), ("update", True)}
    assert modes.count(("update", True)) == read_latest_checkpoint(directory)["updates"]
    assert set(capture_results.values()) == {False, True}


def test_capture_failure_of_opted_in_code_is_one_warning(monkeypatch, caplog):
    class ValueReadingDQN(DQN):
        capturable = True

        def update(self, batch, delayed):
            batch.reward.sum().item()
            return super().update(batch, delayed)

    replace_builtin(monkeypatch, algorithms, "dqn", ValueReadingDQN)
    train_short_run(probes.Probe, "dqn", delay=2)
    assert [record.levelno for record in caplog.records if "capture failed" in record.message] == [logging.WARNING]


class RegularizedEncoder(nn.Module):
    """A frozen backbone whose `train` keeps it in eval mode, and a head with batch norm and dropout."""

    calls: ClassVar[list] = []  # (is_training, is_grad_enabled) per call

    def __init__(self, shape, size):
        super().__init__()
        self.backbone = nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), size), nn.BatchNorm1d(size))
        nn.init.constant_(self.backbone[1].weight, 2**-9)
        nn.init.zeros_(self.backbone[1].bias)
        self.backbone.requires_grad_(False)
        self.head = nn.Sequential(nn.Linear(size, size), nn.BatchNorm1d(size), nn.Dropout(0.5))

    def train(self, mode=True):
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, images):
        self.calls.append((self.training, torch.is_grad_enabled()))
        return self.head(self.backbone(images))


@pytest.fixture
def encoder_settings(monkeypatch):
    """The settings that select `RegularizedEncoder`."""
    monkeypatch.setitem(image_encoders.components, "regularized", RegularizedEncoder)
    monkeypatch.setattr(RegularizedEncoder, "calls", [])
    return {"image_encoder": "regularized"}


def select_weights(weights, suffix):
    return [tensor for name, tensor in weights.items() if name.endswith(suffix)]


def assert_backbones_are_unchanged(weights):
    for suffix, expected in (("1.weight", 2**-9), ("1.bias", 0), ("2.running_mean", 0), ("2.num_batches_tracked", 0)):
        tensors = select_weights(weights, f"backbone.{suffix}")
        assert tensors and all((tensor == expected).all() for tensor in tensors), suffix


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("ppo", {"rewards": {"ngu": {"batch_size": 8}}}), ("trpo", {}), ("sac", {})],
    ids=["ppo with ngu", "trpo", "sac"],
)
def test_encoder_with_frozen_layers_and_batch_norm_trains_and_resumes(algorithm, settings, encoder_settings):
    settings = settings | encoder_settings
    uninterrupted = train_short_run(probes.ImageCue, algorithm, name="uninterrupted", **settings)
    train_short_run(probes.ImageCue, algorithm, name="resumed", total_steps=64, **settings)
    resumed = unigym.train(probes.ImageCue, name="resumed", resume=True, total_steps=128).folder
    assert have_same_weights(uninterrupted, resumed)
    checkpoint = read_latest_checkpoint(resumed)
    assert_backbones_are_unchanged(checkpoint["weights"])
    # Each target network has its own copy.
    counts = select_weights(checkpoint["weights"], "head.1.num_batches_tracked")
    assert checkpoint["updates"] and min(counts) > 0
    if algorithm == "sac":
        assert [int(count) for count in counts] == [checkpoint["updates"]] * 2
        online, target = select_weights(checkpoint["weights"], "head.1.running_var")
        assert torch.equal(online, target) and (online != 1).all()


@pytest.mark.parametrize("algorithm", ["sac", "trpo"])
def test_exploration_rollout_values_and_loaded_policy_use_eval_mode(algorithm, encoder_settings):
    env = partial(probes.ImageCue, "continuous")
    directory = train_short_run(env, algorithm, **encoder_settings)
    assert set(RegularizedEncoder.calls) == {(True, True), (False, False)}
    policy, (observation, _) = unigym.load(directory), env().reset(seed=0)
    assert len({float(policy(observation)[0]) for _ in range(4)}) == 1


def test_cloning_and_load_keep_frozen_layers(encoder_settings):
    source = train_short_run(probes.ImageCue, "ppo", name="source", **encoder_settings)
    cloning = {"demo": str(source), "demo_episodes": 8, "cloning": {"warm_start": 2}}
    directory = train_short_run(probes.ImageCue, "ppo", name="cloned", load=str(source), **cloning)
    assert_backbones_are_unchanged(read_latest_checkpoint(directory)["weights"])


def test_team_with_frozen_layers_updates_target_statistics(encoder_settings):
    directory = train_short_run(
        None, "qmix", backend="pettingzoo", gym={"id": f"{__name__}:ImageTeamEnv"}, **encoder_settings
    )
    checkpoint = read_latest_checkpoint(directory)
    assert_backbones_are_unchanged(checkpoint["team"]["weights"])
    assert min(select_weights(checkpoint["team"]["weights"], "head.1.num_batches_tracked")) > 0


class ImageTeamEnv:
    possible_agents = ("agent_0", "agent_1")

    def observation_space(self, agent):
        return probes.ImageCue.observation_space

    def action_space(self, agent):
        return probes.ACTIONS["discrete"]

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return {agent: self.observation_space(agent).sample() for agent in self.agents}, {}

    def step(self, actions):
        observations, self.agents = self.reset()[0], []
        return observations, *(dict.fromkeys(actions, value) for value in (1.0, True, False)), {}


def test_adam_handles_layers_that_are_frozen_and_unfrozen_later():
    layers = [nn.Linear(1, 1), nn.Linear(1, 1)]
    optimizer = Adam(layers, build_model("dqn").settings, torch.zeros(()))
    for frozen, trained in (layers, reversed(layers)):
        frozen.requires_grad_(False), trained.requires_grad_(True)
        initial = frozen.weight.item(), trained.weight.item()
        optimizer.minimize(frozen(torch.ones(1)).sum() + trained(torch.ones(1)).sum())
        assert frozen.weight.item() == initial[0] and trained.weight.item() < initial[1]


def test_rnd_target_is_in_eval_mode(encoder_settings):
    model = build_model("ppo", Spec((Sensor("camera", "image", (4, 4, 1)),), 1), **encoder_settings)
    module = RND(model.spec, RND.Settings(), model.settings)
    assert module.encoder.training and not any(layer.training for layer in module.target_network.modules())


def test_noisy_layers_explore_in_training_only():
    model = build_model("sac", Spec(VECTOR_SPEC.sensors, 1), noisy=True, capture=False)
    flags = np.zeros(1, bool)
    rows = Rows(np.arange(1), (np.ones((1, 1), np.float32),), np.zeros(1), flags, flags, np.ones((1, 0), bool))
    outputs = []
    model.algorithm.actor.body.register_forward_hook(lambda *arguments: outputs.append(arguments[2].sum().item()))
    exploration_runner = ExplorationRunner(model, BehaviorProgress(warmup_end_step=0), np.random.default_rng(0))
    for runner, expected_count in ((PolicyRunner(model), 1), (exploration_runner, 3)):
        outputs.clear()
        for _ in range(3):
            runner.compute_actions(rows)
        assert len(set(outputs)) == expected_count


def test_image_encoder_output_is_checked_and_lazy_layers_are_initialized(monkeypatch):
    monkeypatch.setitem(
        image_encoders.components, "lazy", lambda shape, size: nn.Sequential(nn.Flatten(), nn.LazyLinear(8))
    )
    assert build_image_encoder("lazy", (1, 2, 3), 8)[1].weight.shape == (8, 6)
    with pytest.raises(UsageError, match=re.escape("returns the shape (1, 8) for one image, not (1, 16)")):
        build_image_encoder("lazy", (1, 2, 3), 16)


@pytest.mark.parametrize(
    ("algorithm", "changes", "message"),
    [
        ("ppo", {}, "trained with dqn and do not fit ppo. Use -a dqn"),
        ("dddqn", {}, "trained with dqn and do not fit dddqn: dueling was False and is now True. Keep"),
        ("dqn", {"algorithm": "unregistered"}, "trained with unregistered"),
        ("dqn", {"weights": {}}, "do not fit: Missing key(s)"),
    ],
)
def test_load_error_names_the_cause(algorithm, changes, message):
    saved = build_model("dqn")
    progress = {"steps": 1, "updates": 1, "trained": True, "curriculum": {}}
    settings = saved.settings.model_dump(mode="json")
    checkpoint = Checkpoint("agent", "dqn", saved.spec, settings, saved.copy_weights(), {"spaces": None}, **progress)
    with pytest.raises(UsageError, match=re.escape(message)):
        load_weights(build_model(algorithm), replace(checkpoint, **changes))
