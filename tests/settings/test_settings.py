"""Parsing, merging and validation of settings from files, flags and Python."""

import math
from datetime import date
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from pydantic import TypeAdapter

import unigym
from unigym import run
from unigym.algorithms import algorithms
from unigym.cli.flags import build_layers
from unigym.core import yaml_files
from unigym.core.errors import UsageError
from unigym.core.types import Sensor, Spec
from unigym.loggers.run_groups import read_groups
from unigym.settings.config import Config, load_preset_layers
from unigym.settings.files import read_config
from unigym.settings.layers import Layer, nest_value, parse_assignment, to_plain_values
from unigym.settings.presets import PRESET_DIRECTORY

SETTINGS_TEXT = "# настройки\nname: 1e5\nlearning_rate: 1e-4\ngym:\n  kwargs: {g: 1e1, load: 0.5}\nunity:\n"


def load_config(data):
    Path("user.yaml").write_bytes(data.encode() if isinstance(data, str) else data)
    return Config([read_config(Path("user.yaml"))])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", " \r"])
def test_encoding_and_newline_do_not_affect_values(encoding, newline):
    config = load_config(SETTINGS_TEXT.replace("\n", newline).encode(encoding))
    assert config.run.name == "1e5"
    assert config.default_behavior.settings.learning_rate == 1e-4
    assert config.run.gym.kwargs == {"g": 10, "load": 0.5}


@pytest.mark.parametrize("literal", ["5e5", "5.0e5", "5E+5", "500_000", "0500000", "'500000'"])
def test_number_formats(literal):
    assert load_config(f"total_steps: {literal}").run.total_steps == 500_000


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gamma: 0.9\nclip: 1\ngamma: 0.8", "line 3: the key 'gamma' is given twice"),
        ("learing_rate: 1", "no setting 'learing_rate'. Did you mean 'learning_rate'"),
        ("hyperparameters: {learning_rate: 1}", "no setting 'hyperparameters'. Did you mean 'learning_rate'"),
        ("total_step: 1", "Did you mean 'total_steps'"),
        ("gamma: 9.9", "gamma is 9.9"),
        ("gamma: 0,99", "gamma is '0,99'"),
        ("gamma: .nan", "finite"),
        ("gamma:0.9", "space after each colon"),
        ("gym:\n\tcopies: 2", "line 2.*not tabs"),
        ("behaviors: {Ball: {gama: 1}}", "behavior Ball: there is no setting 'gama'"),
        ("parameters: {mass: {sampler: uniform, low: 2, high: 1}}", "low must not exceed high"),
        ("a: !!python/object/apply:os.getcwd []", "constructor"),
        ("# caf\xe9".encode("cp1252"), "Save it as UTF-8"),
        pytest.param(ALIAS_BOMB, "once aliases are expanded", id="alias bomb"),
        ("a: &a [*a]", "nested"),
        pytest.param("a: " + "[" * 100_000, "nested", id="deep"),
        pytest.param("a: b\n" * 100_000, "larger than", id="large"),
    ],
)
def test_error_names_the_file_and_the_cause(text, message):
    with pytest.raises(UsageError, match=f"user.yaml.*{message}"):
        load_config(text)


@pytest.mark.parametrize("algorithm", list(algorithms))
def test_every_default_and_preset_is_valid(algorithm):
    spec = Spec((Sensor("x", "image", (8, 8, 1)),), 0, (2,))
    for path in PRESET_DIRECTORY.iterdir():
        config = Config([Layer("test", {"algorithm": algorithm, "backend": "gym", "gym": {"id": path.stem}})])
        assert config.run.total_steps
        assert config.get_behavior_config("agent", spec).algorithm == algorithm


def test_later_layer_overrides_an_earlier_behavior_section():
    file_layer = Layer(
        "file", {"clip": 0.3, "behaviors": {"A": {"gamma": 0.1, "clip": 0.1}, "B": {"algorithm": "sac"}}}
    )
    config = Config([file_layer, Layer("--set", {"gamma": 0.2})])
    assert config.get_behavior_config("A?team=0").settings.gamma == 0.2
    assert config.get_behavior_config("A?team=1").settings.clip == 0.1
    assert config.get_behavior_config("B?team=0").algorithm == "sac"
    assert config.get_behavior_config("C").settings.clip == 0.3


@pytest.mark.parametrize("argument", [r"C:\new runs", r'"C:\new runs"', r"'C:\new runs'"])
def test_set_strips_quotes_from_a_path(argument):
    assert parse_assignment(f"base_dir={argument}").values == {"base_dir": r"C:\new runs"}


def build_config(*arguments):
    return Config(build_layers(run.parse_arguments(list(arguments))))


ARGUMENTS = {
    "keys": {1: "a", "1": "b", 2.5: None, None: 0, False: 1, (0, (1, 2)): {3: (4,)}},
    "numbers": [math.inf, -math.inf, math.nan, 1e-7, 1e22, 10**30, 1.0],
    "strings": ["1e5", "010", "09", "2020-01-01", "1:30", "yes", "none", "", "~", "<<", "a\x85\n\tb"],
    "others": [(), {7}, b"\xff", date(2020, 1, 1)],
    "name": 5,
    "load": "~/x",
    "nothing": None,
}


def test_user_arguments_round_trip_through_config_and_sweep_files():
    gym = {"id": "X-v0", "kwargs": ARGUMENTS, "wrappers": [{"m:Wrapper": ARGUMENTS}]}
    layer = Layer("test", to_plain_values({"backend": "gym", "gym": gym, "backend_options": ARGUMENTS}))
    adapter = TypeAdapter(Layer)
    restored = adapter.validate_json(adapter.dump_json(layer))
    for config in (Config([restored]), load_config(yaml_files.dump_text(Config([layer]).to_dict({})))):
        run = config.run
        for arguments in (run.gym.kwargs, run.gym.wrappers[0]["m:Wrapper"], run.backend_options):
            assert repr(arguments) == repr(ARGUMENTS)


def test_environment_gets_the_same_arguments_in_training_resume_and_play():
    received = set()

    def make_environment(table):
        received.add(repr(table))
        return gymnasium.make("CartPole-v1")

    table = {np.int64(1): (math.inf, 2)}
    limits = {"evaluation": {"episodes": 0}, "rollout": 64, "epochs": 1, "capture": False}
    result = unigym.train(make_environment, gym={"kwargs": {"table": table}, "copies": 1}, total_steps=80, **limits)
    unigym.train(make_environment, resume=True, name=result.folder.name, total_steps=100)
    unigym.play(result.folder, make_environment, max_episode=1)
    assert received == {"{1: (inf, 2)}"}
    assert read_groups([result.folder])[0].runs[0].settings["gym.kwargs.table.1"] == (math.inf, 2)


def test_set_overrides_an_integer_key():
    Path("a.yaml").write_text("gym: {kwargs: {table: {1: 2, 3: 4}}}")
    config = build_config("a.yaml", "--set", "gym.kwargs.table.1=5", "--set", "gym.kwargs.other={6: 7}")
    assert config.run.gym.kwargs == {"table": {1: 5, 3: 4}, "other": {6: 7}}


@pytest.mark.parametrize("key", ["memory", "self_play", "cloning", "prioritized", "rewards.rnd"])
def test_optional_group_is_a_switch(key):
    def is_enabled(layer):
        settings = Config([Layer("test", {"algorithm": "sac"}), layer]).default_behavior.settings
        return (settings.rewards["rnd"] if "." in key else getattr(settings, key)) is not None

    for literal in ("true", "True", "on", "{}", "", "false", "off", "none", "None", "null"):
        Path("a.yaml").write_text(key.replace(".", ":\n  ") + f": {literal}\n")
        expected = literal in ("true", "True", "on", "{}", "")
        assert is_enabled(read_config(Path("a.yaml"))) == expected, literal
        assert is_enabled(parse_assignment(f"{key}={literal}")) == expected, literal
    assert [is_enabled(Layer("test", nest_value(key, value))) for value in (True, False, None)] == [True, False, False]


def test_enabling_a_group_keeps_its_earlier_values():
    assert build_config("--set", "memory.size=8", "--set", "memory=true").default_behavior.settings.memory.size == 8


def test_disabled_reward_module_stays_disabled_in_a_stored_config():
    stored = yaml_files.dump_text(build_config("-a", "rnd", "--set", "rewards.rnd=none").to_dict({}))
    assert "rewards: {rnd: null}" in stored
    assert load_config(stored).default_behavior.settings.rewards == {"rnd": None}


def test_empty_values_outside_groups():
    config = load_config("seed:\nwandb:\ngym:\n  kwargs:\n    a:\nparameters: {x: {lessons: [{value: 1, until: }]}}")
    assert (config.run.wandb, config.run.gym.kwargs) == (None, {"a": None})
    assert config.run.parameters["x"].lessons[0].until is None


@pytest.mark.parametrize("literal", ["none", "None", "NULL", "off", "false", "no"])
def test_off_strings_unset_optional_values_but_not_names(literal):
    config = load_config(
        f"wandb: {literal}\ntarget_reward: {literal}\nmax_grad_norm: {literal}\nname: '{literal}'\ndemo: {literal}"
    )
    settings = config.default_behavior.settings
    assert [config.run.wandb, config.run.target_reward, settings.max_grad_norm, settings.demo] == [None] * 4
    assert config.run.name == literal


def test_home_directory_is_expanded(monkeypatch, tmp_path):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "a.yaml").write_text("base_dir: ~/x\nunity: {build: ~/x}\nagainst: [~/x]\ngym: {python: ~/x}")
    config = build_config("--config-file=~/a.yaml", "--load", "~/x", "--set", "record=~/x")
    run = config.run
    paths = [
        run.base_dir,
        run.unity.build,
        *run.against,
        run.gym.python,
        run.record,
        config.default_behavior.settings.load,
    ]
    assert set(map(Path, paths)) == {tmp_path / "x"}


@pytest.mark.parametrize("name", ["1", "01", "1.50", "no"])
def test_behavior_name_that_is_not_a_yaml_string(name):
    assert (
        load_config(f"behaviors: {{{name}: {{gamma: 0.5}}}}").get_behavior_config(f"{name}?team=0").settings.gamma
        == 0.5
    )


def test_integer_behavior_name_from_python():
    assert Config([Layer("test", {"behaviors": {1: {"gamma": 0.5}}})]).get_behavior_config("1").settings.gamma == 0.5


@pytest.mark.parametrize(
    "text",
    [
        "learning_rate: yes",
        "total_steps: true",
        "gamma: off",
        "hidden: [on]",
        "gym: {copies: yes}",
        "parameters: {mass: yes}",
        "rewards: {rnd: {strength: yes}}",
        "behaviors: {A: {memory: {window: yes}}}",
        "behaviors: {A: {hyperparameters: {learning_rate: yes}}}",
    ],
)
def test_boolean_is_not_a_number(text):
    with pytest.raises(UsageError, match=r"user\.yaml.*must be a number"):
        load_config(text)


def test_tabs_are_accepted_outside_indentation():
    settings = load_config(
        "gamma:\t0.5\t# comment\n\t\n\t# comment\nhidden:\t\n-\t3\ncritic_hidden: [4,\t5]\t"
    ).default_behavior.settings
    assert (settings.gamma, settings.hidden, settings.critic_hidden) == (0.5, [3], [4, 5])


def test_no_break_spaces_separate_tokens():
    config = load_config("gym:\n\xa0\xa0copies:\xa03\nname: a\xa0b")
    assert (config.run.gym.copies, config.run.name) == (3, "a\xa0b")


def test_last_duplicate_key_is_used_in_a_trainer_file(caplog):
    Path("a.yaml").write_text("behaviors:\n  A:\n    trainer_type: ppo\n    max_steps: 10\n    max_steps: 20\n")
    assert build_config("a.yaml", "--export").get_behavior_config("A").settings.max_steps == 20
    assert caplog.text.count("line 5: the key 'max_steps' is given twice") == 1


@pytest.mark.parametrize(
    "arguments",
    [["hidden=[8", "16]"], ["hidden=[8,", "16]"], ["hidden=8,16"], ["hidden=8", "16"], ["'hidden=[8,16]'"]],
)
def test_list_split_by_the_shell_is_rejoined(arguments):
    assert build_config("--set", *arguments, "--max-step", "5").default_behavior.settings.hidden == [8, 16]


def test_powershell_arguments():
    assert (
        run.parse_arguments(["--seed", "1", "2", "3", "a.yaml"])["--seed"]
        == run.parse_arguments(["--seed=1", "2", "3"])["--seed"]
        == "1,2,3"
    )
    with pytest.raises(UsageError, match="memory=true"):
        run.parse_arguments(["--set", "memory=", "-encodedCommand", "", "-inputFormat", "xml"])


@pytest.mark.parametrize(
    ("environment_id", "expected"),
    [
        ("ale_py:ALE/Pong-v5", ["ALE.yaml"]),
        ("ale_py:Pong-v4", ["ALE.yaml"]),
        ("PongNoFrameskip-v4", ["ALE.yaml"]),
        ("ALE/Pong", ["ALE.yaml"]),
        ("my.module:CartPole-v1", ["CartPole-v1.yaml"]),
        ("CartPole", ["CartPole-v1.yaml"]),
        ("my.module:CartPole", []),
        ("Pong-ramNoFrameskip-v4", []),
        ("Ant-v4", []),
    ],
)
def test_preset_for_other_spellings_of_an_id(environment_id, expected):
    run = build_config("-g", environment_id).run
    assert sorted({layer.source for layer in load_preset_layers(run, "ppo")}) == expected
