"""`make_env` and `make_vector_env` against the mock player."""

import gc
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from mock_unity import build_editor_command
from mock_unity.channels import ECHO_CHANNEL_ID
from mock_unity.harness import MockBuild, find_free_port

import unigym
from unigym.bridge.spaces import BehaviorSpaces
from unigym.bridge.synchronous import SynchronousAgents
from unigym.core.errors import UnigymError, UsageError
from unigym.core.types import Actions, Rows, Sensor, Spec, Step

# isort: split
from mlagents_envs.side_channel import OutgoingMessage, SideChannel
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel

pytestmark = pytest.mark.filterwarnings("ignore:.*(Box observation space m|alternative render modes)")


class EchoChannel(SideChannel):
    def __init__(self):
        super().__init__(ECHO_CHANNEL_ID)
        self.received = []

    def send_bytes(self, payload):
        message = OutgoingMessage()
        message.set_raw_bytes(payload)
        self.queue_message_to_send(message)

    def on_message_received(self, message):
        self.received.append(bytes(message.get_raw_bytes()))


@pytest.mark.slow
def test_single_agent_scene_passes_gymnasium_checks(tmp_path):
    build = MockBuild(tmp_path, "memory", agents=1)
    with unigym.make_env(build.executable) as env:
        check_env(env)
    assert not build.get_running_pids()


def test_single_agent_episodes_end_with_the_final_observation_and_empty_stacks(tmp_path):
    with unigym.make_env(MockBuild(tmp_path, "stacked", agents=1).executable) as env:
        with pytest.raises(ResetNeeded):
            env.step(0)
        for _ in range(4):
            observation, info = env.reset()
            assert not observation[:6].any()
            assert info["action_mask"].tolist() == env.action_masks().tolist() == [1, 1]
            results = [env.step(observation[6:8].argmax()) for _ in range(3)]
            assert [result[1:4] for result in results] == [(0, False, False), (0, False, False), (1, True, False)]
            assert results[-1][0].tolist() == [0, 0, 0, 0, 0, 1, 0, 0, 0]
        with pytest.raises(ResetNeeded):
            env.step(0)
    with pytest.raises(ClosedEnvironmentError):
        env.reset()


def test_vector_returns_and_final_observations_equal_the_players(tmp_path):
    """Episodes end between decisions, in messages that have only terminal steps."""
    build, returns = MockBuild(tmp_path, "ball", agents=5), []
    with unigym.make_vector_env(build.executable, seed=3, players=2) as scene:
        env = RecordEpisodeStatistics(scene)
        previous, _ = env.reset()
        env.action_space.seed(0)
        for _ in range(60):
            observations, _, is_terminated, is_truncated, info = env.step(env.action_space.sample())
            assert observations in env.observation_space and not is_truncated.any()
            for index in np.flatnonzero(is_terminated):
                returns.append(info["episode"]["r"][index])
                assert abs(info["final_obs"][index][2:5:2]).max() > 3 > abs(observations[index, 2:5:2]).max()
                previous[index] = np.nan
            assert not (abs(observations - previous)[:, 2:5:2] > 0.6).any()  # each index stays with its agent
            previous = observations
    reported = [value for event in build.read_events("episodes") for value in event["returns"]]
    assert env.num_envs == 10 and len(returns) > 10
    assert sorted(returns) == pytest.approx(sorted(reported), abs=1e-4)
    assert {event["seed"] for event in build.read_events("connected")} == {3, 4}


def test_indices_follow_shuffled_and_respawned_agents():
    def create_step(ended_ids, deciding_ids, first_ids):
        def create_rows(ids, first_ids):
            ids = np.array(ids, np.int64)
            return Rows(ids, (), ids * 1.0, np.isin(ids, first_ids), ids < 0, np.zeros((len(ids), 0), bool))

        return {"a": Step(create_rows(ended_ids, []), create_rows(deciding_ids, first_ids))}

    messages, sent = iter([([], [7, 5, 6], []), ([5], [], []), ([], [9, 7, 6], [9])]), []
    scene = SimpleNamespace(specs={"a": Spec((), 1)}, send=sent.append, receive=lambda: create_step(*next(messages)))
    scene.reset = lambda: create_step([], [6, 7, 5], [5, 6, 7])
    agents = SynchronousAgents(scene)
    agents.send(Actions(np.array([[0], [1], [2]]), np.zeros((3, 0))))
    assert sent[-1]["a"].continuous.ravel().tolist() == [2, 0, 1]
    assert [agents.receive(), agents.receive()] == [False, True]
    assert agents.ended[0].slot.tolist() == [0] and agents.deciding.reward.tolist() == [9, 6, 7]


def test_interrupted_episodes_are_truncations_and_actions_are_validated(tmp_path):
    with unigym.make_vector_env(MockBuild(tmp_path, "clock", agents=2, length=2, branches=[3, 2]).executable) as env:
        assert env.reset()[1]["action_mask"].shape == (2, 5)
        action = env.action_space.sample()
        for invalid, message in [
            (action["continuous"], "dict with the keys"),
            (action | {"continuous": np.zeros(3)}, r"shape \(2, 1\), got \(3,\)"),
            (action | {"continuous": [[np.nan], [0]]}, "NaN"),
            (action | {"discrete": [[0, 2], [0, 0]]}, "action 2 is not an index"),
        ]:
            with pytest.raises(UsageError, match=message):
                env.step(invalid)
        flags = [[array.tolist() for array in env.step(action)[1:4]] for _ in range(2)]
    assert flags == [[[1, 1], [False, False], [False, False]], [[1, 1], [False, False], [True, True]]]


def test_first_side_channel_messages_survive_a_relaunch_with_graphics(tmp_path):
    build, echo = MockBuild(tmp_path, "cameras", agents=2), EchoChannel()
    echo.send_bytes(b"abc")
    with unigym.make_vector_env(build.executable, side_channels=[echo]):
        assert echo.received == [b"cba"] * len(build.read_events("start")) == [b"cba"] * 2


def test_parameters_statistics_and_side_channels_survive_a_seeded_reset(tmp_path):
    build, echo, engine = MockBuild(tmp_path, "parameters", agents=2), EchoChannel(), EngineConfigurationChannel()
    echo.send_bytes(b"abc")
    engine.set_configuration_parameters(time_scale=3)
    with unigym.make_vector_env(build.executable, parameters={"target": 0.25}, side_channels=[echo, engine]) as env:
        assert env.reset(seed=7)[0].tolist() == [[0.25], [0.25]]
        assert echo.received == [b"cba", b"cba"]
        assert env.step([[0.25], [0.75]])[1].tolist() == [1, 0.5]
        assert env.collect_statistics()["Episodes"] == 2
        observations, _ = env.reset(options={"target": {"sampler": "uniform", "low": -1, "high": -0.5}})
        assert (observations <= -0.5).all() and observations[0] != observations[1]
        with pytest.raises(UsageError, match="parameter 'target'"):
            env.set_parameters({"target": "high"})
    assert build.read_events("connected")[-1]["seed"] == 7
    assert build.read_events("received")[-1]["engine"]["time_scale"] == 3


@pytest.mark.parametrize(
    ("make", "scene", "message"),
    [
        ("make_env", "ball", "12 of 3DBall.*make_vector_env"),
        ("make_env", "zoo", "several behaviors.*make_parallel_env"),
        ("make_vector_env", "swarm", "different times.*make_parallel_env"),
    ],
)
def test_scene_that_does_not_fit_names_the_interface_that_does(make, scene, message, tmp_path):
    build = MockBuild(tmp_path, scene)
    with pytest.raises(UsageError, match=message):
        getattr(unigym, make)(build.executable, seed=1)
    assert not build.get_running_pids()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time_scal": 1}, "Did you mean 'time_scale'"),
        ({"timeout": -1}, "Invalid timeout"),
        ({"seed": -1}, "seed must be"),
        ({"players": 2}, "requires a build"),
        ({"build": "missing"}, "No Unity build"),
        ({"build": "missing", "players": 2, "side_channels": [EchoChannel()]}, "pass its class"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(UsageError, match=message):
        unigym.make_vector_env(**arguments)


def test_crash_raises_and_reset_relaunches_and_garbage_collection_closes(tmp_path):
    build = MockBuild(tmp_path, "clock", launches={1: {"fault": "crash", "after": 1}})
    env = unigym.make_vector_env(build.executable)
    env.reset()
    with pytest.raises(UnigymError, match=r"(?s)exited with code 3.*fatal signal"):
        env.step(env.action_space.sample())
    env.reset()
    assert env.step(env.action_space.sample())[1].tolist() == [1] * 4
    del env
    gc.collect()
    assert not build.get_running_pids()


def test_script_waits_for_the_editor_without_importing_torch(tmp_path):
    port = find_free_port()
    code = f"import sys, unigym; env = unigym.make_vector_env(port={port}); print(env.num_envs, 'torch' in sys.modules)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as script:
        try:
            assert "Press Play" in script.stdout.readline()
            subprocess.run(build_editor_command("clock", port), timeout=30, check=True)  # it quits when the script ends
            assert script.stdout.read().split() == ["4", "False"]
        finally:
            script.kill()


def test_spaces_omit_empty_sensors_and_masks_suit_sample():
    sensors = [Sensor("rays", "vector", (3,)), Sensor("empty", "vector", (0,))]
    assert BehaviorSpaces(Spec(tuple(sensors), 1)).create_observation_space().shape == (3,)
    behavior = BehaviorSpaces(Spec((*sensors, Sensor("camera", "image", (4, 4, 3), "uint8")), 1, (2, 3)))
    assert behavior.create_observation_space()["camera"] == spaces.Box(0, 255, (4, 4, 3), np.uint8)
    mask = behavior.build_mask_info(np.array([False, True, False, False, True]))["action_mask"]
    assert behavior.create_action_space().sample(mask)["discrete"].tolist() == [1, 2]


def test_stable_baselines3_adapter_reports_terminal_observations(tmp_path):
    pytest.importorskip("stable_baselines3")
    from unigym.bridge.sb3 import SB3VecEnv

    env = SB3VecEnv(
        unigym.make_vector_env(MockBuild(tmp_path, "clock", length=1, continuous=0, branches=[2]).executable)
    )
    env.reset()
    _, _, is_done, infos = env.step(np.zeros(4, int))
    assert is_done.all() and infos[3] == {"TimeLimit.truncated": True, "terminal_observation": [1]}
    assert np.stack(env.env_method("action_masks")).shape == (4, 2)
    env.close()
