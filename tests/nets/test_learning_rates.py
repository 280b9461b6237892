"""Schedules, weight decay and the critics' learning rate, in eager and captured updates."""

from copy import deepcopy
from math import cos, pi

import pytest
import torch
from torch import nn

from unigym.algorithms.model import Model
from unigym.core.types import Sensor, Spec
from unigym.nets.optimizer import Adam
from unigym.settings.config import Config
from unigym.settings.layers import Layer


def create_settings(algorithm="ppo", **values):
    defaults = {"algorithm": algorithm, "learning_rate": 0.1, "max_grad_norm": None}
    return Config([Layer("test", defaults | values)]).default_behavior.settings


@pytest.mark.parametrize("progress", [0, 0.255, 0.75, 1])
def test_schedules_have_their_formulas(progress):
    expected = {"cosine": (1 + cos(pi * progress)) / 2, "linear": 1 - progress, (0, 1, 0): 1 - abs(2 * progress - 1)}
    for schedule, factor in expected.items():
        optimizer = Adam([nn.Linear(1, 1)], create_settings(learning_rate_schedule=schedule), torch.tensor(progress))
        assert float(optimizer.compute_learning_rate()) == pytest.approx(0.1 * factor, abs=1e-5)


def test_weight_decay_matches_adamw_on_matrices():
    network, x = nn.Linear(3, 2), torch.randn(8, 3)
    reference = deepcopy(network)
    groups = [{"params": [reference.weight], "weight_decay": 0.3}, {"params": [reference.bias], "weight_decay": 0}]
    optimizer = Adam([network], create_settings(weight_decay=0.3), torch.zeros(()))
    reference_optimizer = torch.optim.AdamW(groups, 0.1)
    for _ in range(5):
        optimizer.minimize(network(x).square().mean())
        reference_optimizer.zero_grad()
        reference(x).square().mean().backward()
        reference_optimizer.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), atol=1e-4, rtol=0)


def test_critics_have_their_own_rate_and_the_policy_waits_for_them():
    """Under a constant gradient, each step of Adam equals its learning rate."""
    settings = create_settings(critic_learning_rate=0.5, critic_warmup_steps=100, learning_rate_schedule="cosine")
    model = Model("agent", Spec((Sensor("x", "vector", (2,)),), 1), "ppo", settings, "cpu")
    algorithm = model.algorithm
    weights = algorithm.actor.log_std, algorithm.critic[0].bias

    def update(_):
        algorithm.optimizer.minimize(loss := sum(weight.sum() for weight in weights))
        return {"loss": loss}

    captured = model.capture(update)
    for step_count, progress, expected in [(100, 0, [0, 0.5]), (150, 0, [0.05, 0.5]), (900, 0.5, [0.05, 0.25])]:
        algorithm.steps.fill_(step_count), algorithm.progress.fill_(progress)
        before = [weight[0].item() for weight in weights]
        captured({})
        assert [old - weight[0].item() for old, weight in zip(before, weights)] == pytest.approx(expected, abs=1e-4)
    assert captured.function.is_captured
