"""Programs that follow the documentation of commit d18ca85 still run. They are frozen in `examples/`."""

import shutil
from pathlib import Path

import mock_unity
import pytest
import yaml
from stored_runs import DIRECTORY, PLUGIN, find_run, read_sheet, read_summary, run_cli, run_script

EXAMPLES = DIRECTORY / "examples"
NAMES_PLUGIN = EXAMPLES / "documented_names.py"


@pytest.fixture
def train(call_isolated):
    """Return a function that runs a command line, and returns the directory of the run."""

    def run_command(command, *arguments, name="example"):
        assert call_isolated(run_cli, "--seed", 1, "-n", name, *command.split(), *arguments) == 0
        return find_run(name)

    return run_command


def get_metric_names(run_directory):
    return {value for row in read_sheet(run_directory, "metrics") for value in row.values() if isinstance(value, str)}


def test_train_load_play_and_export(call_isolated):
    call_isolated(run_script, EXAMPLES / "train_and_load.py")
    assert read_summary(find_run("*"))["stopped_by"] == "target"
    assert (find_run("*") / "agent" / "policy.onnx").is_file()


def test_environment_factory(call_isolated):
    call_isolated(run_script, EXAMPLES / "environment_factory.py")
    assert read_summary(find_run("first"))["steps"] == 1400


@pytest.mark.parametrize(
    "command",
    [
        "-a soft_q -g probes:ImageCue --set image_encoder=pooled --target-reward 1",
        "-a hopeful -g probes:Probe --target-reward 1",
        "--set backend=lever --set rollout=256 --target-reward 0.9",
    ],
)
def test_plugins_reach_the_target(command, train):
    assert read_summary(train(command, "--plugin", PLUGIN, "--total-steps", 20_000))["stopped_by"] == "target"


def test_reward_module(train):
    command = "-g Pendulum-v1 --set rewards.gentle={} --set rollout=256 --total-steps 1200"
    assert "gentle/reward_size" in get_metric_names(train(command, "--plugin", EXAMPLES / "gentle.py"))


def test_novelty_and_likeness_subclasses(train):
    command = "-g probes:Probe --set gym.kwargs.kind=continuous --set rollout=128 --total-steps 1200"
    expert = train(command, name="expert")
    modules = ("--set", "rewards={forceful: {}, calm: {}}")
    metric_names = get_metric_names(train(command, *modules, "--demo", expert, "--plugin", NAMES_PLUGIN))
    assert {"forceful/reward_size", "forceful/terminal_fraction", "calm/reward_size"} <= metric_names


def test_load_inherits_a_structural_setting(train):
    command = "-a wide -g probes:Probe --total-steps 100"
    train(command, "--plugin", NAMES_PLUGIN, "--set", "width=3", name="source")
    run_directory = train(command, "--plugin", NAMES_PLUGIN, "--load", "source")
    assert yaml.safe_load((run_directory / "config.yaml").read_bytes())["width"] == 3


def test_backend_options(train):
    command = "--set backend=scaled_lever --set backend_options.reward=7 --total-steps 20"
    assert {row["return"] for row in read_sheet(train(command, "--plugin", NAMES_PLUGIN), "episodes")} == {7}


def test_settings_file(train):
    assert train("--total-steps 100 -c", EXAMPLES / "settings.yaml").parent == Path("runs/Pendulum-v1/sac")


def test_tasks_wrapper(train):
    run_directory = train("--gym --gym-agents 2 --max-step 10 --total-steps 100 -c", EXAMPLES / "tasks.yaml")
    assert {"environment/return/near", "environment/return/anywhere"} <= get_metric_names(run_directory)


def test_wrapper_attributes(train):
    command = "-g probes:Probe --gym-agents 1 --set gym.wrappers=[documented_names:EpisodeCounter]"
    train(command, "--total-steps", 20)
    assert Path("evaluation.txt").is_file()
    Path("training.txt").unlink()
    train(command, "--total-steps", 30, "--resume")
    assert Path("training.txt").read_text().split()[-11:] == [str(number) for number in range(21, 32)]


def test_files_beside_a_build(train):
    build = mock_unity.create_build("build", "parameters", report="report.jsonl")
    for file_name in ("env_config.py", "env_loop.py"):
        shutil.copy(EXAMPLES / file_name, build.parent)
    run_directory = train("-e", build)
    assert 500 <= read_summary(run_directory)["episodes"] < 520
    assert yaml.safe_load((run_directory / "config.yaml").read_bytes())["max_step"] == 1000
    assert "gravity" in str(mock_unity.read_report("report.jsonl", "received"))
