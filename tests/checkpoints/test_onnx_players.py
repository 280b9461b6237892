"""ONNX files as players, opponents and teachers, and the files that a run ships."""

from pathlib import Path
from unittest.mock import Mock

import mock_unity
import numpy as np
import onnx
import probes
import pytest
from export_checks import sample_rows
from helpers import TESTS, list_runs, read_summary, run_cli, train

import unigym
from unigym.checkpoints.onnx_export.policy import ExportOptions, write_onnx
from unigym.checkpoints.onnx_model import OnnxModel
from unigym.core.errors import UsageError
from unigym.core.types import Sensor, Spec
from unigym.loops.models import create_model
from unigym.loops.policy_sources import OnnxRunner
from unigym.loops.runners import PolicyRunner
from unigym.settings.config import Config

REAL_MODELS = TESTS.parent.parent / "shared" / "unity" / "onnx"
SMALL = {"rollout": 256, "batch_size": 64, "learning_rate": 0.01, "hidden": [16], "quiet": True}


def build_spec(shapes, continuous=0, branches=()):
    kinds = {1: "vector", 2: "entities", 3: "image"}
    sensors = tuple(Sensor(f"sensor{index}", kinds[len(shape)], shape) for index, shape in enumerate(shapes))
    return Spec(sensors, continuous, branches)


def open_runner(path, spec, is_stochastic=False):
    return OnnxRunner("agent", OnnxModel(Path(path), "agent", spec, is_stochastic=is_stochastic, seed=0))


def compute_actions(runner, rows):
    runner.reset_recurrent_state(rows)
    return np.hstack(runner.clip_actions(runner.compute_actions(rows)))


@pytest.fixture
def own_file():
    spec, config = build_spec([(3,), (5, 4), (8, 9, 2)], 2, (2, 3)), Config([("test", {"memory": {"size": 8}})])
    return create_model("agent", spec, config.default_behavior, config.run), Path("policy.onnx")


@pytest.mark.parametrize("has_barracuda_buffers", [False, True])
def test_an_exported_file_acts_as_its_model(own_file, has_barracuda_buffers):
    (model, path), rng = own_file, np.random.default_rng(0)
    options = ExportOptions(has_barracuda_buffers=has_barracuda_buffers)
    write_onnx(path, model.spec, model.algorithm.encoder, model.algorithm.actor, options)
    runners = open_runner(path, model.spec), PolicyRunner(model)
    for step in range(3):
        rows = sample_rows(model.spec, 6, rng, is_first=step == 0)
        rows = rows._replace(obs=(rows.obs[0] / 1000, rows.obs[1] % 1, rows.obs[2]))
        np.testing.assert_allclose(*(compute_actions(runner, rows) for runner in runners), atol=1e-6)


@pytest.mark.skipif(not REAL_MODELS.is_dir(), reason="needs the real models")
@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("Hallway", build_spec([(105,), (3,)], 0, (5,))),
        ("Racing_AIDriver_torch2", build_spec([(450,), (1,)], 2, (2,))),
        ("deterContinuous2vis8vec2action_v2_0", build_spec([(8,)], 2)),
        ("deterDiscrete1obs3action_v2_0", build_spec([(20,)], 0, (3,))),
        ("discrete_rank2_vector_v2_0", build_spec([(20, 23), (10,), (8,)], 0, (3, 3, 3))),
        ("hybrid0vis8vec_2c_2_3d_v2_0", build_spec([(8,)], 2, (2, 3))),
    ],
)
def test_real_models_act_on_batches_within_their_masks(name, spec):
    path, rows = REAL_MODELS / f"{name}.onnx", sample_rows(spec, 64, np.random.default_rng(0))
    rows = rows._replace(obs=tuple(x % 1 for x in rows.obs))
    greedy, sampled = (compute_actions(open_runner(path, spec, flag), rows) for flag in (False, True))
    np.testing.assert_allclose(compute_actions(open_runner(path, spec), rows.take([5])), greedy[[5]], atol=1e-5)
    assert not np.array_equal(greedy, sampled)
    indices = sampled[:, spec.continuous :].astype(int) + np.cumsum([0, *spec.branches])[:-1]
    assert np.take_along_axis(rows.mask, indices, 1).all()


def test_a_file_that_does_not_fit_is_rejected_with_the_cause(own_file):
    model, path = own_file
    write_onnx(path, model.spec, model.algorithm.encoder, model.algorithm.actor)
    shapes = [sensor.shape for sensor in model.spec.sensors]
    for spec, message in [
        (build_spec([(4,), *shapes[1:]], 2, (2, 3)), r"'sensor0' has the shape \(4,\), and .* obs_0 has \(3,\)"),
        (build_spec(shapes[:2], 2, (2, 3)), "no sensor for its input obs_2"),
        (build_spec(shapes, 2, (3, 2)), r"branches \[2, 3\], and the behavior 2 and \[3, 2\]"),
    ]:
        with pytest.raises(UsageError, match=message):
            open_runner(path, spec)
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(UsageError, match="Git LFS pointer"):
        open_runner(path, model.spec)


def test_a_gymnasium_export_plays_in_native_units():
    run, _ = train(probes.Bounds, total_steps=600, evaluation={"episodes": 0}, **SMALL)
    (path,) = unigym.export(run, "bounds.onnx")
    scores = [unigym.evaluate(source, probes.Bounds, episodes=1, seed=1).mean_return for source in (run, path)]
    assert scores[1] == pytest.approx(scores[0], abs=1e-5)


@pytest.mark.slow
def test_a_final_interval_checkpoint_is_exported_once(monkeypatch):
    monkeypatch.setattr("unigym.experiments.export.write_onnx", spy := Mock(wraps=write_onnx))
    unity = {"build": mock_unity.create_build("build", "duel")}
    settings = SMALL | {"self_play": {}, "unity": unity, "evaluation": {"episodes": 0}}
    run, summary = train(None, total_steps=200, checkpoints={"steps": 200}, **settings)
    assert [call.args[0].stem for call in spy.call_args_list] == ["policy", "policy-latest"]
    interval_path = run / "Duel" / f"policy-checkpoint-{summary['steps']}.onnx"
    assert interval_path.read_bytes() == interval_path.with_stem("policy-latest").read_bytes()


@pytest.mark.slow
def test_a_run_ships_several_files_that_play_teach_and_oppose(capsys):
    build = mock_unity.create_build("build", "duel")
    settings = SMALL | {"self_play": {"swap_steps": 50}, "unity": {"build": build}}
    run, summary = train(None, name="first", total_steps=2500, checkpoints={"steps": 800, "keep": 1}, **settings)
    files = {path.stem: {p.key: p.value for p in onnx.load(path).metadata_props} for path in run.glob("*/*.onnx")}
    expected_steps = {f"policy-checkpoint-{step}": step for step in (800, 1600, 2400)}
    expected_steps |= dict.fromkeys(["policy", "policy-latest"], summary["steps"])
    assert {stem: int(metadata["step"]) for stem, metadata in files.items()} == expected_steps
    assert files["policy"]["run"] == "first" and float(files["policy-latest"]["score"]) > -1

    expert = Path(run, "Duel", "policy.onnx").rename("expert.onnx")
    assert (
        unigym.play(expert, unity={"build": build}, against=["random"], max_episode=200, seed=1).summary["match"][
            "wins"
        ]
        > 120
    )

    _, summary = train(None, against=[str(expert)], total_steps=600, **settings | {"rollout": 5000})
    assert summary["behaviors"]["Duel"]["opponent_elo"][str(expert)] > 1250 > 1200 > summary["behaviors"]["Duel"]["elo"]

    arguments = ["-a", "bc", "--demo", expert, "--set", "demo_episodes=64", "--total-steps", 100, "-n", "clone"]
    assert run_cli("-e", build, "--seed", 1, *arguments, "--set", "learning_rate=0.01") == 0
    clone = next(path for path in list_runs() if path.name == "clone")
    assert read_summary(clone)["steps"] == 100
    assert unigym.play(clone, against=["random"], max_episode=200, seed=1).summary["match"]["wins"] > 120

    assert run_cli("-e", build, "--load", expert) == 2
    assert "--demo FILE" in capsys.readouterr().err
