"""User-defined feature extractors and learning rate functions, passed from Python."""

import probes
import pytest
import torch
import yaml
from export_checks import assert_export_matches_policy
from helpers import train
from torch import nn

import unigym
from unigym.algorithms.model import Model
from unigym.core.errors import UsageError
from unigym.core.types import Sensor, Spec
from unigym.nets.extractors import feature_extractors
from unigym.settings.callables import convert_callables
from unigym.settings.config import Config
from unigym.settings.layers import Layer

SENSORS = Sensor("image", "image", (4, 5, 3), "uint8"), Sensor("state", "vector", (2,))


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(feature_extractors, "components", {})


class Fusion(nn.Module):
    def __init__(self, shapes, size):
        super().__init__()
        assert shapes == {"image": (3, 4, 5), "state": (2,)}
        self.image, self.state = nn.Linear(60, size), nn.Linear(2, size)

    def forward(self, observations):
        return self.image(observations["image"].flatten(1)).tanh() * self.state(observations["state"])


def build_model(spec, **settings):
    config = Config([Layer("test", convert_callables(settings))])
    return Model("agent", spec, "ppo", config.default_behavior.settings, "cpu")


def test_extractor_of_several_sensors_takes_a_dict_and_is_exportable(tmp_path):
    assert_export_matches_policy(build_model(Spec(SENSORS, 2), feature_extractor=Fusion, memory={"size": 4}), tmp_path)


def test_extractor_with_a_wrong_output_shape_is_rejected():
    with pytest.raises(UsageError, match=r"returns the shape \(4,\) for 2 rows"):
        build_model(Spec(SENSORS[1:], 2), feature_extractor=lambda shape, size: nn.Flatten(0))


def test_run_stores_a_name_and_a_table_instead_of_code(capture_results):
    def build_linear(shape, size):
        return nn.Linear(shape[0], 3)

    settings = {"feature_extractor": build_linear, "learning_rate": lambda remaining: 0.01 * remaining**2}
    run = train(probes.Probe, rollout=64, batch_size=32, total_steps=200, evaluation={"episodes": 0}, **settings).folder
    assert all(capture_results.values())
    stored = yaml.safe_load((run / "config.yaml").read_text())
    assert (stored["feature_extractor"], stored["learning_rate"]) == ("build_linear", 0.01)
    assert stored["learning_rate_schedule"][::50] == pytest.approx([1, 0.25, 0])
    assert len(torch.load(run / "agent" / "best.pt")["weights"]["encoder.extractor.weight"]) == 3
    feature_extractors.components.clear()
    with pytest.raises(UsageError, match="no feature extractor 'build_linear'"):
        unigym.load(run)
    assert unigym.load(run, feature_extractor=build_linear)(probes.Probe().reset()[0]) in (0, 1)
