"""Flat Adam and target networks."""

import torch
from tensor_checks import assert_close

from unigym.nets.optimizer import Adam, Target
from unigym.settings.config import Config
from unigym.settings.layers import Layer


def test_adam_matches_pytorch_and_target_applies_polyak_update():
    torch.manual_seed(0)
    network, reference_network, x = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2), torch.randn(8, 3)
    reference_network.load_state_dict(network.state_dict())
    initial_bias = network.bias.detach().clone()
    settings = Config([Layer("test", {"learning_rate": 0.01, "max_grad_norm": 0.5})]).default_behavior.settings
    optimizer = Adam([network], settings, torch.zeros(()))
    target, reference_optimizer = Target(optimizer, 0.25), torch.optim.Adam(reference_network.parameters(), 0.01)
    for _ in range(30):
        optimizer.minimize(network(x).square().sum())
        reference_optimizer.zero_grad()
        reference_network(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(reference_network.parameters(), 0.5)
        reference_optimizer.step()
    assert_close(network.weight, reference_network.weight)
    target.follow()
    assert_close(target.nets[0].bias, 0.75 * initial_bias + 0.25 * network.bias)
