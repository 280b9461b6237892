"""The migration renames the attributes of built-in modules, and not those of a plugin."""

import torch
from torch import nn

from unigym.checkpoints.migrations.format_1_weights import migrate_weights


class PluginNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("power", torch.ones(()))
        self.mean, self.spread = nn.Linear(2, 2), nn.Linear(2, 2)
        self.read = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))
        self.recurrence, self.plain, self.hyper = nn.GRUCell(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)


def test_plugin_attributes_are_not_renamed():
    plugin_weights = PluginNetwork().state_dict() | PluginNetwork().state_dict(prefix="critic.")
    optimizer_weights = {f"optimizer.{name}": torch.ones(1) for name in ("steps", "momentum", "power")}
    migrated = migrate_weights(plugin_weights | optimizer_weights)
    assert list(migrated) == [*plugin_weights, "optimizer.steps", "optimizer.first_moment", "optimizer.second_moment"]
    assert all(migrated[key] is tensor for key, tensor in plugin_weights.items())


def test_goal_and_entity_layers_are_renamed():
    expected_keys = {
        "encoder.entities.0.embed.weight": "encoder.entities.0.embed.weight",
        "encoder.entities.0.embed_own.weight": "encoder.entities.0.embed_vectors.weight",
        "encoder.entities.0.query.weight": "encoder.entities.0.query.weight",
        "encoder.goal_layer.plain.weight": "encoder.goal_layer.linear.weight",
        "encoder.goal_layer.per_goal.weight": "encoder.goal_layer.bilinear.weight",
    }
    assert list(migrate_weights(dict.fromkeys(expected_keys))) == list(expected_keys.values())
