"""The Gymnasium backend: spaces, vectorization and wrappers."""

import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import probes
import pytest
import torch
from gymnasium import spaces
from helpers import have_same_weights, read_latest_checkpoint, read_sheet, train

import unigym
from unigym.core.errors import UnigymError, UsageError
from unigym.core.types import Actions
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.environment import GymEnv
from unigym.envs.gym.factory import make_gym_env
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.gym.sharded import to_namespace
from unigym.envs.gym.spaces import describe_space, rebuild_space
from unigym.envs.settings.gym import GymSettings
from unigym.nets.encoder import ObservationScaler

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [3, 2]], start=[[1, 0], [0, -2]]),
    spaces.MultiBinary(3),
    spaces.Box(-1, 2, (2, 2)),
    spaces.Box(0, 1, (), np.float64),
    spaces.Box(0, 4, (2,), np.int32),
    spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))]),
    spaces.Dict(b=spaces.Discrete(2), a=spaces.Dict(c=spaces.MultiBinary([1, 2]), d=spaces.Box(-1, 0, (1,)))),
]


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.slow
def test_space_works_as_observation_and_action_space(space):
    env = partial(probes.Echo, rebuild_space(describe_space(space)), space)
    settings = {"rollout": 128, "batch_size": 64, "learning_rate": 0.003, "evaluation": {"interval": 256}}
    directory, summary = train(env, total_steps=30_000, target_reward=-0.15, **settings)
    assert summary["stopped_by"] == "target"
    assert rebuild_space(describe_space(space)) == space
    assert space.contains(unigym.load(directory)(space.sample()))


@pytest.mark.parametrize("processes", [0, 2])
def test_stored_transitions_are_consecutive_and_logged_returns_are_unscaled(processes):
    gym = {"copies": 2, "processes": processes}
    directory, summary = train(probes.Counting, "dqn", gym=gym, total_steps=60, reward_scale=10, seed=0)
    columns = {
        name: np.asarray(column)
        for name, column in read_latest_checkpoint(directory)["learner_state"]["buffer"]["storage"]["columns"].items()
    }
    is_linked = columns["next"] >= 0
    observations, next_observations = columns["obs0"][is_linked], columns["obs0"][columns["next"][is_linked]]
    assert len(observations) == summary["steps"] == 60
    assert (next_observations - observations == [0, 1]).all()
    assert (
        columns["terminal"][columns["next"][is_linked]] == (next_observations[:, 0] == next_observations[:, 1])
    ).all()
    assert sorted((row["length"], row["return"]) for row in read_sheet(directory)) == [(3, 3)] * 10 + [(5, 5)] * 6


def test_mean_return_is_none_without_completed_episodes():
    _, summary = train(probes.Constant, total_steps=50, evaluation={"episodes": 0})
    assert summary["behaviors"] == {
        "agent": {"mean_return": None, "standard_error": None, "episode_count": 0, "best_return": None}
    }


@pytest.mark.slow
def test_evaluation_truncates_non_terminating_episodes():
    lengths = iter([5, 5, 10**9])  # the last instance is used for evaluation
    env = lambda: probes.Constant(length=next(lengths))  # noqa: E731
    _, summary = train(env, total_steps=50, gym={"copies": 1}, evaluation={"episodes": 1})
    assert summary["behaviors"]["agent"]["mean_return"] == summary["evaluation_max_step"] == 10_000


@pytest.mark.slow
def test_evaluation_does_not_truncate_long_episodes():
    settings = {"total_steps": 4000, "gym": {"copies": 1}, "evaluation": {"episodes": 1}}
    _, summary = train(partial(probes.Constant, length=3000), **settings)
    assert {score for *_, score in summary["evaluations"]} == {3000}


class ShortOrLongEpisodes(probes.Probe):
    """Half of the episodes last 2 steps and return 1. The others last 30 steps and return 0."""

    def get_observation(self):
        self.length = 2 if self.cue else 30
        return super().get_observation()

    def compute_reward(self, action):
        return np.array([self.cue / 2])


@pytest.mark.slow
def test_short_episode_bias_does_not_reach_the_target():
    settings = {"gym": {"copies": 300}, "evaluation": {"episodes": 0, "interval": 300}}
    _, summary = train(ShortOrLongEpisodes, total_steps=20_000, target_reward=0.9, **settings)
    assert summary["stopped_by"] == "steps"
    assert summary["behaviors"]["agent"]["best_return"] < 0.8


def test_dict_mask_follows_the_action_space_order():
    class DictMask(probes.Probe):
        def __init__(self):
            self.action_space = spaces.Dict(
                [("move", spaces.Discrete(3)), ("aim", spaces.Box(0, 1)), ("fire", spaces.Discrete(2))]
            )

        def get_info(self):
            return {"action_mask": {"fire": [1, 0], "move": [0, 0, 1]}}

        def compute_reward(self, action):
            return float((action["move"], action["fire"]) == (2, 0))

    assert {row["return"] for row in read_sheet(train(DictMask, total_steps=200).folder)} == {1}


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_image_stack_is_encoded_in_either_channel_layout(order):
    stack = np.random.default_rng(0).integers(256, size=(2, 24, 32, 3), dtype=np.uint8)
    observation = stack.transpose(order)
    encoded = encode_image(spaces.Box(0, 255, observation.shape, np.uint8), observation)
    np.testing.assert_allclose(encoded, stack.transpose(0, 3, 1, 2).reshape(6, 24, 32) / 255, atol=1e-6)


def test_single_noisy_evaluation_does_not_reach_the_target():
    evaluation = {"episodes": 1, "interval": 16}
    _, summary = train(probes.Recall, total_steps=320, target_reward=1, evaluation=evaluation)
    assert summary["stopped_by"] == "steps"


@pytest.mark.slow
def test_seed_determines_the_weights():
    settings = {"total_steps": 400, "rollout": 128, "evaluation": {"interval": 200}}
    first, same_seed, other_seed = (train("CartPole-v1", seed=seed, **settings).folder for seed in (1, 1, 2))
    assert have_same_weights(first, same_seed)
    assert not have_same_weights(first, other_seed)


def encode_image(space, observation):
    encoder = ObservationEncoder(space, ActionDecoder(spaces.Discrete(2), 1))
    arrays, masks = encoder.allocate_arrays(1)
    encoder.write_row(arrays, masks, 0, observation, None)
    return ObservationScaler(encoder.spec.sensors[0], normalize=False)(torch.from_numpy(arrays[0]))[0]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize(("dtype", "high"), [(np.uint8, 255), (np.float32, 1), (np.float32, 255)])
def test_image_encoding_is_independent_of_layout_and_dtype(order, dtype, high):
    image = np.random.default_rng(0).integers(256, size=(24, 32, 3))
    observation = (image * high / 255).round(6).astype(dtype).transpose(order)
    encoded = encode_image(spaces.Box(0, high, observation.shape, dtype), observation)
    np.testing.assert_allclose(encoded, image.transpose(2, 0, 1) / 255, atol=1e-5)


def test_depth_image_is_not_quantized():
    depth = np.random.default_rng(0).uniform(0, 40, (24, 32)).astype(np.float32)
    assert np.array_equal(encode_image(spaces.Box(0, 40, (24, 32)), depth)[0], depth)


class Corridor(gymnasium.Env):
    """Leaves its three cells on the third step. The mask allows only action 1."""

    observation_space, action_space = spaces.Discrete(3, start=1), spaces.Discrete(2)
    action_masks = np.array([False, True])

    def __init__(self, ending, final_observation=4):
        self.ending, self.final_observation = ending, final_observation

    def reset(self, *, seed=None, options=None):
        self.cell = 1
        return self.cell, {}

    def step(self, action):
        assert action == 1
        self.cell += 1
        if self.cell <= 3:
            return self.cell, 1, False, False, {}
        return self.final_observation, 1, self.ending == "terminated", self.ending == "truncated", {}


def test_out_of_range_discrete_observation_is_rejected():
    with pytest.raises(UnigymError, match="from 1 to 3, got 4"):
        train(partial(Corridor, None), total_steps=200)


@pytest.mark.parametrize("ending", [("terminated", 4), ("truncated", 4), ("terminated", None)])
def test_final_observation_may_be_out_of_range(ending):
    assert train(partial(Corridor, *ending), total_steps=400).summary["behaviors"]["agent"]["mean_return"] == 3


class SmallGrid(probes.Probe):
    observation_space = spaces.Box(0, 255, (7, 7, 3), np.uint8)

    def get_observation(self):
        grid = np.ones((7, 7, 3), np.uint8)
        grid[6, 6 * self.cue, 0] = 5
        return grid


@pytest.mark.parametrize("encoder", ["simple", "nature_cnn", "resnet", "match3", "fully_connected"])
@pytest.mark.slow
def test_every_encoder_learns_a_small_grid(encoder):
    settings = {"rollout": 128, "batch_size": 32, "evaluation": {"interval": 128}, "encoder_size": 32}
    _, summary = train(SmallGrid, image_encoder=encoder, target_reward=1, total_steps=10_000, **settings)
    assert summary["stopped_by"] == "target"


class MaskInObservation(probes.Probe):
    observation_space = spaces.Dict(observation=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(2))

    def get_observation(self):
        return {"observation": np.zeros(1, np.float32), "action_mask": np.eye(2, dtype=np.int8)[self.cue]}


class MaskMethod(probes.Probe):
    def action_masks(self):
        return [self.cue == 0, self.cue == 1]


@pytest.mark.parametrize("env", [MaskInObservation, MaskMethod])
def test_masks_are_read_from_the_observation_or_a_method(env):
    assert {row["return"] for row in read_sheet(train(env, total_steps=200).folder)} == {1}


def test_kwargs_and_wrappers_apply_to_an_imported_class():
    gym = {"kwargs": {"length": 9}, "wrappers": [{"TimeLimit": {"max_episode_steps": 4}}, "FlattenObservation"]}
    assert {row["length"] for row in read_sheet(train("probes:Constant", gym=gym, total_steps=64).folder)} == {4}


def test_wrapper_entry_cannot_name_a_function():
    with pytest.raises(UsageError, match="not a subclass"):
        train("CartPole-v1", gym={"wrappers": ["os:system"]})


@pytest.mark.parametrize(("fault", "message"), [("raise", "the simulator crashed"), ("exit", "exit code 3")])
def test_subprocess_failure_reports_its_cause(fault, message):
    with closing(GymEnv(partial(probes.Spy, fault), GymSettings(processes=1, restarts=0), 0)) as env:
        env.reset()
        with pytest.raises(UnigymError, match=message):
            for _ in range(500):
                env.send({"agent": Actions(np.zeros((1, 1), np.float32), np.zeros((1, 0), np.int64))})
                env.receive()


@pytest.mark.slow
def test_atari_is_preprocessed_and_each_frame_is_stored_once():
    pytest.importorskip("ale_py")
    directory, _ = train(
        "ALE/Pong-v5", "dqn", total_steps=120, warmup_steps=40, gym={"copies": 1}, evaluation={"episodes": 0}
    )
    checkpoint = read_latest_checkpoint(directory)
    assert checkpoint["spec"].sensors[0].shape == (84, 84, 4)
    assert checkpoint["learner_state"]["buffer"]["storage"]["columns"]["obs0"].shape == (121, 84, 84, 1)
    assert checkpoint["updates"] > 0


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 255, (20, 20, 3), np.uint8), np.full((20, 20, 3), 0.5), "expected integers"),
        (spaces.Box(0, 9, (4,)), np.ones(1), "expected 4 elements, got 1"),
    ],
)
def test_observation_is_not_cast_or_broadcast_to_its_space(space, observation, message):
    env_class = type(
        "InvalidObservation", (probes.Probe,), {"observation_space": space, "get_observation": lambda env: observation}
    )
    with pytest.raises(UnigymError, match=message):
        train(env_class)


def test_child_process_cannot_read_the_workers_stdin():
    def make_env_that_reads_stdin():
        subprocess.run([sys.executable, "-c", "import sys; sys.stdin.read()"], timeout=20)
        return probes.Probe()

    assert train(make_env_that_reads_stdin, total_steps=8, gym={"copies": 1, "processes": 1}).summary["steps"] == 8


def test_atari_id_resolves_without_a_preset():
    pytest.importorskip("ale_py")
    make_env = partial(make_gym_env, to_namespace(GymSettings(id="PongNoFrameskip-v4")), None, None)
    with closing(GymEnv(make_env, GymSettings(processes=1), 0)) as env:  # a process that has not imported ale_py
        assert env.specs["agent"].sensors[0].shape == (210, 160, 3)
