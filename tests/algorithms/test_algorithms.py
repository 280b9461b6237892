"""Every single-agent algorithm on each probe environment that its declared action types support."""

from functools import partial

import numpy as np
import onnxruntime
import probes
import pytest
import torch
from helpers import have_same_weights, list_single_agent_algorithms, read_episodes, read_latest_checkpoint, train

import unigym
from unigym.algorithms import algorithms
from unigym.algorithms.base import OnPolicy
from unigym.buffers.reward_normalizer import RewardNormalizer
from unigym.checkpoints import files
from unigym.core.batch import Action, EncoderInput
from unigym.core.errors import UsageError
from unigym.loops.models import load_model
from unigym.nets.critics import QNetwork
from unigym.settings.run import RunSettings

ALGORITHM_NAMES = [name for name in list_single_agent_algorithms() if name != "sac_no_v"]
# One name per class, for features that its variants share.
CLASS_NAMES = [name for name in ALGORITHM_NAMES if name not in ("appo", "pg", "dpg", "ddqn", "dddqn", "rainbow")]
FAST_SETTINGS = {
    "warmup_steps": 128,
    "gym": {"copies": 16},
    "evaluation": {"episodes": 16, "confirm": 32, "interval": 256},
}


def list_algorithms_for(action_type):
    return [name for name in ALGORITHM_NAMES if action_type in algorithms[name].actions]


def get_action_type(name):
    return algorithms[name].actions[0]


def build_fast_settings(name, **settings):
    fields = algorithms[name].Settings.model_fields
    model_settings = {"rollout": 256, "batch_size": 256 if name in ("pg", "a2c") else 64, "epsilon_steps": 500}
    return {
        key: value
        for key, value in (FAST_SETTINGS | model_settings | settings).items()
        if key in fields or key in RunSettings.model_fields
    }


def reaches_target(name, env, target, **settings):
    _, summary = train(env, name, **build_fast_settings(name, target_reward=target, total_steps=40_000, **settings))
    return summary["stopped_by"] == "target"


def load_latest_model(run_directory):
    return load_model(files.read_latest_checkpoints(run_directory)["agent"], RunSettings(device="cpu"))


@torch.no_grad()
def predict_state_value(run_directory, observation):
    model = load_latest_model(run_directory)
    algorithm, mask = model.algorithm.eval(), torch.ones(1, sum(model.spec.branches))
    inputs = EncoderInput((torch.full((1, 1), observation),), torch.zeros(1, 0))
    if isinstance(algorithm, OnPolicy):
        return float(algorithm.returns.denormalize(algorithm.predict_values(inputs)))
    features, actor = algorithm.encoder(inputs), algorithm.actor
    if isinstance(actor, QNetwork):
        return float(actor.compute_q_values(actor(features)).max())
    critics = algorithm.critics if hasattr(algorithm, "critics") else algorithm.critic
    value = critics.of(features, Action(*actor.compute_greedy_action(features, mask))).mean()
    return float(value) / RewardNormalizer(algorithm.reward_statistics.numpy()).scale


class TerminalOrEndless(probes.Probe):
    """Every reward is 1. An episode with the cue 0 terminates after one step, and one with the cue 1 never does."""

    def get_observation(self):
        self.length = 10**9 if self.cue else 1
        return super().get_observation()

    def compute_reward(self, action):
        return 1.0


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASS_NAMES)
def test_bootstraps_after_truncation_but_not_termination(name):
    """The values are 1 and 4. With the two endings confused, they would be 4 and 2."""
    step_count = 5000 if issubclass(algorithms[name], OnPolicy) else 1400
    # The entropy bonus would raise the value, and dropped quantiles would lower it.
    unbiased_settings = {"initial_temperature": 1e-9, "dropped": 0, "tau": 0.5, "learning_rate_schedule": "linear"}
    settings = build_fast_settings(
        name, gamma=0.75, max_step=3, total_steps=step_count, evaluation={"episodes": 0}, **unbiased_settings
    )
    settings |= {"learning_rate": 0.01} | ({"steps_per_update": 4} if "tau" in settings else {})
    settings |= {"rollout": 64, "batch_size": 64} if name == "a2c" else {}  # it takes one update per rollout
    run_directory, _ = train(partial(TerminalOrEndless, get_action_type(name)), name, **settings)
    assert [predict_state_value(run_directory, cue) for cue in (0.0, 1.0)] == pytest.approx([1, 4], abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in list_algorithms_for("continuous") if name in CLASS_NAMES])
def test_finds_optimum_within_action_bounds(name):
    assert reaches_target(name, probes.Bounds, -0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_algorithms_for("discrete"))
def test_finds_best_action_and_respects_mask(name):
    assert reaches_target(name, probes.Masked, 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", list_algorithms_for("hybrid"))
def test_learns_hybrid_actions(name):
    assert reaches_target(name, partial(probes.Probe, "hybrid"), 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*CLASS_NAMES, "rainbow"])
def test_learns_with_memory(name):
    assert reaches_target(name, partial(probes.Recall, get_action_type(name)), 1, memory={"size": 16, "window": 3})


@pytest.mark.slow
def test_memory_probe_requires_memory_or_frame_stacking():
    assert (
        train(probes.Recall, **build_fast_settings("ppo", target_reward=1, total_steps=3000)).summary["stopped_by"]
        == "steps"
    )
    assert reaches_target("ppo", probes.Recall, 1, frames=3)
    assert reaches_target("dqn", probes.Recall, 1, frames=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "trpo", "dqn", "sac", "td3"])
def test_learns_from_images(name):
    """One algorithm for each way of training the encoder."""
    assert reaches_target(name, partial(probes.ImageCue, get_action_type(name)), 1, encoder_size=16)


@pytest.mark.slow
@pytest.mark.parametrize("critic", [{"shared_critic": True}, {"shared_encoder": False}])
def test_ppo_learns_with_shared_or_separate_critic(critic):
    assert reaches_target("ppo", probes.ImageCue, 1, encoder_size=16, **critic)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3", "tqc"])
def test_off_policy_options_work_together(name):
    options = {
        "prioritized": {},
        "noisy": True,
        "noise_correlation": 0.5,
        "n_step": 2,
        "memory": {"size": 16, "window": 3},
    }
    assert reaches_target(name, partial(probes.Recall, "continuous"), 1, **options)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [*CLASS_NAMES, "rainbow"])
def test_resume_is_bit_exact_and_export_matches_policy(algorithm):
    env = "Pendulum-v1" if get_action_type(algorithm) == "continuous" else "CartPole-v1"
    settings = build_fast_settings(
        algorithm, presets=False, gym={"copies": 3}, max_step=40, evaluation={"episodes": 0}, capacity=300
    )
    settings |= {"hidden": [16]} | ({"rollout": 64} if "rollout" in settings else {"steps_per_update": 8})
    uninterrupted, _ = train(env, algorithm, name="uninterrupted", total_steps=560, **settings)
    interrupted, summary = train(env, algorithm, name="resumed", total_steps=560, max_episode=11, **settings)
    assert summary["stopped_by"] == "episodes" and read_latest_checkpoint(interrupted)["updates"]
    resumed, _ = unigym.train(resume=True, name="resumed", max_episode=None)
    assert have_same_weights(uninterrupted, resumed)
    assert read_episodes(uninterrupted) == read_episodes(resumed)

    policy, (path,) = unigym.load(resumed), unigym.export(resumed)
    observation = np.linspace(-0.1, 0.2, policy.spec.sensors[0].shape[0], dtype=np.float32)
    masks = {"action_masks": np.ones((1, 2), np.float32)} if policy.spec.branches else {}
    output_names = [f"deterministic_{get_action_type(algorithm)}_actions"]
    (exported,) = onnxruntime.InferenceSession(path).run(output_names, {"obs_0": observation[None]} | masks)
    assert exported.item() == pytest.approx(np.ravel(policy(observation))[0], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "action_type"),
    [
        (name, action_type)
        for name in ALGORITHM_NAMES
        for action_type in probes.ACTIONS
        if name not in list_algorithms_for(action_type)
    ],
)
def test_unsupported_action_type_is_rejected(name, action_type):
    with pytest.raises(UsageError, match=f"cannot take the {action_type} actions.*ppo.*sac"):
        train(partial(probes.Probe, action_type), name)


def test_rollout_size_not_divisible_by_batch_size():
    run_directory, _ = train(probes.Probe, rollout=65, batch_size=64, gym={"copies": 1}, total_steps=500)
    assert read_latest_checkpoint(run_directory)["updates"] > 20
    assert all(tensor.isfinite().all() for tensor in read_latest_checkpoint(run_directory)["weights"].values())


def test_target_network_shares_observation_statistics():
    run_directory, _ = train(probes.LargeMean, "dqn", warmup_steps=64, total_steps=128)
    algorithm = load_latest_model(run_directory).algorithm
    inputs = EncoderInput((torch.tensor([[970.0], [1030.0]]),), torch.zeros(2, 0))
    assert torch.equal(algorithm.target.nets[0](inputs), algorithm.encoder(inputs))
    assert algorithm.encoder(inputs).abs().max() < 2
