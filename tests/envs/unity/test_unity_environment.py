"""`UnityEnv` with mock players: steps, several players, cameras and side channels."""

from itertools import islice

import numpy as np
import pytest
from mock_unity.channels import ECHO_CHANNEL_ID
from mock_unity.harness import MockBuild, iterate_steps, wait_until

from unigym.core.errors import UnigymError, UsageError
from unigym.core.parameters import Gaussian, MultiRange, Uniform
from unigym.core.types import Actions
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity.channels import SideChannels, StatsAggregator

# isort: split
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel


class EchoChannel(RawBytesChannel):
    def __init__(self):
        super().__init__(ECHO_CHANNEL_ID)
        self.send_raw_data(b"hello")


class FailingChannel(EchoChannel):
    def on_message_received(self, message):
        raise KeyError("oops")


@pytest.mark.parametrize("interrupted", [True, False])
def test_interrupted_episode_is_truncated_not_terminated(tmp_path, interrupted):
    with MockBuild(tmp_path, "clock", length=3, interrupted=interrupted).open_env() as env:
        steps = [step["Clock?team=0"] for step in islice(iterate_steps(env), 7)]
    assert [step.ended.size for step in steps] == [0, 0, 0, 4, 0, 0, 4]
    assert [step.deciding.first.sum() for step in steps] == [4, 0, 0, 4, 0, 0, 4]
    assert steps[3].ended.terminal.tolist() == [not interrupted] * 4
    assert sorted(steps[6].deciding.slot) == [0, 1, 2, 3]


def test_slots_track_agents_across_two_players(tmp_path):
    """The optimal policy returns 1 only if each action reaches the agent that requested it."""

    def select_optimal_actions(spec, rows):
        return Actions(np.empty((rows.size, 0), np.float32), rows.obs[0][:, :4].argmax(axis=1)[:, None])

    build, tags_by_slot, merged_step_count = MockBuild(tmp_path, "swarm", disable_probability=0), {}, 0
    with build.open_env(players=2) as env:
        for step in iterate_steps(env, select_optimal_actions):
            ended, deciding = step["Swarm?team=0"]
            for slot, observation, reward in zip(ended.slot, *ended.obs or [[]], ended.reward):
                assert (observation[5], observation[4], reward) == (tags_by_slot.pop(slot), 1, 0.25)
            for slot, observation, first in zip(deciding.slot, *deciding.obs or [[]], deciding.first):
                assert first == (observation[4] == 0) == (slot not in tags_by_slot)
                assert tags_by_slot.setdefault(slot, observation[5]) == observation[5] and slot < 64
            merged_step_count += len(env._pending_steps) == 2
            if merged_step_count == 30:
                break
    assert {value for entry in build.read_events("episodes") for value in entry["returns"]} == {1}
    assert sorted(entry["seed"] for entry in build.read_events("connected")) == [0, 1]


def test_slow_player_does_not_block_others_and_receives_reset(tmp_path):
    build = MockBuild(tmp_path, "clock", length=10**9, launches={0: {"delay": 0.3, "agents": 7}})
    with build.open_env(players=2) as env:
        sizes = []
        for step in iterate_steps(env):
            sizes.append(step["Clock?team=0"].deciding.size)
            if sizes[-1] == 4 and max(sizes) >= 7:
                break
        episode_start_count = 0
        for step in iterate_steps(env):
            episode_start_count += step["Clock?team=0"].deciding.first.sum()
            if step["Clock?team=0"].deciding.size >= 7:
                break
    assert episode_start_count == 11 and len(build.read_events("reset")) == 2


def test_behavior_can_appear_late_in_one_player(tmp_path):
    with MockBuild(tmp_path, "zoo", late=None, launches={1: {"late": 200}}).open_env(players=2) as env:
        count, steps = next(
            (count, steps) for count, steps in enumerate(iterate_steps(env)) if "Late?team=0" in env.specs
        )
    assert count >= 200 and steps["Late?team=0"].deciding.first.tolist() == [True] * 8
    assert {name: str(spec) for name, spec in env.specs.items()} == {
        "Chooser?team=0": "vector 5 -> discrete [3, 2]",
        "Hybrid Agent?team=1": "vector 3 -> 1 continuous and discrete [2]",
        "Late?team=0": "vector 2 -> 2 continuous",
    }


def test_is_ready_reports_a_queued_request(tmp_path):
    with MockBuild(tmp_path, "clock").open_env() as env:
        env.reset()
        assert not env.is_ready()
        env.send({"Clock?team=0": Actions(np.zeros((4, 1), np.float32), np.empty((4, 0), np.int64))})
        wait_until(env.is_ready)
        env.receive()
        assert not env.is_ready()


def test_message_of_20_megabytes_is_received(tmp_path):
    with MockBuild(tmp_path, "marker", agents=320, png=False, name="Heights").open_env() as env:
        (images,) = env.reset()["Marker?team=0"].deciding.obs
    assert images.nbytes > 20e6 and np.count_nonzero(images) == 320 * 3
    assert np.allclose(images[:, 10, 70] * 255, [100, 101, 102])


@pytest.mark.parametrize("options", [{}, {"png": False, "package": "4.0.1"}, {"name": "Eyes", "stack": 2}])
def test_blank_frames_trigger_relaunch_with_graphics(tmp_path, options):
    build = MockBuild(tmp_path, "marker", camera=True, **options)
    with build.open_env() as env:
        (images,) = env.reset()["Marker?team=0"].deciding.obs
        assert len(build.get_running_pids()) == 1
    assert images.dtype == np.uint8 and images[:, 10, 70, -3:].tolist() == [[100, 101, 102]] * 2
    assert ["-nographics" in start["argv"] for start in build.read_events("start")] == [True, False]


@pytest.mark.parametrize("fault", ["no_display", "blank"])
def test_persistent_blank_frames_raise_an_error(tmp_path, fault):
    with MockBuild(tmp_path, "cameras", fault=fault).open_env() as env, pytest.raises(UnigymError, match="xvfb-run"):
        env.reset()


def test_blank_frames_can_be_allowed(tmp_path):
    build = MockBuild(tmp_path, "marker", camera=True)
    with build.open_env(allow_blank_frames=True) as env:
        assert np.ptp(env.reset()["Marker?team=0"].deciding.obs[0]) == 0


def test_empty_grid_is_not_a_blank_camera(tmp_path):
    build = MockBuild(tmp_path, "marker", camera=True, name="GridSensor")
    with build.open_env() as env:
        assert np.ptp(env.reset()["Marker?team=0"].deciding.obs[0]) == 0
    assert len(build.read_events("start")) == 1


@pytest.mark.parametrize(
    ("is_training", "display", "time_scale", "width", "is_headless"),
    [(True, ":0", 20, 84, True), (False, ":0", 1, 1280, False), (False, "", 1, 1280, True)],
)
def test_engine_configuration_precedes_the_first_step(
    tmp_path, monkeypatch, is_training, display, time_scale, width, is_headless
):
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    build = MockBuild(tmp_path, "ball", agents=2)
    with build.open_env(is_training=is_training, areas=3, arguments=["--level", "2"]) as env:
        assert env.reset()["3DBall?team=0"].deciding.size == 6
        (received,), (start,) = build.read_events("received"), build.read_events("start")
    assert (received["engine"]["time_scale"], received["engine"]["width"]) == (time_scale, width)
    assert received["engine"]["capture_frame_rate"] == (60 if is_training else 0)
    assert ("-nographics" in start["argv"]) == ("-batchmode" in start["argv"]) == is_headless
    assert start["argv"][-2:] == ["--level", "2"]


def test_inference_can_be_headless(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    build = MockBuild(tmp_path, "ball", agents=2)
    with build.open_env(is_training=False, graphics=False) as env:
        env.reset()
    assert "-nographics" in build.read_events("start")[0]["argv"]


def test_parameters_apply_to_the_first_episode_and_after_reset(tmp_path):
    def sample_targets(value):
        env.set_parameters({"target": value})
        return env.reset()["Target?team=0"].deciding.obs[0]

    with MockBuild(tmp_path, "parameters", agents=200).open_env() as env:
        assert (sample_targets(0.25) == 0.25).all()
        uniform = sample_targets(Uniform(sampler="uniform", low=2, high=3))
        assert 2 <= uniform.min() < 2.1 and 2.9 < uniform.max() <= 3
        normal = sample_targets(Gaussian(sampler="gaussian", mean=5, deviation=2))
        assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.4)
        assert set(sample_targets(MultiRange(sampler="multirange", intervals=[(1, 2), (7, 8)])).astype(int).flat) == {
            1,
            7,
        }
        with pytest.raises(UsageError, match="ASCII"):
            env.set_parameters({"größe": 1})


def test_sampler_seed_derives_from_the_run_seed_by_default(tmp_path):
    def get_sampler_seeds(run_seed):
        with build.open_env(seed=run_seed) as env:
            explicit_seeds = {"a": None, "b": None, "c": 7}
            env.set_parameters(
                {key: Uniform(sampler="uniform", low=0, high=1, seed=explicit_seeds[key]) for key in explicit_seeds}
            )
            env.reset()
        return [sampler["seed"] for sampler in build.read_events("received")[-1]["parameters"].values()]

    build = MockBuild(tmp_path, "parameters")
    first, repeated, other = get_sampler_seeds(1), get_sampler_seeds(1), get_sampler_seeds(2**40)
    assert first == repeated and len({*first[:2], *other[:2]}) == 4 and first[2] == other[2] == 7


def test_statistics_use_their_aggregation_method(tmp_path):
    with MockBuild(tmp_path, "parameters").open_env() as env:
        list(islice(iterate_steps(env), 6))
        assert env.collect_statistics() == {"Index/Mean": 3, "Index/Latest": 5, "Index/Histogram": 3, "Episodes": 40}
        assert env.collect_statistics() == {}


def test_custom_side_channel_sends_and_receives(tmp_path):
    with MockBuild(tmp_path, "clock").open_env(side_channels=[f"{__name__}:EchoChannel"]) as env:
        env.reset()
        assert env.side_channels[0].get_and_clear_received_messages() == [b"olleh"]


def test_side_channel_exception_names_the_channel(tmp_path):
    build = MockBuild(tmp_path, "clock")
    with (
        build.open_env(side_channels=[f"{__name__}:FailingChannel"]) as env,
        pytest.raises(UnigymError, match=r"FailingChannel.*oops"),
    ):
        env.reset()


@pytest.mark.parametrize(
    "names", [["no_such_module:EchoChannel"], ["json"], ["json:JSONDecoder"], [f"{__name__}:EchoChannel"] * 2]
)
def test_invalid_side_channel_is_rejected(tmp_path, names):
    with pytest.raises(UsageError, match=r"side.channel"):
        MockBuild(tmp_path, "clock").open_env(side_channels=names)


def test_unknown_side_channel_warns_once(caplog):
    channels = SideChannels(UnitySettings(), StatsAggregator(), seed=0, seed_offset=0)
    channels.dispatch_messages((ECHO_CHANNEL_ID.bytes_le + bytes(4)) * 3)
    assert caplog.text.count(str(ECHO_CHANNEL_ID)) == 1
    with pytest.raises(ValueError, match="truncated"):
        channels.dispatch_messages(ECHO_CHANNEL_ID.bytes_le)
