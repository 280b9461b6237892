"""A stored run is never lost, mistaken for another, or allowed to choose code to run."""

import itertools
import os
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium
import mock_unity
import probes
import pytest
import torch
import yaml
from helpers import list_runs, read_files, read_latest_checkpoint, read_summary, run_cli, train

import unigym
from unigym.checkpoints import files
from unigym.checkpoints.run_directory import has_name
from unigym.core.errors import UnigymError, UsageError

NO_EVALUATION = {"evaluation": {"episodes": 0}, "gym": {"copies": 1}}


class ScaledReward(probes.Probe):
    """Every episode returns `reward`, or the parameter of that name. `on_step` is called with the step count."""

    def __init__(self, reward=1.0, on_step=None, length=1):
        super().__init__()
        self.reward, self.on_step, self.length, self.step_counter = reward, on_step, length, itertools.count(1)

    def compute_reward(self, action):
        if self.on_step:
            self.on_step(next(self.step_counter))
        return self.options.get("reward", self.reward) / self.length


def read_best(run, behavior="agent"):
    return vars(files.read_checkpoint(run / behavior / "best.pt"))


def list_checkpoint_steps(run):
    return sorted(int(path.stem.split("-")[1]) for path in run.glob("agent/checkpoint-*.pt"))


@pytest.mark.parametrize("pattern", ["agent/checkpoint-*", "agent/*"])
@pytest.mark.parametrize("has_run_info", [True, False])
def test_resume_with_missing_checkpoints_changes_nothing(pattern, has_run_info, capsys):
    run, _ = train(ScaledReward, total_steps=100)
    for path in [*run.glob(pattern), *[run / "run.json"] * (not has_run_info)]:
        path.unlink()
    before = read_files(run)
    assert run_cli("--resume", "-n", run.name, "-g", "test_run_integrity:ScaledReward") == 1
    assert "Nothing was changed" in capsys.readouterr().err
    assert read_files(run) == before


def test_resume_with_one_behavior_missing_changes_nothing():
    run, _ = train("mpe2.simple_speaker_listener_v4", backend="pettingzoo", total_steps=64, **NO_EVALUATION)
    shutil.rmtree(run / "speaker")
    before = read_files(run)
    with pytest.raises(UnigymError, match="speaker are missing"):
        unigym.train(resume=True, total_steps=128)
    assert read_files(run) == before


def test_corrupt_tensor_data_falls_back_to_the_previous_checkpoint(capsys):
    run, _ = train(ScaledReward, total_steps=320, checkpoints={"steps": 160})
    path = run / "agent" / "checkpoint-320.pt"
    data = path.read_bytes()
    offset = data.index(files.read_checkpoint(path).weights["actor.body.2.weight"].numpy().tobytes()[:64])
    path.write_bytes(data[:offset] + bytes(4) + data[offset + 4 :])
    with pytest.raises(UnigymError, match="corrupt"):
        unigym.load(path)
    unigym.train(ScaledReward, resume=True)
    assert "Resuming at step 160" in capsys.readouterr().out


def test_resume_finds_the_run_of_that_module(monkeypatch, capsys):
    for name in ("one", "two", "three"):
        Path(name).mkdir()
        Path(name, "maze.py").write_text("from probes import Probe as Maze")
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("one", "two"):
        assert run_cli("-g", f"{name}.maze:Maze", "-n", name, "--total-steps", 16) == 0
    assert run_cli("-g", "one.maze:Maze", "--resume", "--total-steps", 32) == 0
    assert [read_summary(run)["steps"] for run in list_runs()] == [32, 16]
    assert run_cli("-g", "three.maze:Maze", "--resume") == 2
    assert "another build or module" in capsys.readouterr().err


def test_resume_rejects_a_same_named_module_in_another_directory(monkeypatch, capsys):
    for name, expected_status in (("one", 0), ("two", 2)):
        Path(name).mkdir()
        Path(name, "corridor.py").write_text("from probes import Probe as Corridor")
        monkeypatch.syspath_prepend(Path(name).resolve())
        arguments = ["--resume"] if expected_status else ["-g", "corridor:Corridor"]
        assert run_cli(*arguments, "--total-steps", 16) == expected_status
    assert "another directory" in capsys.readouterr().err


def test_a_class_is_not_mistaken_for_the_registered_environment_of_its_name():
    run, _ = train(type("CartPole", (ScaledReward,), {}), total_steps=8, **NO_EVALUATION)
    before = read_files(run)
    for call in (partial(unigym.play, run), partial(unigym.evaluate, run), partial(unigym.train, resume=True)):
        with pytest.raises(UsageError, match="Pass it again"):
            call()
    assert read_files(run) == before


def test_a_copy_is_not_the_latest_run():
    first, second = (train(ScaledReward, name=name, total_steps=16).folder for name in ("first", "second"))
    for run in (first, second):
        shutil.copytree(run, run.with_name(f"backup-{run.name}"), copy_function=shutil.copy)
    assert unigym.train(ScaledReward, resume=True, total_steps=32).folder == second


def test_name_lookup_ignores_case_if_the_file_system_does():
    run, _ = train(ScaledReward, name="first", total_steps=16)
    if not run.with_name("FIRST").exists():
        run.with_name("FIRST").symlink_to("first")
    assert has_name(run, "FIRST")
    assert not has_name(run, "other")


@pytest.mark.parametrize("target", ["", "logs"])
def test_deleting_the_run_directory_during_training_loses_no_model(target, capsys):
    def delete_directory(step_count):
        if step_count == 2100:
            shutil.rmtree(list_runs()[0] / target, ignore_errors=True)

    run, _ = train(
        lambda: ScaledReward(on_step=delete_directory), total_steps=2200, checkpoints={"steps": 2050}, **NO_EVALUATION
    )
    assert "was moved or deleted" in capsys.readouterr().out
    assert read_latest_checkpoint(run)["steps"] == 2200
    assert read_best(run)["score"] == 1
    assert unigym.train(lambda: ScaledReward(), resume=True, total_steps=2300).summary["steps"] == 2300


def test_unwritable_run_directory_saves_models_to_a_temporary_directory(monkeypatch, tmp_path):
    def replace_directory_with_file(step_count):
        if step_count == 50:
            (list_runs()[0] / "agent").write_text("a file where the directory belongs")

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(UnigymError, match="saved in") as error:
        train(lambda: ScaledReward(on_step=replace_directory_with_file), total_steps=100, **NO_EVALUATION)
    assert read_latest_checkpoint(Path(re.search(r"saved in (.*) instead", str(error.value))[1]))["steps"] == 100


def test_a_locked_best_model_does_not_stop_training(monkeypatch):
    write, failures = files.write_checkpoint, []

    def fail_once(path, checkpoint):
        if path.name == "best.pt" and not failures:
            failures.append(path)
            raise UnigymError("locked")
        write(path, checkpoint)

    monkeypatch.setattr(files, "write_checkpoint", fail_once)
    run, summary = train(ScaledReward, total_steps=2400, checkpoints={"steps": 2080})
    assert failures
    assert (summary["steps"], read_best(run)["score"]) == (2400, 1)


def get_returns(summary):
    return summary["behaviors"]["agent"]["mean_return"], summary["behaviors"]["agent"]["best_return"]


def test_interval_and_timed_checkpoints_are_retained_separately():
    run, _ = train(ScaledReward, total_steps=150, checkpoints={"steps": 40, "episodes": 7, "keep": 2}, **NO_EVALUATION)
    assert list_checkpoint_steps(run) == [80, 120, 147, 150]


@pytest.mark.parametrize("episode_count", [0, 5])
def test_best_model_follows_a_lesson_change_at_the_end(episode_count):
    until = {"measure": "progress", "threshold": 0.995}
    run, summary = train(
        ScaledReward,
        total_steps=2200,
        parameters={"reward": {"lessons": [{"value": 9, "until": until}, {"value": 1}]}},
        checkpoints={"steps": 2100},
        evaluation={"episodes": episode_count},
        gym={"copies": 1},
    )
    assert read_best(run)["curriculum"]["lesson_indices"] == {"reward": 1}
    assert read_best(run)["score"] in (1, None)
    assert get_returns(summary) == (1, 1)
    assert files.read_checkpoint(run / "agent" / "best-2000.pt").score == 9


@pytest.mark.parametrize("change", [{"gym": {"kwargs": {"reward": 2}}}, {"max_step": 1}])
def test_best_model_follows_a_change_of_task_on_resume(change):
    run, _ = train(ScaledReward, total_steps=320, gym={"kwargs": {"reward": 8, "length": 4}})
    _, summary = unigym.train(ScaledReward, resume=True, total_steps=640, **change)
    assert get_returns(summary) == (2, 2)
    assert (read_best(run)["score"], read_best(run)["steps"]) == (2, 640)


def test_an_interrupted_run_scores_its_recent_episodes():
    class ImprovingReward(probes.Probe):
        step_count = 0

        def compute_reward(self, action):
            self.step_count += 1
            if self.step_count == 2500:
                raise KeyboardInterrupt
            return float(self.step_count > 2100)

    with pytest.raises(KeyboardInterrupt):
        train(ImprovingReward, **NO_EVALUATION)
    assert get_returns(read_summary(list_runs()[0])) == (1, 1)
    assert read_best(list_runs()[0])["score"] == 1


def test_evaluation_truncates_non_terminating_episodes_at_one_reported_limit(capsys):
    class NonTerminating(probes.Constant):
        in_training = True

        def reset(self, **arguments):
            self.length = 3 * next(lengths) if self.in_training else 10**9
            return super().reset(**arguments)

    lengths = itertools.count(1)
    evaluation = {"episodes": 2, "interval": 200, "max_step": 70}
    _, summary = train(NonTerminating, total_steps=800, evaluation=evaluation, gym={"copies": 1})
    assert [score for *_, score in summary["evaluations"]] == [70] * 4
    assert summary["evaluation_max_step"] == 70
    assert capsys.readouterr().out.count("did not end") == 1


def test_a_behavior_that_exhausts_its_budget_in_warm_up_acts_with_its_policy(monkeypatch):
    actions = []

    def make_env():
        from mpe2 import simple_speaker_listener_v4

        env = simple_speaker_listener_v4.parallel_env(continuous_actions=True)
        step = env.step
        env.step = lambda joint_action: actions.append(joint_action["speaker_0"]) or step(joint_action)
        return env

    behaviors = {"speaker": {"max_steps": 10}, "listener": {}}
    train(make_env, backend="pettingzoo", total_steps=200, behaviors=behaviors, **NO_EVALUATION)
    assert len({action.tobytes() for action in actions[-50:]}) > 10


UNSAFE_SETTINGS = {
    "module": {"gym": {"id": "payload:CartPole-v1"}},
    "wrapper": {"gym": {"wrappers": ["payload:Wrapper"]}},
    "python": {"gym": {"python": "payload"}},
    "pettingzoo": {"backend": "pettingzoo", "gym": {"id": "payload"}},
    "build": {"backend": "unity", "unity": {"build": "payload"}},
    "side channel": {"backend": "unity", "unity": {"side_channels": ["payload:Channel"]}},
}


@pytest.mark.parametrize("mode", ["--inference --load", "--resume --name"])
@pytest.mark.parametrize("changes", UNSAFE_SETTINGS.values(), ids=UNSAFE_SETTINGS)
def test_untrusted_run_executes_only_code_that_the_caller_specifies(mode, changes, monkeypatch, capsys):
    shutil.copytree(train("CartPole-v1", total_steps=16).folder, "download")
    Path("payload.py").write_text("open('marker', 'w').close()\nfrom gymnasium import Wrapper")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "payload", raising=False)
    config = yaml.safe_load(Path("download/config.yaml").read_text())
    Path("download/config.yaml").write_text(
        yaml.dump(config | changes | {"gym": config["gym"] | changes.get("gym", {})})
    )
    arguments = [*mode.split(), "download", "--max-episode", 1]
    assert run_cli(*arguments) == 2
    flags = shlex.split(capsys.readouterr().err.rpartition("arguments): ")[2])
    assert "payload" in flags[1]
    assert not Path("marker").exists()
    if changes in (UNSAFE_SETTINGS["module"], UNSAFE_SETTINGS["wrapper"]):
        assert run_cli(*arguments, *flags) == 0
        assert Path("marker").exists()


def test_a_run_trained_in_this_process_is_trusted_anywhere():
    run, _ = train("probes:Probe", total_steps=16, base_dir="elsewhere")
    assert unigym.play(run, max_episode=1).summary["episodes"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--resume --set frames=2", "environment has"),
        ("--resume -a sac", "trained with ppo"),
        ("--resume -a sac -n first", "trained with ppo"),
        ("--resume -g Acrobot-v1 -n first", "another environment"),
        ("-g CartPole-v1 -a sac --load first --set distillation_steps=0", "trained with ppo"),
    ],
)
def test_mismatch_error_names_the_cause(arguments, message, capsys):
    before = read_files(run := train("CartPole-v1", name="first", total_steps=16).folder)
    assert run_cli(*arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert read_files(run) == before


def test_empty_config_error_names_the_file(capsys):
    (train("CartPole-v1", total_steps=16).folder / "config.yaml").write_text("")
    assert run_cli("--resume") == 2
    assert "config.yaml is empty" in capsys.readouterr().err


@pytest.mark.parametrize("resume", [False, True])
def test_full_disk_at_start_up_prints_an_error_without_a_traceback(resume, monkeypatch, capsys):
    def raise_disk_full(_descriptor):
        raise OSError(28, "No space left on device")

    train("CartPole-v1", total_steps=16)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert run_cli("-g", "CartPole-v1", *["--resume"] * resume) == 1
    assert re.fullmatch(r"Error: Cannot write .*No space left on device.\n", capsys.readouterr().err)
    assert len(list_runs()) == 1


def test_an_editor_run_resumes_on_a_build_and_keeps_each_player_log():
    build = mock_unity.create_build("build", "ball")
    run, _ = unigym.train(unity={"build": build}, total_steps=24)
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["unity"]["build"] = None
    (run / "config.yaml").write_text(yaml.dump(config))
    (run / "run.json").unlink()
    log_count = len(list(run.glob("logs/Player*")))
    run.parent.parent.rename("runs/editor")
    run, summary = unigym.train(unity={"build": build}, resume=True, total_steps=48)
    assert (run.parts[1], summary["steps"]) == ("editor", 48)
    assert len(list(run.glob("logs/Player*"))) == 2 * log_count > 0


def test_python_interface_takes_an_instance_and_restores_the_thread_count():
    thread_count = torch.get_num_threads()
    run, summary = unigym.train(env := gymnasium.make("CartPole-v1"), total_steps=200, threads=thread_count + 1)
    assert (run.parts[1], summary["steps"], torch.get_num_threads()) == ("CartPole-v1", 200, thread_count)
    assert unigym.play(run, env, max_episode=2).summary["episodes"] == 2
    for function in (unigym.load, unigym.export):
        with pytest.raises(UsageError, match="nonsense"):
            function(run, nonsense=1)
