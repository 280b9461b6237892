"""Weights moved to an edited spec, against the saved networks on the corresponding inputs."""

from dataclasses import replace

import pytest
import torch
from stock_runs import iterate_features

from unigym.algorithms.model import Model
from unigym.core.batch import Action, EncoderInput
from unigym.core.errors import UsageError
from unigym.core.settings import MappingSettings
from unigym.core.types import Sensor, Spec
from unigym.loops.models import is_spec_compatible
from unigym.loops.transfer.models import adapt_model
from unigym.nets.extractors import feature_extractors
from unigym.nets.transfer.correspondence import Correspondence
from unigym.settings.config import Config
from unigym.settings.layers import Layer

ROW_COUNT = 16


def vector(name, size, **options):
    return Sensor(name, "vector", (size,), **options)


SAVED_SENSORS = (
    Sensor("Buffer", "entities", (3, 2)),
    Sensor("Camera", "image", (20, 20, 1)),
    vector("Goal_size2", 2, goal=True),
    vector("StackingSensor_size2_Vector_size3", 6),
)
# Every sensor grows, and two are inserted before the others.
SENSORS = (
    vector("Added", 4),
    Sensor("AddedCamera", "image", (20, 20, 3)),
    Sensor("Buffer", "entities", (3, 3)),
    Sensor("Camera", "image", (20, 20, 2)),
    vector("Goal_size3", 3, goal=True),
    vector("StackingSensor_size3_Vector_size4", 12),
)


def select_saved_observations(obs):
    return [obs[2][..., :2], obs[3][..., :1], obs[4][:, :2], obs[5][:, [4, 5, 6, 8, 9, 10]]]


def create_trained_model(spec, algorithm, **settings):
    """Random weights and statistics, so that nothing is equal by initialization."""
    torch.manual_seed(0)
    config = Config([Layer("test", {"algorithm": algorithm, "hidden": [8, 8], "encoder_size": 8} | settings)])
    model = Model("agent", spec, algorithm, config.get_behavior_config("agent").settings, "cpu")
    for parameter in model.algorithm.parameters():
        parameter.data.add_(torch.randn_like(parameter) * 0.1)
    model.algorithm.encoder.update_normalizers(lambda index, _: torch.randn(9, *spec.sensors[index].shape) * 2 + 1)
    return model


def compute_outputs(model, observation_steps):
    """Return the greedy action of the last step, and the critics' values, if the algorithm has any."""
    algorithm, spec = model.algorithm.eval(), model.spec
    *_, features = iterate_features(algorithm, observation_steps)
    action = algorithm.actor.compute_greedy_action(features, torch.ones(ROW_COUNT, sum(spec.branches)))
    values = torch.zeros(0)
    if hasattr(algorithm, "critics"):
        values = algorithm.critics.of(features, action)
    elif hasattr(algorithm, "predict_values"):
        values = algorithm.predict_values(EncoderInput(observation_steps[0], torch.zeros(ROW_COUNT, model.memory_size)))
    return action, values


def sample_steps(spec):
    return [[torch.rand(ROW_COUNT, *sensor.shape) + 0.1 for sensor in spec.sensors] for _ in range(2)]


MLAGENTS = {"architecture": "mlagents", "detect_observation_types": False}
MEMORY = {"memory": {"size": 8}}


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", MEMORY),
        ("ppo", {"shared_encoder": False, "image_encoder": "fully_connected", "attenuate_sparse_inputs": True}),
        ("ppo", {"shared_critic": True, "hidden": []}),
        ("trpo", {}),
        ("tqc", {}),
        ("td3", {"noisy": True}),
        ("rainbow", {}),
        ("poca", {}),
        ("ppo", MLAGENTS | MEMORY),
        ("sac", MLAGENTS | {"hidden": [8]}),
        ("sac", MLAGENTS | {"goal_conditioning": "none"}),
    ],
)
def test_added_inputs_change_neither_actions_nor_values(algorithm, settings):
    continuous = 0 if algorithm == "rainbow" else 2
    saved = create_trained_model(Spec(SAVED_SENSORS, continuous, (3, 2)), algorithm, **settings)
    spec = replace(saved.spec, sensors=SENSORS)
    model, _ = adapt_model(saved, Correspondence(saved.spec, spec), saved.settings)
    steps = sample_steps(spec)
    expected = compute_outputs(saved, list(map(select_saved_observations, steps)))
    torch.testing.assert_close(compute_outputs(model, steps), expected, atol=1e-5, rtol=1e-4)


def test_transformer_ignores_added_values_and_sensors():
    saved = create_trained_model(Spec((Sensor("Limbs", "entities", (3, 2)),), 3), "ppo", transformer={"size": 8})
    spec = Spec((vector("Added", 2), Sensor("Limbs", "entities", (3, 4))), 3)
    model, _ = adapt_model(saved, Correspondence(saved.spec, spec), saved.settings)
    steps = sample_steps(spec)
    expected = compute_outputs(saved, [[obs[1][..., :2]] for obs in steps])
    torch.testing.assert_close(compute_outputs(model, steps), expected)


def test_custom_extractor_ignores_added_values(monkeypatch):
    monkeypatch.setitem(feature_extractors.components, "linear", lambda shape, size: torch.nn.Linear(shape[0], size))
    saved = create_trained_model(Spec((vector("A", 2),), 1), "sac", feature_extractor="linear")
    spec = Spec((vector("A", 5),), 1)
    model, _ = adapt_model(saved, Correspondence(saved.spec, spec), saved.settings)
    steps = sample_steps(spec)
    torch.testing.assert_close(compute_outputs(model, steps), compute_outputs(saved, [[x[:, :2]] for (x,) in steps]))


def test_removed_inputs_count_as_their_mean():
    saved = create_trained_model(Spec((vector("A", 2), vector("B", 3)), 2), "ppo")
    spec = Spec((vector("B", 2),), 2)
    correspondence = Correspondence(saved.spec, spec, MappingSettings(observations={"B": "2,0"}))
    model, _ = adapt_model(saved, correspondence, saved.settings)
    obs = [scaler.normalizer.mean.repeat(ROW_COUNT, 1) for scaler in saved.algorithm.encoder.scalers]
    obs[1][:, [2, 0]] = kept = torch.rand(ROW_COUNT, 2)
    torch.testing.assert_close(compute_outputs(model, [[kept]]), compute_outputs(saved, [obs]))


def test_new_input_takes_its_statistics_from_the_new_run_alone():
    saved = create_trained_model(Spec((vector("A", 1),), 1), "ppo")
    model, _ = adapt_model(saved, Correspondence(saved.spec, Spec((vector("A", 2),), 1)), saved.settings)
    normalizer = model.algorithm.encoder.scalers[0].normalizer
    normalizer.update(torch.tensor([[0.0, 100], [0, 104]]))
    assert (normalizer.moments[0].tolist(), normalizer.mean[1], normalizer.scale[1]) == ([11, 2], 102, 0.5)


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "ddpg", "dqn", "dddqn", "qrdqn", "c51"])
def test_added_actions_leave_the_greedy_ones_unchanged(algorithm):
    continuous = 2 if algorithm in ("ppo", "sac", "ddpg") else 0
    saved = create_trained_model(Spec((vector("A", 4),), continuous, (3, 2)), algorithm)
    spec = replace(saved.spec, continuous=continuous and 3, branches=(5, 4, 2))
    mapping = MappingSettings(branches="new,0,1", actions={"1": [0, "new", "1-2"]})
    model, _ = adapt_model(saved, Correspondence(saved.spec, spec, mapping), saved.settings)
    steps = sample_steps(spec)
    (action, _), (expected, _) = compute_outputs(model, steps), compute_outputs(saved, steps)
    torch.testing.assert_close(action.continuous[:, :2], expected.continuous)
    assert not action.continuous[:, 2:].any()
    if algorithm != "c51":  # the mean of logits over atoms has no bound on its expected value
        assert torch.equal(action.discrete[:, 1], torch.tensor([0, 2, 3])[expected.discrete[:, 0]])
        assert torch.equal(action.discrete[:, 2], expected.discrete[:, 1])


def test_critics_ignore_a_new_continuous_action():
    saved = create_trained_model(Spec((vector("A", 9),), 2), "sac")
    model, _ = adapt_model(saved, Correspondence(saved.spec, replace(saved.spec, continuous=3)), saved.settings)
    features, continuous, discrete = torch.rand(4, 9), torch.rand(4, 3), torch.zeros(4, 0)
    expected = saved.algorithm.critics.of(features, Action(continuous[:, :2], discrete))
    torch.testing.assert_close(model.algorithm.critics.of(features, Action(continuous, discrete)), expected)


def test_default_mapping_is_stated_in_the_syntax_of_the_setting():
    saved = Spec((vector("Old", 3), vector("Rays", 9), vector("VectorSensor_size8", 8)), 2, (3, 5, 2))
    current = Spec((vector("Renamed", 3), vector("VectorSensor_size10", 10)), 2, (3, 2))
    correspondence = Correspondence(saved, current)
    assert correspondence.changes == [
        "Sensor Renamed is assumed to continue the saved sensor Old. If not, set load_mapping.sensors.",
        "Sensor Rays was removed.",
        "Values of VectorSensor: 8 kept, 2 new. Their positions are ambiguous; assuming "
        "load_mapping.observations.VectorSensor=0-7,new*2.",
        "Branches: 2 kept, 1 removed. Their positions are ambiguous; assuming load_mapping.branches=0,2.",
    ]
    mapping = MappingSettings(sensors={"Renamed": "new"}, observations={"VectorSensor": "0-7,new*2"}, branches="0,2")
    given = Correspondence(saved, current, mapping)
    assert (given.channels, given.branches) == ({1: correspondence.channels[1]}, correspondence.branches)
    assert not any("assum" in change for change in given.changes)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"observations": {"B": "0"}}, "no sensor 'B'"),
        ({"observations": {"A": "0-1"}}, "must have 3 entries"),
        ({"observations": {"A": "new*999999999"}}, "must have 3 entries"),
        ({"observations": {"A": "0-2"}}, "index 2, but the saved size is 2"),
        ({"observations": {"A": "0,0,1"}}, "twice"),
        ({"continuous": "first"}, "not an index"),
        ({"actions": {"0": "0"}}, "no branch"),
    ],
)
def test_invalid_mapping_names_its_key(mapping, message):
    with pytest.raises(UsageError, match=message):
        Correspondence(Spec((vector("A", 2),), 1), Spec((vector("A", 3),), 1), MappingSettings(**mapping))


@pytest.mark.parametrize(
    ("names", "size", "expected"),
    [("AB", 2, True), ("AC", 2, True), ("BA", 2, False), ("BC", 2, False), ("AB", 3, False)],
)
def test_spec_compatibility(names, size, expected):
    saved = Spec((vector("A", 2), vector("B", 2)), 1)
    assert is_spec_compatible(saved, Spec(tuple(vector(name, size) for name in names), 1)) == expected
