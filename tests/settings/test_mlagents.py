"""Translation of mlagents-learn trainer files, and training with the translated settings."""

import json
from pathlib import Path

import mock_unity
import numpy as np
import pytest
from settings_files import load_config, parse_with_file

from unigym import run
from unigym.cli.commands import execute_command
from unigym.cli.flags import build_layers, get_mode_flags
from unigym.core import yaml_files
from unigym.core.errors import UsageError
from unigym.core.parameters import Gaussian, MultiRange, Uniform
from unigym.core.types import Sensor, Spec
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.episodes import CompletedEpisodes
from unigym.settings.config import Config
from unigym.settings.layers import merge_values

REAL_CONFIG_DIRECTORY = Path(__file__).parents[3] / "shared" / "unity" / "configs"


CAMERA_SPEC = Spec((Sensor("camera", "image", (84, 84, 3), "uint8"),), 2)


@pytest.fixture
def warnings(monkeypatch):
    messages = []
    monkeypatch.setattr("unigym.cli.flags.log.warning", lambda text, *values: messages.append(text % values))
    return messages


def load_settings(text, *flags):
    return load_config(text, *flags).get_behavior_config("A").settings


def assert_values(settings, **expected):
    assert {key: settings.model_dump()[key] for key in expected} == expected


@pytest.mark.skipif(not REAL_CONFIG_DIRECTORY.is_dir(), reason="needs real trainer files")
@pytest.mark.parametrize(
    "path", sorted(REAL_CONFIG_DIRECTORY.glob("*/*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_real_files_load(path):
    options = run.parse_arguments([str(path)])
    if "LEGACY" in path.name:
        with pytest.raises(UsageError, match="pre-2020"):
            build_layers(options)
        return
    config, document = Config(build_layers(options)), yaml_files.read_file(path)
    for name, section in document["behaviors"].items():
        section = merge_values(document.get("default_settings") or {}, section)
        algorithm, settings = config.get_behavior_config(f"{name}?team=0", CAMERA_SPEC)
        assert (algorithm, settings.max_steps) == (section["trainer_type"], section["max_steps"])
        assert settings.learning_rate == section["hyperparameters"]["learning_rate"]


def test_omitted_keys_take_mlagents_defaults(warnings):
    config = load_config("behaviors: {A: {trainer_type: ppo}, B: {trainer_type: sac}}")
    ppo, sac = (config.get_behavior_config(name, CAMERA_SPEC).settings for name in "AB")
    for settings in (ppo, sac):
        assert_values(settings, hidden=[128, 128], activation="silu", normalize=False, layer_norm=False)
        assert_values(settings, learning_rate=3e-4, max_grad_norm=None, max_steps=500_000, gamma=0.99)
    assert_values(ppo, rollout=10240, batch_size=1024, epochs=3, horizon=64, initial_std=1 / 3, shared_encoder=False)
    assert_values(ppo, learning_rate_schedule="linear", clip_schedule="linear", final_clip=0.1, entropy_weight=5e-3)
    assert_values(sac, n_step=1, delay=1, steps_per_update=1, tau=0.005, initial_temperature=1, capacity=50_000)
    assert_values(sac, learning_rate_schedule="constant", save_replay=False, batch_size=128)
    assert_values(config.run, algorithm="ppo", total_steps=None, log_interval=50_000)
    assert warnings == []


FULL_CONFIG = r"""
default_settings:
  hyperparameters: {learning_rate_schedule: constant, beta_schedule: linear, shared_critic: true, batch_size: 32}
  max_steps: 1.0e4
  even_checkpoints: true
  keep_checkpoints: 4
behaviors:
  A:
    hyperparameters: {batch_size: 64}
    network_settings: {hidden_units: 20, num_layers: 3, memory: {sequence_length: 8}}
    reward_signals: {extrinsic: {gamma: 0.9, strength: 2}}
    init_path: results\v1\A\checkpoint.pt
env_settings: {env_path: Game, env_args: [--level, 3], base_port: 6000, num_envs: 2, seed: 7}
engine_settings: {width: 640, time_scale: 5, no_graphics: false}
checkpoint_settings: {run_id: 007, results_dir: out, initialize_from: v0}
torch_settings: {device: cpu}
"""


def test_keys_are_translated():
    config = load_config(FULL_CONFIG)
    settings, unlisted = (
        config.get_behavior_config("A?team=1").settings,
        config.get_behavior_config("Unlisted").settings,
    )
    assert_values(
        settings, batch_size=64, hidden=[20] * 3, memory={"size": 128, "window": 8}, gamma=0.9, reward_scale=2
    )
    assert_values(settings, clip_schedule="constant", entropy_schedule="linear", shared_encoder=True, load="v1")
    assert_values(unlisted, batch_size=32, memory=None, max_steps=10_000, load="v0")
    assert_values(config.run, name="007", base_dir="out", seed=7, device="cpu")
    assert_values(config.run.checkpoints, steps=2500, keep=4)
    assert_values(config.run.unity, build="Game", arguments=["--level", "3"], port=6000, players=2, graphics=True)
    assert_values(config.run.unity, width=640, height=84, time_scale=5)
    config.check_behaviors(["Unlisted?team=0"])


def test_self_play_takes_mlagents_defaults():
    self_play = load_settings(
        "behaviors: {A: {self_play: {save_steps: 7, play_against_latest_model_ratio: 0.2}}}"
    ).self_play
    assert_values(self_play, save_steps=7, team_change=35, latest=0.2, swap_steps=2000)
    assert load_settings("behaviors: {A: {trainer_type: ppo, self_play: {}}}").self_play.save_steps == 20_000
    assert load_settings("behaviors: {A: {self_play: {latest: 0.1}}}").activation == "tanh"


def test_derived_defaults_are_resolved_before_a_behavior_is_merged():
    config = load_config("""
default_settings:
  self_play: {save_steps: 10}
  reward_signals: {curiosity: {encoding_size: 7}}
behaviors:
  A:
    hyperparameters: {learning_rate_schedule: constant}
    self_play: {save_steps: 1000}
    reward_signals: {curiosity: {network_settings: {num_layers: 1}}}
  B: {trainer_type: sac, self_play: null}
  C: {trainer_type: poca, hyperparameters: {beta_schedule: constant}, self_play: {team_change: 3}}
""")
    inherited, sac, explicit = (config.get_behavior_config(name).settings for name in "ABC")
    assert_values(inherited, learning_rate_schedule="constant", clip_schedule="linear", entropy_schedule="linear")
    assert (inherited.self_play.team_change, inherited.rewards["icm"]["hidden"]) == (50, [7])
    assert sac.self_play is None
    assert (explicit.entropy_schedule, explicit.self_play.team_change) == ("constant", 3)
    without_defaults = load_settings("behaviors: {A: {hyperparameters: {learning_rate_schedule: constant}}}")
    assert_values(without_defaults, clip_schedule="constant", entropy_schedule="constant")


def test_lesson_thresholds_exclude_the_group_reward():
    config = load_config(
        "environment_parameters: {x: {curriculum: [{value: 1, completion_criteria: {behavior: A}}, {value: 2}]}}"
    )
    assert config.run.parameters["x"].lessons[0].until.include_group_reward is False


def test_reward_signals_and_cloning_are_translated(warnings):
    signals = "{gail: {demo_path: a.demo, strength: 0.5, gamma: 0.9}, curiosity: {encoding_size: 7}, rnd: {gamma: 0.9}}"
    text = f"behaviors: {{A: {{reward_signals: {signals}, behavioral_cloning: {{demo_path: a.demo, steps: 5}}}}}}"
    settings = load_settings(text)
    assert_values(settings, demo="a.demo", reward_scale=0, gamma=0.99)
    assert_values(settings.cloning, steps=5, strength=1, warm_start=0)
    assert [settings.rewards[name]["learning_rate"] for name in ("gail", "icm", "rnd")] == [3e-4, 3e-4, 1e-4]
    assert settings.rewards["gail"].items() >= {"strength": 0.5, "use_actions": False}.items()
    assert (settings.rewards["icm"]["hidden"], settings.rewards["rnd"]["strength"]) == ([7, 7], 0.15)
    assert [key in warning for key, warning in zip(["rnd.gamma", "gail.gamma"], warnings, strict=True)] == [True] * 2
    assert load_settings(text, "--demo", "b.demo").demo == "b.demo"
    assert load_settings(f"default_settings: {{}}\n{text}").reward_scale == 1


def test_flags_override_the_file_and_are_saved():
    flags = "--set batch_size=16 --initialize-from v2 --no-graphics --target-frame-rate -1 --env-args -a --set"
    config = load_config(FULL_CONFIG, *flags.split())
    behavior_config = config.get_behavior_config("A?team=0")
    assert_values(behavior_config.settings, batch_size=16, load="v2")
    assert_values(config.run.unity, graphics=False, arguments=["-a", "--set"])
    assert (
        load_config(yaml_files.dump_text(config.to_dict({"A?team=0": behavior_config}))).get_behavior_config("A?team=0")
        == behavior_config
    )


def test_base_port_is_ignored_without_a_build(warnings):
    assert load_config("env_settings: {base_port: 6000}").run.unity.port is None
    assert "base_port" in warnings[0]
    assert load_config("env_settings: {base_port: 6000}", "-e", "Game").run.unity.port == 6000


def test_trainer_type_selects_the_algorithm():
    sac = "behaviors: {A: {trainer_type: sac}}"
    assert load_config(sac).run.algorithm == load_config(sac, "-a", "sac").run.algorithm == "sac"
    assert load_config("engine_settings: {time_scale: 2}", "-a", "dqn").default_behavior.algorithm == "dqn"
    with pytest.raises(UsageError, match="trainer_type sac, not ppo"):
        load_config(sac, "-a", "ppo")


def test_native_files_are_not_detected_as_trainer_files():
    for text in ("behaviors: {A: {max_steps: 5}}", "behaviors: {A: {batch_size: 5}}", "memory: {size: 8}", ""):
        assert load_settings(text).activation == "tanh"
    assert load_settings("behaviors: {A: {time_horizon: 5}}").activation == "silu"


def test_checkpoint_settings_enable_resume_and_inference():
    text = "checkpoint_settings: {resume: true, inference: true, initialize_from: v0}"
    assert get_mode_flags(parse_with_file(text)) == {"--resume": True, "--inference": True}
    assert get_mode_flags(parse_with_file(text, "--initialize-from", "v1")) == {"--inference": True}
    assert load_config(text).default_behavior.settings.load is None


def test_ignored_keys_log_a_warning(warnings):
    behavior = "{trainer_type: sac, threaded: true, time_horizon: 5, network_settings: {use_recurrent: true}}"
    load_config(f"behaviors: {{A: {behavior}}}\ncheckpoint_settings: {{force: true}}\ndebug: true", "--deterministic")
    keys = ["threaded", "time_horizon", "use_recurrent", "force", "debug", "--deterministic"]
    assert [sum(key in warning for warning in warnings) for key in keys] == [1] * len(warnings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("behaviors: {A: {hyperparameters: {bta: 1}}}", r"behaviors\.A.*'hyperparameters\.bta'.*'beta'"),
        ("default_settings: {hyperparameters: {lambd: 2}}", r"default_settings: hyperparameters\.lambd is 2"),
        ("behaviors: {A: {trainer_type: sca}}", "trainer_type is 'sca'.*'sac'"),
        ("behaviors: {A: {trainer_type: ppo}}\nenv_setings: {}", "'env_setings'.*'env_settings'"),
        ("engine_settings: {timescale: 1}", r"'engine_settings\.timescale'.*'time_scale'"),
        ("behaviors: {A: {trainer_type: poca, hyperparameters: {shared_critic: true}}}", "shared_critic"),
        ("behaviors: {A: {reward_signals: {gail: {}}}}", r"reward_signals\.gail\.demo_path must be set"),
        ("behaviors: {A: {reward_signals: {curiousity: {}}}}", "curiousity.*'curiosity'"),
        ("default: {trainer: ppo}", "pre-2020"),
        ("behaviors: {A: {trainer: ppo, time_horizon: 5}}", "pre-2020"),
        ("A: {trainer_type: ppo}", "under a `behaviors` key"),
        ("environment_parameters: {g: {sampler_type: unifrm, sampler_parameters: {}}}", r"\.g.*'unifrm'.*'uniform'"),
        ("environment_parameters: {g: {curriculum: [{value: 1}, {value: 2}]}}", "0: .* needs completion_criteria"),
    ],
)
def test_errors_name_the_file_and_its_key(text, message):
    with pytest.raises(UsageError, match=rf"file\.yaml.*{message}"):
        load_config(text)


def test_require_reset_applies_when_its_lesson_ends():
    config = load_config("""
environment_parameters:
  wall:
    curriculum:
      - {value: 1, completion_criteria: {behavior: A, threshold: 0.9}}
      - {value: 2, completion_criteria: {behavior: A, measure: progress, threshold: 0.5, require_reset: true}}
      - value: {sampler_type: gaussian, sampler_parameters: {mean: 3, seed: 4}}
""")
    manager = CurriculumManager(config.run, 0)
    history = []
    # The first return of 1 is group reward, which does not count toward the threshold.
    for total, group, progress in ((1, 1, 0), (2, 0, 0), (1, 0, 0.5), (1, 0, 0.6), (1, 0, 1)):
        episodes = CompletedEpisodes(
            "A?team=0", np.arange(1), np.array([total]), np.ones(1), 1, True, np.array([group])
        )
        manager.add_episodes(episodes)
        manager.check_measures(lambda _: progress)  # noqa: B023
        history.append((manager.lesson_indices["wall"], bool(manager.met_criteria) and manager.start_lessons()))
    assert history == [(0, False), (1, False), (1, False), (2, True), (2, False)]
    assert manager.lessons["wall"][2].value == Gaussian(sampler="gaussian", mean=3, deviation=1, seed=4)


NATIVE_SAMPLERS = (
    "{g: 2, u: {sampler: uniform, low: 0, high: 5}, m: {sampler: multirange, intervals: [[1, 2], [4, 5]]}}"
)


MLAGENTS_SAMPLERS = """{
  g: {sampler_type: constant, sampler_parameters: {value: 2}},
  u: {sampler_type: uniform, sampler_parameters: {max_value: 5}},
  m: {sampler_type: multirangeuniform, sampler_parameters: {intervals: [[1, 2], [4, 5]]}}}"""


LEGACY_SAMPLERS = """
resampling-interval: 50
g: 2
u: {sampler-type: uniform, min_value: 0, max_value: 5}
m: {sampler-type: multirange_uniform, intervals: [[1, 2], [4, 5]]}
"""


@pytest.mark.parametrize(
    "text",
    [
        NATIVE_SAMPLERS,
        f"parameters: {NATIVE_SAMPLERS}",
        MLAGENTS_SAMPLERS,
        f"environment_parameters: {MLAGENTS_SAMPLERS}",
        LEGACY_SAMPLERS,
    ],
)
def test_sampler_files_in_every_layout(text):
    run = load_config(text, option="--sampler").run
    assert run.resample_episodes == (50 if text == LEGACY_SAMPLERS else None)
    assert run.parameters == {
        "g": 2,
        "u": Uniform(sampler="uniform", low=0, high=5),
        "m": MultiRange(sampler="multirange", intervals=[(1, 2), (4, 5)]),
    }


@pytest.mark.slow
def test_trainer_file_run_finishes_resumes_and_runs_inference():
    build = mock_unity.create_build("build", "ball")
    template = """
behaviors:
  3DBall: {{trainer_type: ppo, max_steps: {}, hyperparameters: {{batch_size: 32, buffer_size: 96}}}}
  InAnotherScene: {{trainer_type: sac}}
checkpoint_settings: {{run_id: first}}
"""
    run_directory = Path("runs/Env/ppo/first")

    def read_step_count():
        return json.loads((run_directory / "summary.json").read_text())["steps"]

    assert execute_command(parse_with_file(template.format(300), "--env", str(build))) == 0
    assert 300 <= read_step_count() < 400
    assert (run_directory / "3DBall" / "policy.onnx").is_file()
    assert execute_command(parse_with_file(template.format(500), "--resume")) == 0
    assert 500 <= read_step_count() < 600
    assert execute_command(run.parse_arguments(["--resume", "--set", "max_steps=700"])) == 0
    assert 700 <= read_step_count() < 800
    assert execute_command(parse_with_file(template.format(500), "--inference", "--total-steps", "24")) == 0
    assert execute_command(run.parse_arguments(["--inference", "--total-steps", "24"])) == 0
