"""The mock player against mlagents-envs, and each scene's documented returns through `UnityEnv`."""

import io
from collections import defaultdict
from contextlib import closing
from itertools import islice

import grpc._server
import numpy as np
import pytest
from mock_unity.harness import MockBuild, create_random_policy, find_free_port, iterate_steps

from unigym.core.types import Actions


class OffsetFile(io.BytesIO):
    """Replaces `OffsetBytesIO` of mlagents-envs, which lacks file methods that Pillow 13 requires."""

    offset = 0
    original_tell = io.BytesIO.tell

    def seek(self, position):
        return super().seek(self.offset + position) - self.offset

    def tell(self):
        return super().tell() - self.offset


def build_discrete_actions(*branches):
    return Actions(np.empty((len(branches[0]), 0), np.float32), np.column_stack(branches).astype(np.int64))


def build_continuous_actions(values):
    return Actions(values, np.empty((len(values), 0), np.int64))


def is_square_on_right(images):
    return images.max(axis=(1, 3)).argmax(axis=1) >= images.shape[2] // 2


def match_observations(spec, observations):
    continuous, *one_hots, _ = np.split(observations, np.cumsum([spec.continuous, *spec.branches]), axis=1)
    return Actions(
        continuous, np.array([part.argmax(axis=1) for part in one_hots], np.int64).reshape(-1, len(observations)).T
    )


def create_memory_policy():
    cues = np.zeros(100, int)

    def select_actions(spec, rows):
        cues[rows.slot[rows.first]] = rows.obs[0][rows.first, 1]
        return build_discrete_actions(cues[rows.slot])

    return select_actions


def create_stateless_policy(function):
    return lambda spec, rows: function(*rows.obs)


def collect_returns(env, step_count, policy):
    """Return each behavior's episode returns, summed by slot."""
    partial_returns, episode_returns = {}, defaultdict(list)
    for step in islice(iterate_steps(env, policy), step_count):
        for name, (ended, deciding) in step.items():
            episode_returns[name] += [
                partial_returns.pop((name, slot)) + reward for slot, reward in zip(ended.slot, ended.reward)
            ]
            for slot, reward, first in zip(deciding.slot, deciding.reward, deciding.first):
                partial_returns[name, slot] = 0 if first else partial_returns[name, slot] + reward
    return episode_returns


OPTIMAL_POLICY_AND_RANDOM_RETURNS = {
    "swarm": (
        create_stateless_policy(lambda observations: build_discrete_actions(observations[:, :4].argmax(axis=1))),
        [0.31],
    ),
    "team": (create_stateless_policy(lambda observations: build_discrete_actions(observations[:, 1])), [0.5]),
    "zoo": (lambda spec, rows: match_observations(spec, *rows.obs), [0.42, 0.44, 0.38]),
    "parameters": (create_stateless_policy(build_continuous_actions), [0.38]),
    "cameras": (
        create_stateless_policy(
            lambda front, rear: build_discrete_actions(2 * is_square_on_right(front) + is_square_on_right(rear))
        ),
        [0.25],
    ),
    "grid": (
        create_stateless_policy(lambda cells: build_discrete_actions(cells.max(axis=(1, 2)).argmax(axis=1) - 1)),
        [0.25],
    ),
    "rays": (create_stateless_policy(lambda rays, _: build_discrete_actions(rays[:, ::4].argmax(axis=1))), [0.2]),
    "stacked": (create_stateless_policy(lambda stack: build_discrete_actions(stack[:, 1])), [0.5]),
    "memory": (create_memory_policy(), [0.5]),
    "buffer": (
        create_stateless_policy(
            lambda entities, _: build_discrete_actions(entities[entities[..., 3] == 1][:, :3].argmax(axis=1))
        ),
        [0.33],
    ),
    "goal": (create_stateless_policy(lambda goal, bit: build_discrete_actions(goal[:, 1] != bit[:, 1])), [0.5]),
}


@pytest.mark.parametrize("scene", OPTIMAL_POLICY_AND_RANDOM_RETURNS)
def test_scene_has_its_documented_returns(tmp_path, scene):
    optimal_policy, expected_random_returns = OPTIMAL_POLICY_AND_RANDOM_RETURNS[scene]
    build = MockBuild(tmp_path, scene, **({"late": 5} if scene == "zoo" else {}))
    with build.open_env(graphics=True) as env:
        random_returns = collect_returns(env, 80, create_random_policy())
        optimal_returns = collect_returns(env, 25, optimal_policy)
    assert [np.mean(returns) for returns in random_returns.values()] == pytest.approx(expected_random_returns, abs=0.07)
    for name, returns in optimal_returns.items():
        assert returns and returns == pytest.approx([1] * len(returns))
        reported = [
            value for entry in build.read_events("episodes") if entry["behavior"] == name for value in entry["returns"]
        ]
        assert reported == pytest.approx(random_returns[name] + returns, abs=1e-4)


@pytest.mark.slow
def test_ball_has_its_documented_returns(tmp_path):
    balancing_policy = create_stateless_policy(
        lambda observations: build_continuous_actions(
            -8 * observations[:, :2] - 0.3 * observations[:, 2:5:2] - 0.5 * observations[:, 5::2]
        )
    )
    with MockBuild(tmp_path, "ball").open_env() as env:
        assert np.mean(collect_returns(env, 300, create_random_policy())["3DBall?team=0"]) == pytest.approx(
            1.6, abs=0.3
        )
        assert collect_returns(env, 1001, balancing_policy)["3DBall?team=0"] == pytest.approx([100] * 12, abs=0.11)


def test_specs_describe_the_sensors(tmp_path):
    sensors = {}
    for scene in ["buffer", "goal", "stacked", "rays"]:
        with MockBuild(tmp_path / scene, scene).open_env() as env:
            env.reset()
        sensors |= {sensor.name: sensor for spec in env.specs.values() for sensor in spec.sensors}
    assert (sensors["BufferSensor"].kind, sensors["BufferSensor"].shape) == ("entities", (6, 4))
    assert [name for name, sensor in sensors.items() if sensor.goal] == ["GoalSensor"]
    assert sensors["StackingSensor_size3_VectorSensor_size3"].shape == (9,)
    assert sensors["VectorSensor_size0"].shape == (0,)


@pytest.mark.parametrize(
    ("scene", "options"),
    [
        ("ball", {"camera": True, "agents": 2}),
        ("swarm", {}),
        ("zoo", {"late": 20}),
        ("team", {}),
        ("grid", {"agents": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore:distutils")
def test_steps_match_mlagents_envs(tmp_path, monkeypatch, scene, options):
    pytest.importorskip("distutils")
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment

    add_port = grpc._server._Server.add_insecure_port
    monkeypatch.setattr(
        grpc._server._Server,
        "add_insecure_port",
        lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1")),
    )
    monkeypatch.setattr("mlagents_envs.rpc_utils.OffsetBytesIO", OffsetFile)
    build = MockBuild(tmp_path, scene, package="2.0.1", **options)
    reference_env = UnityEnvironment(
        str(build.executable), base_port=find_free_port(), seed=3, log_folder=str(tmp_path)
    )
    policy = create_random_policy()
    with closing(reference_env), build.open_env(seed=3, graphics=True) as env:
        reference_env.reset()
        steps = env.reset()
        for _ in range(60):
            assert set(reference_env.behavior_specs) == set(env.specs)
            actions = {}
            for name, (ended, deciding) in steps.items():
                decisions, terminals = reference_env.get_steps(name)
                assert deciding.size == len(decisions)
                assert ended.size <= len(terminals) if scene == "swarm" else ended.size == len(terminals)
                for rows, reference_steps in [(deciding, decisions), (ended, terminals)]:
                    if rows.size == len(reference_steps):
                        assert rows.reward == pytest.approx(reference_steps.reward + reference_steps.group_reward)
                        for observations, expected in zip(rows.obs, reference_steps.obs):
                            assert np.allclose(
                                observations / 255 if observations.dtype == np.uint8 else observations, expected
                            )
                if deciding.size:
                    if decisions.action_mask:
                        assert (deciding.mask == ~np.hstack(decisions.action_mask)).all()
                    actions[name] = policy(env.specs[name], deciding)
                    reference_env.set_actions(name, ActionTuple(*actions[name]))
            reference_env.step()
            env.send(actions)
            steps = env.receive()
