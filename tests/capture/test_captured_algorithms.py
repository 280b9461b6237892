"""Captured updates and action selection of each algorithm, compared with eager execution."""

import numpy as np
import pytest
import torch
from helpers import list_single_agent_algorithms

from unigym.algorithms import algorithms
from unigym.core.timer import PhaseTimer
from unigym.core.types import NO_ROWS, Rows, Sensor, Spec, Step
from unigym.loops.agent import Agent
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.models import create_model
from unigym.loops.runners import ExplorationRunner, PolicyRunner
from unigym.loops.state import TrainerState
from unigym.settings.config import Config
from unigym.settings.layers import Layer

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]
VECTOR_SENSORS = (Sensor("x", "vector", (3,)),)
MIXED_SENSORS = (*VECTOR_SENSORS, Sensor("goal", "vector", (2,), goal=True), Sensor("others", "entities", (4, 2)))
GRID_SENSORS = (*VECTOR_SENSORS, Sensor("grid", "image", (4, 3, 2), category_count=3))
MEMORY = {"memory": {"size": 8, "window": 4}}
SMALL_SETTINGS = {"rollout": 64, "min_horizon": 8, "epochs": 2, "steps_per_update": 8, "delay": 2, "batch_size": 32}
SMALL_SETTINGS |= {"warmup_steps": 32, "hidden": [8, 8], "encoder_size": 8, "max_steps": 400}
SMALL_SETTINGS |= {"learning_rate": 1e-3, "learning_rate_schedule": "linear"}


def train_on_random_data(algorithm, sensors, **settings):
    """Return the final weights and all actions of a short run with 8 agents."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    fields = algorithms[algorithm].Settings.model_fields
    defaults = {key: value for key, value in SMALL_SETTINGS.items() if key in fields}
    config = Config([Layer("test", {"algorithm": algorithm, "seed": 0, "threads": 1} | defaults | settings)])
    spec = Spec(sensors, 2 * ("hybrid" in algorithms[algorithm].actions), (3, 2))
    learner = LearnerGroup(config, TrainerState(PhaseTimer())).get_or_create_learner("agent", {"agent": spec})
    agent = Agent(ExplorationRunner(learner.model, learner.progress, learner.rng), learner.writer)
    actions = []
    for _ in range(22):
        observations = tuple(rng.normal(size=(8, *sensor.shape)).astype(np.float32) for sensor in sensors)
        mask = (rng.random((8, 5)) < 0.7) | [True, False, False, False, True]
        rewards, first = observations[0][:, 0].copy(), rng.random(8) < 0.1
        rows = Rows(np.arange(8), observations, rewards, first, np.zeros(8, bool), mask)
        agent.observe(Step(NO_ROWS, rows))
        actions.append(np.hstack(agent.act(rows)))
        learner.run_updates(should_pause=lambda: False)
    assert learner.update_count >= 4
    return learner.model.copy_weights(), np.array(actions)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("algorithm", "sensors", "settings"),
    [
        *((algorithm, VECTOR_SENSORS, {}) for algorithm in list_single_agent_algorithms()),
        ("ppo", MIXED_SENSORS, MEMORY | {"activation": "silu", "clip_schedule": "linear"}),
        ("sac", MIXED_SENSORS, MEMORY | {"noisy": True, "noise_correlation": 0.5, "prioritized": {}}),
        ("ppo", GRID_SENSORS, {}),
    ],
)
def test_captured_training_equals_eager(algorithm, sensors, settings, device, capture_results):
    weights, actions = train_on_random_data(algorithm, sensors, device=device, **settings)
    assert set(capture_results.values()) == {True}
    eager_weights, eager_actions = train_on_random_data(algorithm, sensors, device=device, capture=False, **settings)
    np.testing.assert_allclose(actions, eager_actions, atol=2e-3)
    # Adam amplifies the rounding error of a gradient whose exact value is zero, so a few weights may diverge.
    errors = [((weights[key] - eager_weights[key]) / (1 + weights[key].abs())).flatten() for key in weights]
    assert (torch.cat(errors).abs() > 1e-4).float().mean() < 0.01


@pytest.mark.parametrize("encoder", ["simple", "resnet"])
def test_convolutional_updates_run_eagerly_without_warning(encoder, capture_results, caplog):
    sensors = (*VECTOR_SENSORS, Sensor("camera", "image", (6, 6, 1)))
    train_on_random_data("dqn", sensors, image_encoder=encoder, device="cpu")
    assert False in capture_results.values()
    assert "WARNING" not in {record.levelname for record in caplog.records}


@pytest.mark.parametrize("encoder", ["simple", "nature_cnn", "grid_resnet", "fully_connected"])
def test_action_selection_on_images_is_captured_and_equals_eager(encoder, capture_results):
    config = Config([Layer("test", {"image_encoder": encoder, "device": "cpu"})])
    spec = Spec((Sensor("x", "image", (21, 36, 3), "uint8"),), 2)
    model = create_model("agent", spec, config.default_behavior, config.run)
    batches = np.random.default_rng(0).integers(256, size=(2, 3, 21, 36, 3), dtype=np.uint8)
    model.algorithm.encoder.update_normalizers(lambda *_: torch.from_numpy(batches[0]))
    flags, mask = np.zeros(3, bool), np.ones((3, 0), bool)

    def select_actions():
        runner = PolicyRunner(model)
        steps = [Rows(np.arange(3), (images,), np.zeros(3), flags, flags, mask) for images in batches]
        return [runner.compute_actions(rows)["continuous"].copy() for rows in steps]

    captured_actions = select_actions()
    model.is_capture_enabled = False
    np.testing.assert_allclose(captured_actions, select_actions(), atol=1e-6)
    assert list(capture_results.values()) == [True, False]
