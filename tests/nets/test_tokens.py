"""The transformer policy: invariance to padding, capture, export and learning."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from export_checks import assert_export_matches_policy
from helpers import train

from unigym.core.batch import Batch, EncoderInput
from unigym.core.errors import UsageError
from unigym.core.types import Sensor, Spec
from unigym.loops.models import create_model
from unigym.settings.config import Config
from unigym.settings.layers import Layer

ROW_COUNT, TOKEN_SIZE, BRANCHES = 24, 4, (3, 2)


def build_spec(token_count, actions_per_token=2, branches=BRANCHES):
    sensors = Sensor("tokens", "entities", (token_count, TOKEN_SIZE)), Sensor("state", "vector", (3,))
    mask = [Sensor("action_mask", "vector", (token_count * actions_per_token,))] if actions_per_token else []
    return Spec((*sensors, *mask), token_count * actions_per_token, branches * token_count)


def build_model(spec, **settings):
    torch.manual_seed(0)
    model_settings = {"transformer": {"size": 8, "layers": 2}, "hidden": [8], "device": "cpu", "entropy_weight": 0.1}
    config = Config([Layer("test", model_settings | settings)])
    model = create_model("agent", spec, config.get_behavior_config("agent", spec), config.run)
    for weight in model.algorithm.actor.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return model


def generate_batch(token_count, padding_seed):
    """Return the same one to three tokens per row. Only the padding depends on `padding_seed`."""
    rng, padding_rng = np.random.default_rng(0), np.random.default_rng(padding_seed)
    is_present = np.arange(token_count) < rng.integers(1, 4, (ROW_COUNT, 1))

    def sample_padded(sample, size):
        values = sample(padding_rng, (ROW_COUNT, token_count, size))
        values[is_present] = sample(rng, (is_present.sum(), size))
        return values

    is_enabled = sample_padded(lambda generator, shape: generator.random(shape) < 0.7, 2)
    continuous = np.where(
        is_enabled,
        sample_padded(lambda generator, shape: generator.normal(size=shape), 2),
        padding_rng.normal(size=is_enabled.shape),
    )
    floats = {
        "obs0": sample_padded(lambda generator, shape: generator.normal(5, 2, shape), TOKEN_SIZE)
        * is_present[:, :, None],
        "obs1": rng.normal(size=(ROW_COUNT, 3)),
        "obs2": is_enabled.reshape(ROW_COUNT, -1),
        "continuous": continuous.reshape(ROW_COUNT, -1),
        "memory": np.zeros((ROW_COUNT, 0)),
        "weight": np.ones(ROW_COUNT),
        "advantage": rng.normal(size=ROW_COUNT),
        "target": rng.normal(size=ROW_COUNT),
    }
    discrete = sample_padded(lambda generator, shape: generator.integers(2, size=shape), 2)
    mask = sample_padded(lambda generator, shape: generator.random(shape) < 0.5, 5)
    mask[is_present] |= [True, True, False, True, True]
    arrays = {name: array.astype(np.float32) for name, array in floats.items()}
    return arrays | {"discrete": discrete.reshape(ROW_COUNT, -1), "mask": mask.reshape(ROW_COUNT, -1)}


def run_update(token_count, padding_seed=0, capture=False, **settings):
    model = build_model(build_spec(token_count), capture=capture, max_grad_norm=None, **settings)
    ppo, arrays = model.algorithm, generate_batch(token_count, padding_seed)
    batch = Batch({name: torch.from_numpy(array) for name, array in arrays.items()})
    ppo.encoder.update_normalizers(lambda index, max_count: batch.seen.obs[index][:max_count])
    with torch.no_grad():
        log_prob = ppo.actor(ppo.encoder(batch.seen), batch.mask).log_prob(batch.action)
        results = {"log_prob": log_prob, "value": ppo.predict_values(batch.seen)}
    arrays["log_prob"] = (log_prob + torch.linspace(-0.4, 0.4, ROW_COUNT)).numpy()
    results |= model.capture(lambda tensors: ppo.update(Batch(tensors)))(arrays)
    scales = {f"scale {index}": ppo.encoder.scalers[index].normalizer.moments for index in (0, 1)}
    return results | scales | {"gradient": ppo.optimizer.first_moment}


def assert_same_results(first, second):
    assert abs(first["gradient"]).max() > 0.01
    for name in first:
        np.testing.assert_allclose(first[name], second[name], atol=2e-5, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("settings", [{}, {"shared_encoder": False}, {"shared_critic": True}])
def test_padding_changes_no_loss_gradient_or_statistic(settings):
    assert_same_results(run_update(3, padding_seed=1, **settings), run_update(8, padding_seed=2, **settings))


def test_captured_update_equals_eager_update(capture_results):
    captured = run_update(4, capture=True)
    assert set(capture_results.values()) == {True}
    assert_same_results(run_update(4), captured)


def test_disabled_actions_are_zero_and_excluded_from_sums():
    ppo, arrays = build_model(build_spec(5)).algorithm, generate_batch(5, 0)
    obs = tuple(torch.from_numpy(arrays[f"obs{index}"]) for index in range(3))
    features, mask = ppo.encoder(EncoderInput(obs, torch.zeros(ROW_COUNT, 0))), torch.from_numpy(arrays["mask"])
    is_enabled = obs[0].any(2).repeat_interleave(2, 1) & (obs[2] > 0)
    action, _ = ppo.actor.explore(features, mask, torch.randn(ROW_COUNT, 10))
    assert torch.equal(action.continuous != 0, is_enabled)
    gaussian = ppo.actor(features, mask).continuous
    reference = torch.distributions.Normal(gaussian.mean, gaussian.log_std.exp())
    torch.testing.assert_close(
        gaussian.log_prob(action.continuous), (reference.log_prob(action.continuous) * is_enabled).sum(1)
    )
    torch.testing.assert_close(gaussian.entropy(), (reference.entropy() * is_enabled).sum(1))


@pytest.mark.parametrize(("actions_per_token", "branches"), [(2, ()), (0, BRANCHES), (1, BRANCHES)])
def test_export_matches_policy(actions_per_token, branches, tmp_path):
    spec = build_spec(3, actions_per_token, branches)
    model = build_model(Spec(spec.sensors[:2], spec.continuous, spec.branches), capture=False)
    scalers = model.algorithm.encoder.scalers
    for scaler in scalers:
        scaler.update(1000 + 50 * torch.randn(64, *scaler.sensor.shape))
    assert_export_matches_policy(model, tmp_path)


@pytest.mark.parametrize(
    ("spec", "settings", "message"),
    [
        (Spec((Sensor("x", "vector", (3,)),), 1), {}, "one set of entities"),
        (Spec(build_spec(3).sensors, 4), {}, "same actions for each of the 3 tokens"),
        (Spec(build_spec(2).sensors, 4, (2, 3)), {}, "same actions"),
        (Spec(build_spec(3).sensors, 3), {}, "one entry for each of the 3 actions"),
        (build_spec(3), {"transformer": {"size": 10, "heads": 4}}, "multiple of heads"),
    ],
)
def test_incompatible_spec_or_settings_are_rejected(spec, settings, message):
    with pytest.raises(UsageError, match=message):
        build_model(spec, **settings)


class BroadcastEnv(gym.Env):
    """Two to four tokens must each output a bit that only one of them observes."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (4, 2)), gym.spaces.MultiDiscrete([2] * 4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.token_count, self.bit = self.np_random.integers(2, 5), self.np_random.integers(2)
        self.tokens = np.zeros((4, 2), np.float32)
        self.tokens[: self.token_count, 0] = 1
        self.tokens[self.np_random.integers(self.token_count), 1] = 2 * self.bit - 1
        return self.tokens, {}

    def step(self, action):
        return self.tokens, np.mean(action[: self.token_count] == self.bit), True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "frames"), [("ppo", 1), ("ppo", 2), ("a2c", 1)])
def test_tokens_learn_to_communicate(algorithm, frames, capture_results):
    sensors = {"sensors": {"observation": {"kind": "entities"}}}
    settings = {"transformer": {"size": 16}, "hidden": [], "rollout": 256, "batch_size": 64, "epochs": 4}
    result = train(
        BroadcastEnv, algorithm=algorithm, gym=sensors, frames=frames, target_reward=1, total_steps=10_000, **settings
    )
    assert result.summary["stopped_by"] == "target"
    assert set(capture_results.values()) == {True}
