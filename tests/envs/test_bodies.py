"""The multi-morphology MuJoCo environment."""

import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from helpers import have_same_weights, list_runs, read_episodes, run_cli, train

import unigym
from unigym.core.errors import UsageError

pytest.importorskip("mujoco")
from unigym.envs.bodies.environment import Bodies

ASSETS = Path(gym.__file__).parent / "envs" / "mujoco" / "assets"
SMALL_RUN = {"gym": {"copies": 4}, "rollout": 128, "batch_size": 64, "learning_rate_schedule": "constant"}
SMALL_RUN |= {"evaluation": {"episodes": 0}}
ARM_XML = """<mujoco><worldbody><body><freejoint/><geom size="0.1"/>
  <body pos="0 0 -0.3"><geom size="0.1"/>
    <joint name="swing" axis="0 1 0"/><joint name="loose" axis="1 0 0"/><joint name="reach" type="slide"/>
  </body></body></worldbody>
  <actuator><motor joint="reach" ctrlrange="0 4"/><motor joint="swing"/></actuator></mujoco>"""


def write_models(**models):
    Path("models").mkdir(exist_ok=True)
    for name, xml in models.items():
        Path("models", f"{name}.xml").write_text(xml)
    return "models"


def run_zero_actions(env, name, max_steps):
    """Return the observations of an episode of zero actions."""
    observations = [env.reset(seed=0, options={"task": name})[0]]
    while len(observations) <= max_steps and not (step := env.step(np.zeros(env.action_space.shape)))[2]:
        observations.append(step[0])
    return observations


@pytest.mark.filterwarnings("ignore:compiler attribute")
@pytest.mark.parametrize("has_floor", [True, False])
def test_gymnasium_models_load_and_simulate(has_floor):
    sizes = {"ant": (13, 8), "half_cheetah": (7, 6), "hopper": (4, 3), "humanoid": (13, 17), "walker2d": (7, 6)}
    models = {name: (ASSETS / f"{name}.xml").read_text() for name in sizes}
    if not has_floor:
        models = {name: re.sub(r'<geom[^>]*type="plane"[^>]*>', "", xml) for name, xml in models.items()}
    env = Bodies(folder=write_models(**models))
    assert env.action_space.shape == (13, 3)
    for name, size in sizes.items():
        observations = run_zero_actions(env, name, 100)
        assert env.observation_space.contains(observations[-1])
        assert (observations[-1]["limbs"].any(1).sum(), observations[-1]["action_mask"].sum()) == size
        assert len(observations) > 100 if name in ("ant", "half_cheetah") else 8 < len(observations) < 100


def test_actions_map_to_their_actuators():
    env = Bodies(folder=write_models(arm=ARM_XML), limbs=3, joints=4)
    observation, _ = env.reset(seed=0)
    assert np.flatnonzero(observation["action_mask"]).tolist() == [4, 6]
    observation, *_ = env.step(np.float32([[1, 1, 1, 1], [-0.25, 1, 0.5, 1], [1, 1, 1, 1]]))
    assert env.data.ctrl.tolist() == [3, -0.25]
    np.testing.assert_allclose(observation["limbs"][1, 30:60:10], env.data.qpos[7:], rtol=1e-6)
    assert observation["root"][0] == pytest.approx(0.4, abs=0.02)  # a floor is added below the body


def test_padding_does_not_affect_dynamics_or_rewards():
    unpadded, padded, rng = Bodies(), Bodies(limbs=9, joints=4), np.random.default_rng(0)
    for name in unpadded.tasks:
        for env in (unpadded, padded):
            env.reset(seed=3, options={"task": name})
        start_x = unpadded.center_of_mass[0]
        rewards, efforts = [], []
        for action in rng.uniform(-1, 1, (10, 9, 4)):
            (observation, *outcome), (padded_observation, *padded_outcome) = (
                unpadded.step(action[:5, :2]),
                padded.step(action),
            )
            assert outcome == padded_outcome
            assert np.array_equal(np.pad(observation["limbs"], ((0, 4), (0, 20))), padded_observation["limbs"])
            rewards.append(outcome[0])
            efforts.append(np.mean(action.ravel()[padded_observation["action_mask"] > 0] ** 2))
        assert sum(rewards) == pytest.approx(
            (unpadded.center_of_mass[0] - start_x) / 0.04 + 10 * 0.5 - 0.05 * sum(efforts)
        )


def test_episode_is_independent_of_earlier_episodes():
    reused = Bodies()
    for name in ("dog", "worm", "dog", "crab"):
        assert np.array_equal(
            run_zero_actions(reused, name, 20)[-1]["limbs"], run_zero_actions(Bodies(), name, 20)[-1]["limbs"]
        )


def test_unstable_simulation_terminates_with_zero_reward():
    env = Bodies(folder=write_models(arm=ARM_XML.replace('joint="swing"', 'joint="swing" gear="1e20"')))
    env.reset(seed=0)
    assert env.step(np.ones((2, 3)))[1:3] == (0, True)
    env.reset(seed=0)
    assert not env.step(np.zeros((2, 3)))[2]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (ARM_XML[:100], "XML"),
        ("", "bad.xml"),
        (ARM_XML.replace('joint="swing"', 'joint="absent"'), "absent"),
        (ARM_XML.replace('joint="swing"', 'joint="reach"'), "more than one actuator"),
        (ARM_XML.replace('type="slide"', 'type="ball"'), "hinge or slide"),
        (ARM_XML.replace("<freejoint/>", ""), "fixed to the world"),
        (re.sub("<actuator>.*</actuator>", "", ARM_XML), "no actuators"),
    ],
    ids=range(7),
)
def test_invalid_model_error_names_the_file(xml, message, capsys):
    assert run_cli("-g", "bodies", "--set", f"gym.kwargs.folder={write_models(arm=ARM_XML, bad=xml)}") == 2
    error = capsys.readouterr().err
    assert "bad.xml" in error and message in error and not list_runs()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folder": "absent"}, "no bodies at"),
        ({"limbs": 4}, "too large"),
        ({"foldr": "x"}, "Did you mean 'folder'"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        Bodies(**options)


@pytest.mark.slow
def test_preset_is_captured_resumes_exports_and_runs_held_out_bodies(capture_results):
    uninterrupted = train("bodies", name="uninterrupted", total_steps=800, **SMALL_RUN).folder
    train("bodies", name="resumed", total_steps=420, **SMALL_RUN)
    resumed = train("bodies", name="resumed", total_steps=800, resume=True).folder
    assert have_same_weights(uninterrupted, resumed) and read_episodes(uninterrupted) == read_episodes(resumed)
    assert set(capture_results.values()) == {True}

    played = unigym.play(uninterrupted, max_episode=1, gym={"kwargs": {"play": "held_out"}})
    assert list(played.summary["environment"]) == ["return/hare"]
    shutil.copy(ASSETS / "ant.xml", "ant.xml")
    with pytest.raises(UsageError, match=r"ant.xml is too large: it has 13 limbs.*limits are 5"):
        unigym.play(uninterrupted, gym={"kwargs": {"play": "ant.xml"}})

    observation, _ = Bodies(play="held_out").reset(seed=0)
    inputs = {f"obs_{i}": np.float32([observation[key]]) for i, key in enumerate(("limbs", "root", "action_mask"))}
    (exported,) = onnxruntime.InferenceSession(*unigym.export(uninterrupted)).run(
        ["deterministic_continuous_actions"], inputs
    )
    np.testing.assert_allclose(exported.reshape(5, 2), unigym.load(uninterrupted)(observation), atol=1e-5)
    assert np.array_equal(exported[0] != 0, observation["action_mask"])
