"""`Policy`: batches, sampling, values, log-probabilities and pickling."""

import pickle
from functools import partial

import numpy as np
import onnxruntime
import probes
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from helpers import train

import unigym
from unigym.core.errors import UnigymError, UsageError

UNTRAINED = {"total_steps": 16, "evaluation": {"episodes": 0}, "hidden": [8], "quiet": True}


def load_untrained(env, algorithm="ppo", **settings):
    return unigym.load(train(env, algorithm, **UNTRAINED | settings).folder)


def test_a_batch_gives_the_actions_of_its_elements():
    observation_space = spaces.Dict(position=spaces.Box(-1, 1, (2,)), item=spaces.Discrete(3))
    action_space = spaces.Dict(move=spaces.Box(2, 4, (2,)), use=spaces.Discrete(3, start=1))
    policy = load_untrained(partial(probes.Echo, observation_space, action_space), "sac")
    observations = [observation_space.sample() for _ in range(5)]
    batch = concatenate(observation_space, observations, create_empty_array(observation_space, 5))
    for actions in (policy.predict(batch), policy.predict(observations)):
        np.testing.assert_allclose(actions["move"], [policy(each)["move"] for each in observations], atol=1e-6)
        assert actions["use"].tolist() == [policy(each)["use"] for each in observations]


def test_an_array_batch_equals_a_list_and_is_not_modified():
    policy = load_untrained("Pendulum-v1", frames=2)
    observations = np.random.default_rng(0).uniform(-1, 1, (5, 3))
    original, expected = observations.copy(), policy.predict(list(observations))
    policy.reset()
    assert np.array_equal(policy.predict(observations), expected) and np.array_equal(observations, original)
    with pytest.raises(UnigymError, match="does not match"):
        policy.predict(observations[:, :1])


def test_a_single_observation_is_not_taken_for_a_batch():
    with pytest.raises(UsageError, match=r"batch of shape .* call policy\(observation\)"):
        load_untrained("CartPole-v1").predict(np.zeros(4))


def test_each_row_carries_its_own_state_which_pickling_keeps():
    policy = load_untrained(partial(probes.Recall, "continuous"), memory={"size": 8}, frames=2)
    observations = np.random.default_rng(0).uniform(-1, 1, (3, 2, 2)).astype(np.float32)
    policy.predict(observations[0])
    values = policy.compute_values(observations[1])
    assert np.array_equal(values, policy.compute_values(observations[1]))
    policy = pickle.loads(pickle.dumps(policy))
    policy.predict(observations[1], episode_starts=[False, True])
    actions = policy.predict(observations[2])
    for agent, first_step in enumerate((0, 1)):
        policy.reset()
        expected = [policy(observation) for observation in observations[first_step:, agent]][-1]
        np.testing.assert_allclose(actions[agent], expected, atol=1e-6)


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_log_probs_are_the_density_of_the_samples_in_action_units(algorithm):
    env = partial(probes.Echo, spaces.Box(0, 1, (1,)), spaces.Tuple([spaces.Box(10, 30, (1,)), spaces.Discrete(2)]))
    policy, observations = load_untrained(env, algorithm), np.zeros((4000, 1), np.float32)
    torch.manual_seed(0)
    continuous, discrete = policy.predict(observations, deterministic=False)
    frequency = np.mean((abs(continuous[:, 0] - 22) < 4) & (discrete == 1))
    grid = np.linspace(18, 26, 4000)[:, None], np.ones(4000, int)
    assert 8 * np.exp(policy.compute_log_probs(observations, grid)).mean() == pytest.approx(frequency, abs=0.02)


@pytest.mark.parametrize(("algorithm", "kind"), [("ppo", "discrete"), ("dqn", "discrete"), ("td3", "continuous")])
def test_values_are_in_reward_units_in_python_and_in_onnx(algorithm, kind):
    class LargeReward(probes.Constant):
        def compute_reward(self, action):
            return 300.0

    settings = {"rollout": 64, "batch_size": 64} if algorithm == "ppo" else {"warmup_steps": 64, "steps_per_update": 2}
    env = partial(LargeReward, kind, 1)
    run, _ = train(env, algorithm, **UNTRAINED | settings | {"total_steps": 600, "learning_rate": 0.01})
    observations = np.ones((2, 1), np.float32)
    np.testing.assert_allclose(values := unigym.load(run).compute_values(observations), 300, rtol=0.05)
    (path,) = unigym.export(run, "out/value.onnx", export={"value": True})
    inputs = {"obs_0": observations} | ({"action_masks": np.ones((2, 2), np.float32)} if kind == "discrete" else {})
    exported = onnxruntime.InferenceSession(path).run(["value_estimate"], inputs)[0]
    np.testing.assert_allclose(exported, values[:, None], rtol=1e-4)
