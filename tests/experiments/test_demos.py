"""Reading and recording demonstrations."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import mock_unity
import numpy as np
import onnxruntime
import probes
import pytest
from demo_writer import write_demo
from gymnasium import spaces
from helpers import list_runs, read_latest_checkpoint, read_summary, run_cli, train
from inline_jobs import run_jobs_inline

import unigym
from unigym.algorithms.auxiliary.objectives import AuxiliaryObjectives
from unigym.buffers.demonstrations import Demonstrations
from unigym.core.errors import UsageError
from unigym.core.recordings import Recording, build_episode_rows
from unigym.core.types import Actions, Sensor, Spec
from unigym.envs.minari_datasets import read_minari_dataset
from unigym.envs.settings.gym import GymSettings
from unigym.envs.unity import demos
from unigym.experiments.demonstrations import DemonstrationLoader
from unigym.parallel.scheduler import JobScheduler
from unigym.settings.config import Config
from unigym.settings.layers import Layer

REAL_DEMOS = Path(__file__).parents[3] / "shared" / "unity" / "demos"
requires_real_demos = pytest.mark.skipif(not REAL_DEMOS.is_dir(), reason="needs real demonstrations")


def write_echo_demo(path, flip=0, **options):
    """One long episode in which each action repeats a random bit that was observed."""
    bits = np.random.default_rng(0).integers(2, size=200).tolist()
    return write_demo(path, [([bit], [last ^ flip], {}) for last, bit in zip([0, *bits], bits)], **options)


def compute_exported_actions(path):
    inputs = {"obs_0": np.float32([[0], [1]]), "action_masks": np.ones((2, 2), np.float32)}
    return onnxruntime.InferenceSession(path).run(["deterministic_discrete_actions"], inputs)[0].ravel().tolist()


@pytest.mark.slow
def test_offline_training_exports_each_behavior_and_resumes_from_another_directory(monkeypatch, capsys):
    write_echo_demo("demos/a.demo"), write_echo_demo("demos/b.demo", flip=1, name="Inverted?team=0")
    assert run_cli("-a", "bc", "--demo", "demos", "--total-steps", 150, "--set", "hidden=[32]", "--seed", 1) == 0
    losses = re.findall(r"team=0: loss/cloning was (\S+) at step 40, and (\S+) at step 150\.", capsys.readouterr().out)
    assert len(losses) == 2 and all(float(last) < float(first) for first, last in losses)
    (run,) = (path.resolve() for path in list_runs())
    Path("elsewhere").mkdir(), monkeypatch.chdir("elsewhere")
    assert run_cli("--resume", "-n", run, "--total-steps", 400) == 0
    assert (read_summary(run)["steps"], read_latest_checkpoint(run, "Cue?team=0")["updates"]) == (400, 400)
    assert [compute_exported_actions(run / name / "policy.onnx") for name in ("Cue", "Inverted")] == [[0, 1], [1, 0]]
    assert run_cli("-i", "--load", run) == 2


@pytest.mark.slow
def test_offline_seeds_are_compared_and_resume_by_name(monkeypatch, capsys):
    monkeypatch.setattr(JobScheduler, "run_jobs", run_jobs_inline)
    arguments = ("--seed", "1,2", "-n", "both")
    assert run_cli("-a", "bc", "--demo", write_echo_demo("demos/a.demo"), "--total-steps", 16, *arguments) == 0
    assert Path("runs/offline/bc/both.html").is_file()
    assert run_cli("--resume", "--total-steps", 32, *arguments) == 0
    assert [(run.name, read_summary(run)["steps"]) for run in list_runs()] == [("both-seed1", 32), ("both-seed2", 32)]
    assert run_cli("--resume", "--seed", "1,3", "-n", "both") == 2
    assert "no run both-seed3" in capsys.readouterr().err
    assert run_cli("-a", "dqn", "-g", "probes:Probe", "--total-steps", 16, "-n", "q-seed1") == 0
    assert run_cli("-g", "probes:Probe", "--resume", "--seed", "1,2", "-n", "q") == 2  # the second would be ppo


def test_terminations_truncations_masks_and_rewards_are_aligned():
    steps = [
        ([0], [0], {"action_mask": [False, True]}),
        ([1], [1], {"reward": 2, "action_mask": [True, False]}),
        ([2], [1], {"reward": 3, "done": True}),
        ([3], [0], {"reward": 9}),
        ([4], [1], {"reward": 4, "done": True, "max_step_reached": True}),
        ([5], [0], {}),
        ([6], [0], {"reward": 7}),
    ]
    recording = demos.read_demo(write_demo("a.demo", steps))
    settings = Config([Layer("", {"reward_scale": 10})]).default_behavior.settings
    demonstrations = Demonstrations(recording.convert_to(recording.spec), recording.spec, settings)
    columns, next_indices = (
        demonstrations.storage.columns,
        demonstrations.storage.next_indices[demonstrations.transition_indices],
    )
    assert demonstrations.transition_indices.tolist() == [0, 1, 3, 5]
    assert columns["discrete"][demonstrations.transition_indices, 0].tolist() == [1, 1, 1, 0]
    assert columns["reward"][next_indices].tolist() == [20, 30, 40, 70]
    assert columns["terminal"][next_indices].tolist() == [False, True, False, False]
    assert columns["mask"][:2].tolist() == [[True, True], [False, True]]  # a recorded action is never masked
    assert (demonstrations.returns.tolist(), demonstrations.lengths.tolist()) == ([5, 4], [2, 1])


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)], ids=["sent channels last", "sent channels first"])
def test_raw_images_declared_channels_first_are_transposed(axes):
    image = np.zeros((6, 8, 3), np.float32)
    image[1:4, 2:7, 1], image[..., 2] = 1, 0.5
    steps = [(image.transpose(axes).ravel().tolist(), [0], {})] * 2
    path = write_demo("a.demo", steps, shape=[3, 6, 8], dimension_properties=[1, 2, 2])
    assert np.array_equal(demos.read_demo(path).rows.obs[0][0], image)


@requires_real_demos
@pytest.mark.parametrize("path", sorted(REAL_DEMOS.glob("*.demo")), ids=lambda path: path.stem)
def test_real_files_match_a_reference_reader(path):
    data, recording = path.read_bytes(), demos.read_demo(path)
    count = demos.DemonstrationMetaProto.FromString(data[1 : 1 + data[0]]).number_steps
    pairs = list(map(demos.AgentInfoActionPairProto.FromString, demos.split_messages(data, count + 1)[1:]))
    action_offset = path.stem not in ("Expert3DBall", "ExpertBasic", "ExpertCrawlerDyn", "testdcvis")
    assert recording.rows.reward.tolist() == [pair.agent_info.reward for pair in pairs]
    for row in np.flatnonzero(recording.convert_to(recording.spec).has_action):
        action_proto = pairs[row + action_offset].action_info
        expected = [
            *action_proto.continuous_actions,
            *action_proto.discrete_actions,
        ] or action_proto.vector_actions_deprecated
        assert np.hstack([array[row] for array in recording.actions]).tolist() == expected
        for array, observation_proto in zip(recording.rows.obs, pairs[row].agent_info.observations):
            assert array.ndim > 2 or array[row].tolist() == observation_proto.float_data.data


@requires_real_demos
def test_converted_file_pairs_each_action_with_its_observation():
    """The crawler observes its joints' targets, so each action appears in the observation after it, and only there."""
    recording = demos.read_demo(REAL_DEMOS / "ExpertCrawlerDyn.demo")
    observations, actions = recording.rows.obs[0], recording.actions.continuous[:-1]
    same_step_error, next_step_error = (
        np.square(x @ np.linalg.lstsq(x, actions)[0] - actions).mean() for x in (observations[:-1], observations[1:])
    )
    assert next_step_error < 0.1 * same_step_error


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-500]), "truncated after"),
        (lambda path: path.write_bytes(b""), "not a Unity demonstration"),
        (lambda path: path.write_bytes(b"PK\3\4" * 99), "not a Unity demonstration"),
        (lambda path: path.write_bytes(b"\x09" * 999), "not a Unity demonstration"),
        (lambda path: write_demo(path, [([0, 0], [0], {})] * 3), r"[vector 2 -> discrete [2]], which does not fit"),
        (lambda path: write_demo(path, [([0], [2], {})] * 3), "outside the branches"),
        (lambda path: write_demo(path, [([0], [0, 0], {})] * 3), "actuator"),
        (lambda path: write_demo(path, [([np.nan], [0], {})] * 3), "NaN"),
        (lambda path: path.unlink(), "There is no"),
    ],
)
def test_invalid_file_is_reported_with_the_cause(corrupt, message, capsys):
    corrupt(write_echo_demo("bad.demo"))
    assert run_cli("-a", "gail", "-g", "probes:Probe", "--demo", "bad.demo") == 2
    error = capsys.readouterr().err
    assert "bad.demo" in error
    assert message in error
    assert not list_runs()


def test_recording_is_converted_to_the_environments_units():
    recorded = Spec((Sensor("", "image", (1, 1, 1)),), 2, bounds=((0, 4), (0, 4)))
    expected = Spec((Sensor("", "image", (1, 1, 2), "uint8", frames=2),), 2, bounds=((2, 6), (0, 1)))
    rows = build_episode_rows([np.float32([0.2, 1]).reshape(2, 1, 1, 1)], [0], False, np.ones((2, 0), bool))
    actions = Actions(np.full((2, 2), 0.5, np.float32), np.zeros((2, 0), np.int64))
    converted = Recording("", "", recorded, rows, actions, ~rows.first).convert_to(expected)
    assert converted.actions.continuous[0].tolist() == [-0.5, 1]
    storage = Demonstrations(converted, expected, Config([]).default_behavior.settings).storage
    assert storage.get_observations(0, np.arange(2)).reshape(2, 2).tolist() == [[0, 51], [51, 255]]


class RecordingEcho(probes.Echo):
    length, transitions = 3, []

    def step(self, action):
        result = super().step(action)
        self.transitions.append((action, result[0], result[1]))
        return result


def test_recorded_dataset_uses_the_environments_spaces():
    import minari

    parts = {"planes": spaces.Box(0, 255, (3, 5, 6)), "cell": spaces.Discrete(4, start=2)}
    observation_space = spaces.Dict(parts | {"image": spaces.Box(0, 255, (32, 32, 3), np.uint8)})
    action_space = spaces.Tuple([spaces.Box(2, 5, (2,)), spaces.Discrete(3, start=-1)])
    env = partial(RecordingEcho, observation_space, action_space)
    run, _ = train(env, total_steps=32, encoder_size=4, evaluation={"episodes": 0})
    RecordingEcho.transitions.clear()
    unigym.play(run, env, max_episode=2, record_demo="set")

    data = minari.MinariDataset(Path("set/data").resolve())
    assert (data.total_episodes, data.total_steps, data.observation_space, data.action_space) == (
        2,
        6,
        observation_space,
        action_space,
    )
    for time, (action, observation, reward) in enumerate(RecordingEcho.transitions[:3]):
        assert np.allclose(np.hstack([part[time] for part in data[0].actions]), np.hstack(action))
        assert all(np.allclose(data[0].observations[key][time + 1], observation[key]) for key in observation)
        assert data[0].rewards[time] == pytest.approx(reward)
    assert data[0].terminations.tolist() == [False, False, True]

    recording, policy = read_minari_dataset(Path("set/data"), GymSettings()), unigym.load(run)
    assert recording.spec == policy.spec
    decoded = policy._converter.encoder.action_decoder.decode(recording.actions)[0]
    assert np.allclose(np.hstack(decoded), np.hstack(RecordingEcho.transitions[0][0]))
    with pytest.raises(UsageError, match="set exists"):
        unigym.play(run, env, max_episode=1, record_demo="set")


def test_masks_and_truncations_are_recorded_and_a_corrupt_dataset_is_rejected():
    run, _ = train(probes.Masked, total_steps=32, evaluation={"episodes": 0})
    unigym.play(run, probes.Masked, max_episode=8, max_step=1, record_demo="set")
    rows = read_minari_dataset(Path("set/data"), GymSettings()).rows
    assert (rows.size, rows.terminal.any()) == (16, False)
    assert rows.mask[:, 2].tolist() == (rows.obs[0][:, 0] == 1).tolist()

    shutil.copytree("set", "truncated")
    Path("truncated/data/main_data.hdf5").write_bytes(Path("set/data/main_data.hdf5").read_bytes()[:3000])
    with pytest.raises(UsageError, match=r"Minari dataset .*truncated"):
        train(None, "bc", demo="truncated")
    # Without spaces, Minari would import and call what the file names.
    spec = json.dumps({"id": "X-v0", "entry_point": "probes:Spy", "additional_wrappers": []})
    Path("truncated/data/metadata.json").write_text(json.dumps({"env_spec": spec, "data_format": "hdf5"}))
    with pytest.raises(UsageError, match="does not hold the observation and action spaces"):
        train(None, "bc", demo="truncated")
    assert not probes.read_events("open")


def test_arrow_dataset_with_per_episode_metadata_is_read_once():
    pytest.importorskip("pyarrow")
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    Path("set").mkdir()
    storage_options = {
        "observation_space": spaces.Box(0, 9, (1,)),
        "action_space": spaces.Discrete(2),
        "data_format": "arrow",
    }
    steps = {"actions": [1, 0], "rewards": [2.0, 3.0], "terminations": [False, True], "truncations": [False, False]}
    episode = EpisodeBuffer(observations=np.float32([[4], [5], [6]]), **steps)
    MinariStorage.new(Path("set/data").resolve(), **storage_options).update_episodes([episode, episode])
    for source in ("set", "set/data"):
        config = Config([Layer("", {"algorithm": "bc", "demo": source})])
        (recording,) = DemonstrationLoader(config).read_recordings(config.default_behavior.settings)
        assert recording.rows.obs[0].ravel().tolist() == [4, 5, 6] * 2
        assert recording.rows.reward.tolist() == [0, 2, 3] * 2
        assert recording.actions.discrete[recording.has_action].ravel().tolist() == [1, 0] * 2


@pytest.mark.slow
def test_unity_run_is_recorded_cloned_and_evaluated_on_its_build():
    build = mock_unity.create_build("build", "ball")
    assert run_cli("-e", build, "-n", "first", "--total-steps", 24) == 0
    assert run_cli("-e", build, "-n", "first", "-i", "--max-episode", 6, "--record-demo", "set") == 0
    assert run_cli("-e", build, "-a", "bc", "--demo", "set", "--total-steps", 40, "--set", "evaluation.episodes=1") == 0
    assert read_summary(list_runs()[0])["behaviors"]["3DBall?team=0"]["mean_return"] is not None
    assert (list_runs()[0] / "3DBall" / "policy.onnx").is_file()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-a sqil", "sqil needs demonstrations"),
        ("-a bc", "Give --demo"),
        ("--demo a.demo --set cloning=none", "Nothing would use"),
        ("-a qmix --demo a.demo --set demo_share=0.5", "without its teammates"),
        ("--set rewards.rdn={}", "Did you mean 'rnd'"),
        ("-a icm --set rewards.icm.strenght=1", "--set, rewards.icm: there is no setting 'strenght'"),
        ("--demo a.demo --set rewards.sqil={}", "needs an off-policy algorithm"),
        ("-a trex --demo a.demo", "no two that differ"),
        ("--record-demo set", "is for --inference"),
    ],
)
def test_invalid_settings_are_rejected_before_a_run_is_created(flags, message, capsys):
    write_echo_demo("a.demo")
    assert run_cli("-g", "probes:Probe", "--total-steps", 9, *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not list_runs()


def test_sensors_are_matched_by_name():
    spec = Spec((Sensor("a", "vector", (1,)), Sensor("b", "vector", (1,))), branches=(2,))
    rows = build_episode_rows([np.zeros((2, 1), "f"), np.ones((2, 1), "f")], [0], True, np.ones((2, 2), bool))
    recording = Recording("x", "agent", spec, rows, Actions(np.zeros((2, 0)), np.zeros((2, 1), int)), rows.terminal)
    assert [x[0, 0] for x in recording.convert_to(Spec(spec.sensors[::-1], branches=(2,))).rows.obs] == [1, 0]


def test_demo_of_another_behavior_is_rejected():
    write_demo("demos/a.demo", [([0, 0, 1], [1], {})] * 3, name="Striker?team=0", branches=(3,))
    build = mock_unity.create_build("build", "duel", names=["Striker", "Goalie"])
    with pytest.raises(UsageError, match=r"no demonstrations of Goalie.*behaviors\.Striker\.demo"):
        train(None, unity={"build": build}, demo="demos", total_steps=16)


def test_run_used_as_a_demo_cannot_name_a_program():
    run, _ = train("CartPole-v1", total_steps=16)
    path = run / "config.yaml"
    path.write_text(path.read_text().replace("python: null", "python: tool"))
    with pytest.raises(UsageError, match="Name the environment"):
        train(None, "bc", demo=run)


def test_interrupted_warm_start_is_repeated_on_resume(monkeypatch):
    calls, run_cloning_update = [], AuxiliaryObjectives._run_cloning_update

    def count_calls(objectives, strength):
        calls.append(run_cloning_update(objectives, strength))
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(AuxiliaryObjectives, "_run_cloning_update", count_calls)
    with pytest.raises(KeyboardInterrupt):
        train(probes.Probe, demo=write_echo_demo("demos/a.demo"), cloning={"warm_start": 20}, total_steps=128)
    unigym.train(probes.Probe, resume=True)
    assert len(calls) == 23
