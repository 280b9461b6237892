"""Which actions each output of the centralized critic depends on."""

import pytest
import torch
from tensor_checks import compute_gradient

from unigym.core.batch import Action
from unigym.core.teams import RoleSpec, TeamSpec
from unigym.core.types import Sensor, Spec
from unigym.nets.encoder import Encoder
from unigym.nets.team_critic import TeamCritic
from unigym.nets.team_encoder import RoleFeatures, TeamEncoder, TeamFeatures
from unigym.settings.config import Config
from unigym.settings.layers import Layer


@pytest.mark.parametrize("use_attention", [True, False])
def test_counterfactual_baseline_depends_only_on_living_teammates_actions(use_attention):
    torch.manual_seed(0)
    settings = Config([Layer("test", {"algorithm": "poca"})]).default_behavior.settings
    spec = Spec((Sensor("x", "vector", (2,)),), 1)
    team_spec = TeamSpec((RoleSpec(spec, 3),), 0)
    encoder = TeamEncoder(team_spec, [Encoder(spec, settings)], normalize=False)
    critic = TeamCritic(encoder, settings, use_attention=use_attention)
    flags = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 1, 0]])  # the third member has terminated
    action = Action(torch.rand(3, 1, requires_grad=True), torch.zeros(3, 0, dtype=torch.long))
    role = RoleFeatures(torch.randn(3, 2), flags, action._replace(continuous=torch.zeros(3, 1)))
    team = TeamFeatures(team_spec, [role], torch.zeros(1, 0))
    baselines = critic(team, teammate_actions=critic.encode_actions([action])).flatten()
    dependencies = [(compute_gradient(baseline, action.continuous) != 0).flatten().tolist() for baseline in baselines]
    assert dependencies[:2] == [[False, True, False], [True, False, False]]
