"""The defaults learn tasks in any units, and read each kind of observation for what it is."""

from functools import partial

import gymnasium
import numpy as np
import probes
import pytest
import torch
from export_checks import assert_export_matches_policy
from gymnasium import spaces
from helpers import read_latest_checkpoint, read_sheet, run_cli, train

from unigym.checkpoints.files import read_best_models
from unigym.core.errors import UsageError
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.observations import ObservationEncoder
from unigym.loops.learners.kl_controller import adapt_learning_rate_factor
from unigym.loops.models import load_model
from unigym.nets.images import image_encoders
from unigym.settings.config import Config, parse_run_settings
from unigym.settings.layers import Layer

NO_EVALUATION = {"evaluation": {"episodes": 0}}
FREQUENT_EVALUATION = {"evaluation": {"interval": 200}}


@pytest.mark.parametrize(("algorithm", "kind"), [("ppo", "hybrid"), ("sac", "continuous"), ("dqn", "discrete")])
def test_reward_unit_does_not_change_the_weights(algorithm, kind):
    settings = {"total_steps": 400, "warmup_steps": 128} | ({"rollout": 128} if algorithm == "ppo" else {})
    settings |= NO_EVALUATION

    def train_with_factor(factor):  # a power of two, so that no rounding differs
        env = lambda: gymnasium.wrappers.TransformReward(probes.Probe(kind), lambda r: r * factor)  # noqa: E731
        weights = read_latest_checkpoint(train(env, algorithm, **settings).folder)["weights"]
        assert any(tensor > 0 for name, tensor in weights.items() if name.endswith("optimizer.steps"))
        return {name: tensor for name, tensor in weights.items() if name != "reward_statistics"}

    torch.testing.assert_close(train_with_factor(1024), train_with_factor(1 / 1024), rtol=0, atol=0)


@pytest.mark.parametrize(("algorithm", "kind"), [("ppo", "discrete"), ("sac", "continuous"), ("dqn", "discrete")])
def test_learns_despite_one_reward_outlier(algorithm, kind):
    outliers = [-1e9]

    class WithOutlier(probes.Probe):
        def compute_reward(self, action):
            reward = super().compute_reward(action)
            return outliers.pop() if reward and outliers else reward

    _, summary = train(partial(WithOutlier, kind), algorithm, target_reward=1, total_steps=6000, **FREQUENT_EVALUATION)
    assert summary["stopped_by"] == "target" and not outliers


def test_load_keeps_the_unit_of_the_critic():
    source, _ = train(partial(probes.Probe, "continuous"), "sac", total_steps=1100, **NO_EVALUATION)
    expected = read_latest_checkpoint(source)["weights"]["reward_statistics"]
    run, _ = train(partial(probes.Probe, "continuous"), "sac", load=source, total_steps=8, **NO_EVALUATION)
    assert torch.equal(read_latest_checkpoint(run)["weights"]["reward_statistics"], expected) and expected[0] > 0


@pytest.mark.slow
def test_dqn_finds_the_path_along_a_cliff():
    _, summary = train("CliffWalking-v1", "dqn", max_step=200, target_reward=-13, total_steps=50_000)
    assert summary["stopped_by"] == "target"


@pytest.mark.parametrize(
    ("factor", "kl", "expected"), [(0.5, 0.02, 0.5 * 2**-0.25), (0.5, 9, 0.5 / 1.5), (0.9, 0, 1), (0.011, 9, 0.01)]
)
def test_learning_rate_factor_follows_the_kl_within_bounds(factor, kl, expected):
    assert adapt_learning_rate_factor(factor, kl, target_kl=0.01) == pytest.approx(expected)


def test_target_kl_limits_the_measured_kl():
    def measure_kl(target_kl):
        settings = {"learning_rate": 0.01, "rollout": 256, "epochs": 4, "log_interval": 256, "presets": False}
        run, _ = train("Pendulum-v1", total_steps=6000, target_kl=target_kl, **settings, **NO_EVALUATION)
        return np.median([row["value"] for row in read_sheet(run, "metrics") if "policy/kl" in row.values()][-8:])

    assert measure_kl(1e-4) < 1e-3 < measure_kl(None)


@pytest.mark.parametrize(
    ("space", "is_table", "category_count"),
    [
        (spaces.Box(-np.inf, np.inf, (16, 16)), True, 0),
        (spaces.Box(0, np.inf, (60, 20)), True, 0),
        (spaces.Box(0, np.tile(np.arange(1, 21, dtype=np.float32), (20, 1))), True, 0),
        (spaces.Box(0, np.inf, (32, 32)), False, 0),
        (spaces.Box(-1, 1, (32, 32)), False, 0),
        (spaces.Box(-np.inf, np.inf, (84, 84, 3)), False, 0),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), False, 16),
        (spaces.Box(0, 3, (8, 8), np.int64), False, 4),
        (spaces.Box(0, 1, (6, 7, 2), np.int8), False, 0),
        (spaces.Box(0, 255, (32, 32, 3), np.uint8), False, 0),
    ],
    ids=str,
)
def test_observation_type_follows_from_the_space(space, is_table, category_count):
    (sensor,) = ObservationEncoder(space, ActionDecoder(spaces.Discrete(2), 10)).spec.sensors
    assert (sensor.is_table, sensor.category_count) == (is_table, category_count)


class Table(probes.Probe):
    """One column is near 10,000, and one cell is the cue."""

    observation_space = spaces.Box(-np.inf, np.inf, (24, 20))

    def get_observation(self):
        table = np.zeros((24, 20), np.float32)
        table[:, 0], table[-1, -1] = self.np_random.normal(10_000, 1000), self.cue
        return table


class Codes(probes.Probe):
    """The cue is the parity of one cell's code, which is hard to read from its magnitude."""

    def __init__(self, shape, high, dtype):
        super().__init__()
        self.observation_space = spaces.Box(0, high, shape, dtype)

    def get_observation(self):
        grid = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        grid[2, 2] = 2 * self.np_random.integers(6) + self.cue
        return grid


@pytest.mark.parametrize(
    "env", [Table, partial(Codes, (5, 5, 3), 255, np.uint8), partial(Codes, (4, 4), 11, np.int64)], ids=str
)
def test_learns_from_tables_and_codes_and_exports_them(env, tmp_path):
    assert train(env, target_reward=1, total_steps=6100).summary["stopped_by"] == "target"
    run, _ = train(env, total_steps=80, **NO_EVALUATION)  # the check needs a policy that is still random
    assert_export_matches_policy(load_model(read_best_models(run)["agent"], parse_run_settings([])), tmp_path)


@pytest.mark.parametrize(
    ("env", "expected_shape"), [(Table, (1, 24, 20)), (partial(Codes, (5, 5, 3), 255, np.uint8), (3, 5, 5))]
)
def test_custom_encoder_gets_tables_and_codes_as_plain_images(env, expected_shape, monkeypatch):
    shapes = []
    build = lambda shape, size: shapes.append(shape) or image_encoders["fully_connected"](shape, size)  # noqa: E731
    monkeypatch.setitem(image_encoders.components, "custom", build)
    train(env, image_encoder="custom", total_steps=16, **NO_EVALUATION)
    assert shapes == [expected_shape]


@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "pg", "trpo", "sac", "tqc", "td3", "ddpg", "qrdqn", "rainbow"])
def test_textbook_preset_disables_the_additions(algorithm):
    spec = ObservationEncoder(spaces.Box(0, 1, (9,)), ActionDecoder(spaces.Box(-1, 1, (4,)), 10)).spec
    config = Config([Layer("", {"algorithm": algorithm, "presets": "textbook"})])
    values = config.get_behavior_config("agent", spec).settings.model_dump()
    additions = (
        "normalize_rewards",
        "target_kl",
        "attenuate_sparse_inputs",
        "balance_critic_inputs",
        "hindsight",
        "layer_norm",
    )
    assert not any(map(values.get, additions))


def test_textbook_preset_trains_and_rejects_other_algorithms():
    assert run_cli("-g", "CartPole-v1", "--set", "presets=textbook", "--total-steps", 50) == 0
    with pytest.raises(UsageError, match="no section for icm"):
        train("CartPole-v1", "icm", presets="textbook")


@pytest.mark.parametrize("algorithm", ["a2c", "pg", "trpo"])
def test_target_kl_is_rejected_where_it_has_no_effect(algorithm):
    with pytest.raises(UsageError, match="target_kl"):
        train("CartPole-v1", algorithm, target_kl=0.01)
