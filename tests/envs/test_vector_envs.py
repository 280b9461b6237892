"""Gymnasium vector environments, compared with the same environments stepped one by one."""

from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import ClipReward
from gymnasium.wrappers import vector as vector_wrappers
from helpers import train
from vector_envs import Counter, FakeIsaacLab, FakeManiSkill, FakeMjlab, Structured, TensorVectorEnv

import unigym
from unigym.checkpoints.files import read_latest_checkpoints
from unigym.core.errors import UnigymError, UsageError
from unigym.core.parameters import Uniform
from unigym.core.types import Actions
from unigym.envs.gym.adapters import IsaacLabAdapter
from unigym.envs.gym.environment import GymEnv
from unigym.envs.gym.factory import make_gym_env
from unigym.envs.gym.sharded import to_namespace
from unigym.envs.settings.gym import GymSettings
from unigym.experiments.run_lookup import read_run_settings

MODES = [mode.value for mode in AutoresetMode]


def open_env(factory=None, max_step=None, **settings):
    settings = GymSettings(**{"copies": 3} | settings)
    return closing(GymEnv(partial(make_gym_env, to_namespace(settings), factory, None), settings, 0, max_step))


def make_sync(mode="NextStep", make=Counter):
    return SyncVectorEnv([partial(make, index) for index in range(3)], autoreset_mode=mode)


def make_isaac_lab(compute_final_obs=True):
    return IsaacLabAdapter(FakeIsaacLab(compute_final_obs), critic_group=None)


def record_rows(env, step_count=30):
    """Return each slot's rows. They are read at the end, which reveals arrays that the environment reused."""
    steps, spec = [env.reset()["agent"]], env.specs["agent"]
    for _ in range(step_count):
        slots = steps[-1].deciding.slot[:, None]
        actions = Actions(np.zeros((len(slots), spec.continuous), np.float32), slots.repeat(len(spec.branches), 1) % 2)
        env.send({"agent": actions} if len(slots) else {})
        steps.append(env.receive()["agent"])
    histories = defaultdict(list)
    for is_deciding, rows in (item for step in steps for item in enumerate(step)):
        columns = [*rows.obs, rows.reward, rows.logged_reward, rows.first, rows.terminal, rows.mask]
        for slot, *values in zip(*(column.tolist() for column in (rows.slot, *columns))):
            histories[slot].append([is_deciding, *values])
    return histories


def assert_matches_single_envs(factory, make=Counter, max_step=None, step_count=30):
    """Return the environment's statistics."""
    indices = iter(range(3))
    with open_env(lambda: make(next(indices)), max_step) as reference, open_env(factory, max_step) as env:
        expected, actual = record_rows(reference, step_count), record_rows(env, step_count)
        assert env.specs == reference.specs and actual.keys() == expected.keys()
        for slot, rows in actual.items():
            assert len(rows) > 12 and rows == expected[slot][: len(rows)]
        return env.collect_statistics()


@pytest.mark.parametrize("max_step", [None, 1, 4])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("make_vector", [make_sync, TensorVectorEnv])
def test_rows_equal_those_of_single_environments(make_vector, mode, max_step):
    statistics = assert_matches_single_envs(partial(make_vector, mode=mode), max_step=max_step)
    assert statistics == {"length": 1} if max_step == 1 else 3 < statistics["length"] < 4


@pytest.mark.parametrize(
    "factory", [make_isaac_lab, FakeMjlab, FakeManiSkill, partial(FakeManiSkill, auto_reset=False)]
)
def test_simulator_conventions_are_adapted(factory):
    assert assert_matches_single_envs(factory) == ({"log/terrain": 2} if factory is make_isaac_lab else {})


def test_lost_final_observation_is_replaced_by_the_previous_one(caplog):
    with open_env(partial(make_isaac_lab, compute_final_obs=False)) as env:
        rows = record_rows(env)[1]
    assert [row[:3] for row in rows[3:6]] == [[1, [1, 3], 31], [0, [1, 3], 41], [1, [1, 0], 0]]
    assert caplog.text.count("observation before its last step") == 1


@pytest.mark.parametrize("mode", MODES)
def test_nested_spaces_images_and_masks_match(mode):
    assert_matches_single_envs(lambda: VectorWrapper(make_sync(mode, Structured)), Structured)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: vector_wrappers.ClipReward(make_sync(), max_reward=1),
        lambda: make_sync(make=lambda index: ClipReward(Counter(index), max_reward=1)),
    ],
)
def test_scores_use_the_rewards_before_clipping(factory):
    assert_matches_single_envs(factory, lambda index: ClipReward(Counter(index), max_reward=1))


def test_parameters_arrive_per_episode_or_with_a_reset_of_all():
    sampler = {"offset": Uniform(sampler="uniform", low=10, high=20)}
    with open_env(make_sync) as env:
        env.set_parameters(sampler)
        assert len({row[1][0] for row in record_rows(env)[0]}) > 5
    with open_env(partial(make_sync, "SameStep")) as env:
        with pytest.raises(UsageError, match="'offset' cannot be sampled"):
            env.set_parameters(sampler)
        env.reset()
        env.set_parameters({"offset": 5})
        env.send({"agent": Actions(np.zeros((3, 0)), np.zeros((3, 1), int))})
        assert env.receive()["agent"].deciding.obs[0].tolist() == [[5, 0], [6, 0], [7, 0]]


def test_wrong_shapes_and_an_undeclared_mode_are_reported():
    env = TensorVectorEnv(mode="SameStep")
    env.metadata = {}
    env.step = lambda actions, step=env.step: (*step(actions)[:4], {})
    with open_env(lambda: env) as opened, pytest.raises(UsageError, match="autoreset_mode"):
        record_rows(opened)
    env.single_observation_space = spaces.Box(0, 1, (3,))
    with open_env(lambda: env) as opened, pytest.raises(UnigymError, match=r"shape \(3,\), got \(2,\)"):
        opened.reset()


@pytest.mark.parametrize(
    ("settings", "is_native"),
    [
        ({"copies": 64}, True),
        ({"copies": 2}, False),
        ({"copies": 2, "native_vector": True}, True),
        ({"copies": 64, "native_vector": False}, False),
        ({"copies": 64, "wrappers": ["FlattenObservation"]}, False),
    ],
)
def test_native_form_is_selected(settings, is_native):
    env = make_gym_env(to_namespace(GymSettings(id="CartPole-v1", **settings)), None, None, num_envs=settings["copies"])
    assert getattr(env, "num_envs", None) == (settings["copies"] if is_native else None)


@pytest.mark.slow
def test_native_atari_has_the_spaces_and_frames_of_the_standard_preprocessing():
    with open_env(id="PongNoFrameskip-v4", atari=True, copies=2, native_vector=True, kwargs={"noop_max": 0}) as env:
        rows, description = record_rows(env, 70)[0], env.spaces["agent"]
    reference = gymnasium.wrappers.AtariPreprocessing(gymnasium.make("PongNoFrameskip-v4"), noop_max=0)
    reference.reset(seed=0)
    for row in rows[1:]:
        observation, reward, *_ = reference.step(0)
        assert reward == row[2] and abs(np.squeeze(row[1]) - observation).max() == 0
    assert description[0] == ["Box", 0, 255, [84, 84], "uint8"] and any(row[2] for row in rows)


def test_native_cartpole_resumes_exactly_and_stored_runs_keep_single_environments():
    settings = {"gym": {"copies": 64}, "rollout": 256, "epochs": 1, "evaluation": {"episodes": 0}, "capture": False}
    straight = train("CartPole-v1", total_steps=3000, **settings).folder
    resumed = train("CartPole-v1", total_steps=1500, name="resumed", **settings).folder
    unigym.train(resume=True, name="resumed", total_steps=3000)
    expected, actual = (read_latest_checkpoints(run)["agent"] for run in (straight, resumed))
    assert expected.trainer_state["environment"] and expected.steps == actual.steps
    assert all(torch.equal(actual.weights[key], value) for key, value in expected.weights.items())
    values = yaml.safe_load(Path(resumed, "config.yaml").read_text())
    del values["gym"]["native_vector"]
    Path(resumed, "config.yaml").write_text(yaml.safe_dump(values))
    assert read_run_settings(resumed).values["gym"]["native_vector"] is False


@pytest.mark.slow
def test_factory_with_vector_wrappers_trains_evaluates_and_loads():
    def make(num_envs):
        sizes.append(num_envs)
        return vector_wrappers.NormalizeObservation(gymnasium.make_vec("CartPole-v1", num_envs))

    sizes, env = [], gymnasium.make("CartPole-v1")
    run = train(make, gym={"copies": 32}, evaluation={"copies": 5}, total_steps=40_000, target_reward=100)
    assert run.summary["stopped_by"] == "target" and sizes == [32, 1, 5]  # training, the check of seeding, evaluation
    policy, (observation, _) = unigym.load(run.folder), env.reset(seed=0)
    for _ in range(50):
        observation, _, is_terminated, *_ = env.step(policy(observation))
        assert not is_terminated
