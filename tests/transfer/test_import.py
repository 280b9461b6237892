"""Checkpoints of mlagents-learn, against the outputs that it computed from them."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from export_checks import assert_export_matches_policy
from helpers import read_files, read_latest_checkpoint, run_cli
from mock_unity import create_build
from stock_runs import create_spec, extract_stock_run, iterate_features, read_recorded_steps, read_scene

import unigym
from unigym.checkpoints.files import SavedModels, read_checkpoint
from unigym.checkpoints.onnx_export.policy import write_onnx
from unigym.core.batch import Action
from unigym.core.errors import UnigymError, UsageError
from unigym.experiments.stored_settings import add_load_layers
from unigym.loops.models import check_spec, load_model
from unigym.settings.config import Config
from unigym.settings.layers import Layer
from unigym.settings.run import RunSettings

BEHAVIORS = "Vectors Raw Soft SoftMemory Team Goal Buffer Mixed Nature Resnet Match3 Dense".split()  # noqa: SIM905
CPU = RunSettings(device="cpu")


def load_stock_model(run, behavior):
    spec = create_spec(read_scene(run)[behavior])
    checkpoint = SavedModels(run / behavior).select(f"{behavior}?team=0", spec)
    check_spec(behavior, checkpoint.spec, spec)
    return load_model(checkpoint, CPU)


def assert_outputs_match(model, steps):
    actor, scale = model.algorithm.actor, 1 if model.algorithm_name == "sac" else 3
    for step, features in zip(steps, iterate_features(model.algorithm, [step["obs"] for step in steps])):
        policy = actor(features, step["mask"])
        if model.spec.continuous:
            torch.testing.assert_close(policy.continuous.mean * scale, step["mean"], atol=1e-5, rtol=0)
            std = policy.continuous.log_std.exp().expand_as(step["std"])
            torch.testing.assert_close(std * scale, step["std"], atol=1e-5, rtol=1e-5)
        if branches := model.spec.branches:
            probs = torch.cat([policy.discrete.probs[:, index, :size] for index, size in enumerate(branches)], 1)
            torch.testing.assert_close(probs, step["probs"], atol=1e-5, rtol=0)


@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_imported_policy_has_the_stock_distribution(stock_run, behavior):
    assert_outputs_match(load_stock_model(stock_run, behavior), read_recorded_steps(stock_run, behavior))


def test_imported_critics_have_the_stock_q_values(stock_run):
    algorithm, step = load_stock_model(stock_run, "Soft").algorithm, read_recorded_steps(stock_run, "Soft")[0]
    # The Q-networks have their own statistics, which they copy from the policy before each update.
    saved = torch.load(stock_run / "Soft" / "checkpoint.pt")["Optimizer:q_network"]
    count, mean, square_sum = (
        saved[f"q1_network.network_body.processors.0.normalizer.{name}"]
        for name in ("normalization_steps", "running_mean", "running_variance")
    )
    features = ((step["obs"][0] - mean) / (square_sum / count).sqrt()).clamp(-5, 5)
    q_values = algorithm.critics.of(features, Action(torch.full((3, 2), 0.5), torch.tensor([[2, 0]] * 3)))
    torch.testing.assert_close(q_values[0], step["q_values"][:, [2, 3]].mean(1))


@pytest.mark.parametrize("behavior", ["Mixed", "SoftMemory", "Resnet"])
def test_imported_policy_is_exportable(stock_run, behavior, tmp_path, monkeypatch):
    monkeypatch.setattr("export_checks.sample_observations", lambda s, n, rng: rng.random((n, *s.shape), np.float32))
    model = load_stock_model(stock_run, behavior)
    model.algorithm.actor.logits.weight.data *= 0.01  # so that samples differ from greedy actions
    assert_export_matches_policy(model, tmp_path)


def test_run_id_is_found_under_results_and_loads_without_an_environment():
    run = extract_stock_run("results")
    step, policy = read_recorded_steps(run, "Vectors")[0], unigym.load("stock", "Vectors")
    continuous, _ = policy([x[1].numpy() for x in step["obs"]])
    np.testing.assert_allclose(continuous, step["mean"][1].clamp(-3, 3) / 3, atol=1e-5)


def test_numbered_checkpoint_names_its_behavior(stock_run):
    shutil.copy(stock_run / "Soft" / "checkpoint.pt", "My-Agent-500.pt")
    checkpoint = read_checkpoint(Path("My-Agent-500.pt"))
    assert (checkpoint.behavior, checkpoint.algorithm, checkpoint.settings["hidden"]) == ("My-Agent", "sac", [8, 8])


def test_onnx_file_supplies_the_shapes_that_the_checkpoint_omits():
    run = extract_stock_run("results")
    with pytest.raises(UsageError, match="does not record the maximum entity count of sensor 0 or the resolution"):
        unigym.export(run / "Mixed")
    model = load_stock_model(run, "Mixed")
    write_onnx(run / "Mixed.onnx", model.spec, model.algorithm.encoder, model.algorithm.actor)
    loaded = load_model(SavedModels(run / "Mixed").select("Mixed"), CPU)
    assert_outputs_match(loaded, read_recorded_steps(run, "Mixed"))


@pytest.mark.parametrize("behavior", ["Raw", "Mixed"])
def test_policy_takes_the_omitted_shapes_from_its_first_observation(stock_run, behavior):
    policy = pickle.loads(pickle.dumps(unigym.load(stock_run / behavior)))
    for step in read_recorded_steps(stock_run, behavior):
        continuous, _ = policy.predict([x.numpy() for x in step["obs"]])
        np.testing.assert_allclose(continuous, step["mean"].clamp(-3, 3) / 3, atol=1e-5)
        policy = pickle.loads(pickle.dumps(policy)) if behavior == "Raw" else policy


def test_edited_scene_matches_unnamed_sensors_in_their_order(stock_run):
    options = read_scene(stock_run)["Mixed"]
    options["sensors"].append({"name": "Extra", "shape": [3]})  # of the size of the last one
    checkpoint = SavedModels(stock_run / "Mixed").select("Mixed", create_spec(options))
    assert checkpoint.spec == create_spec(read_scene(stock_run)["Mixed"])
    assert checkpoint.assumptions == ["sensor 4 is VectorSensor_size3"]


def test_init_path_names_a_file_in_the_run_that_initializes(stock_run):
    layers = [
        Layer("file", {"behaviors": {"Soft": {"load": "checkpoint.pt"}}}),
        Layer("flags", {"load": str(stock_run)}),
    ]
    algorithm, settings = Config(add_load_layers(layers, None)).get_behavior_config("Soft?team=0")
    assert (algorithm, settings.load, settings.gamma) == ("sac", str(stock_run / "Soft" / "checkpoint.pt"), 0.9)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda v: v["Policy"].update({"network_body.extra.weight": torch.ones(1)}), "network_body.extra.weight"),
        (lambda v: v["Policy"].pop("action_model._continuous_distribution.mu.bias"), "lacks the tensor action_model"),
        (
            lambda v: v["Policy"].update({"network_body.processors.2.net.weight": torch.ones(1)}),
            "sensor 2 has a custom",
        ),
        (lambda v: v["Policy"]["action_model._continuous_distribution.mu.bias"].fill_(torch.nan), "not finite"),
        (lambda v: v.pop("Optimizer:value_optimizer"), "not ppo, sac or poca"),
        (lambda v: v.update(Policy=3), "unexpected type"),
        (lambda v: v.update(extra=Payload()), "could run code"),
    ],
)
def test_unsupported_part_is_named_and_nothing_is_changed(stock_run, edit, message):
    values = torch.load(stock_run / "Vectors" / "checkpoint.pt")
    edit(values)
    torch.save(values, "checkpoint.pt")
    before = read_files(Path())
    with pytest.raises(UnigymError, match=message):
        unigym.train("CartPole-v1", load="checkpoint.pt")
    assert read_files(Path()) == before


@pytest.mark.slow
def test_stock_run_plays_and_is_fine_tuned_with_its_trainer_file(capture_results, capsys):
    run, names = extract_stock_run("results"), ["Soft", "Team", "Goal"]
    build = create_build("build", "layout", behaviors={name: read_scene(run)[name] for name in names}, agents=4)
    assert run_cli("-e", build, "--inference", "--load", "stock", "--total-steps", 24) == 0
    assert run_cli("-e", build, "--export", "--load", run / "Goal") == 0
    assert "Assuming" not in capsys.readouterr().out
    assert run_cli("-e", build, "--resume", "--name", "stock") == 2
    assert "cannot be resumed" in capsys.readouterr().err
    arguments = "-c", run / "configuration.yaml", "--initialize-from", "stock", "--name", "tuned"
    assert run_cli("-e", build, *arguments, "--total-steps", 480, "--set", "threads=1", "--set", "warmup_steps=16") == 0
    (tuned,) = Path("runs").glob("*/*/tuned")
    for name in names:  # the critics have been updated, and the on-policy policies are still waiting for them
        saved, imported = read_latest_checkpoint(tuned, f"{name}?team=0"), SavedModels(run / name)[name]
        assert saved["updates"] > imported.updates
        is_equal = torch.equal(saved["weights"]["actor.logits.weight"], imported.weights["actor.logits.weight"])
        assert is_equal == (name != "Soft")
    assert capture_results and all(capture_results.values())
