"""`unigym.compare`, `unigym.read_logs`, and mlagents-learn's tags.

`mlagents_results/ball` was written by mlagents-learn 1.1.0 on the ball mock.
"""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import yaml
from helpers import run_cli
from mock_unity.harness import MockBuild
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unigym
from unigym.core.errors import UsageError
from unigym.envs.fingerprint import compute_fingerprint
from unigym.loggers.logger import Logger
from unigym.loggers.run_groups import compute_confidence_interval, compute_interquartile_mean

MLAGENTS_RUN = Path(__file__).parent / "mlagents_results" / "ball"


def start_run(name, evaluations=(), **settings):
    directory = Path("runs/env/ppo", name)
    directory.mkdir(parents=True)
    settings = {"name": name, "seed": len(list(directory.parent.iterdir())), **settings}
    (directory / "config.yaml").write_text(yaml.safe_dump(settings))
    logger = Logger(directory, settings, total_steps=None)
    logger.log_episodes("agent", 10, np.array([1.0, 2.0]), np.array([4, 6]))
    for steps, value in enumerate(evaluations):
        logger.log_metrics("agent", steps, {"evaluation/return": value})
    logger.state_dict()  # flushes the rows
    return directory, logger


def make_run(name, evaluations=(), steps=12345, result=None, **settings):
    directory, logger = start_run(name, evaluations, **settings)
    behaviors = {"agent": {"mean_return": -1.0, "best_return": None} | (result or {})}
    logger.close({"steps": steps, "episodes": 2, "seconds": 2.0, "stopped_by": "steps", "behaviors": behaviors})
    return directory


def read_scalars(directory):
    events = EventAccumulator(str(directory)).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_groups_show_their_steps_and_an_interval_only_with_enough_seeds():
    for score in (0, 10, 20, 100):
        make_run(f"s{score}", [999.0, score], steps=1000 + score, rate=0.1)
    make_run("other", [5.0], result={"mean_return": 7.0, "episode_count": 40, "standard_error": 0.25}, rate=0.2)
    Path("runs/env/ppo/s.html").touch()  # a multi-seed run writes such a page, which the pattern matches
    comparison = unigym.compare("runs/env/ppo/s*", ["other", "s0"], output="pages/all.html")
    assert [re.split(" {2,}", line) for line in str(comparison).splitlines()[1:]] == [
        ["env/ppo/s0 and 3 more", "agent", "4", "1,000 to 1,100", "15", "0 to 100"],
        ["env/ppo/other", "agent", "1", "12,345", "7"],
        ["A 95% interval requires 6 seeds."],
    ]
    assert comparison.scores[0].interval is None
    page = comparison.path.read_text(encoding="utf-8")
    assert "<td>rate</td><td>0.1</td><td>0.2</td>" in page
    assert "<td>7</td><td>0.25</td><td>40 final episodes</td>" in page


def test_interquartile_mean_ignores_outliers_and_its_interval_covers():
    assert compute_interquartile_mean(np.array([1000, 3, 4, 5, 6, 2, 7, -50])) == 4.5
    rng = np.random.default_rng(1)
    intervals = np.array([compute_confidence_interval(rng.normal(size=6)) for _ in range(200)])
    assert np.mean((intervals[:, 0] < 0) & (intervals[:, 1] > 0)) >= 0.94
    low, high = compute_confidence_interval(rng.normal(size=400))
    # For normal scores, the median's standard error is 1.25 times the mean's.
    assert high - low == pytest.approx(2 * 1.96 * 1.25 / 20, rel=0.25)


def test_unfinished_and_resumed_runs_are_scored_from_their_logs_and_not_pooled():
    finished, resumed = make_run("finished", [3.0]), make_run("resumed", steps=5)
    running, logger = start_run("running")
    scores = unigym.compare(finished, running, resumed).scores
    logger.close({"steps": 10, "episodes": 2, "seconds": 1.0, "stopped_by": "steps", "behaviors": {}})
    assert [(score.group, score.steps, score.scores) for score in scores] == [
        ("env/ppo/finished", [12345], [3]),
        ("env/ppo/running and 1 more (unfinished)", [10, 10], [1.5, 1.5]),
    ]


def test_logs_of_both_trainers_have_the_same_columns_and_definitions():
    columns = unigym.read_logs(make_run("a", [3.0]), MLAGENTS_RUN)
    assert list(columns) == ["run", "behavior", "name", "steps", "seconds", "value"]
    rows = list(zip(*(columns[key].tolist() for key in ("behavior", "name", "steps", "value"))))
    assert [row[1:] for row in rows if row[0] == "agent"] == [
        *[("episode/return", 10, value) for value in (1, 2)],
        *[("episode/length", 10, value) for value in (4, 6)],
        ("evaluation/return", 0, 3),
    ]
    returns, lengths = (
        np.array([row[2:] for row in rows if row[:2] == ("3DBall", name)])
        for name in ("episode/return", "episode/length")
    )
    assert returns == pytest.approx(np.array(read_scalars(MLAGENTS_RUN / "3DBall")["Environment/Cumulative Reward"]))
    assert returns[0, 1] == pytest.approx(0.1 * (lengths[0, 1] - 1) - 1, abs=0.01)  # the last decision's reward is -1


def test_mlagents_seeds_are_pooled_and_a_running_one_is_read_up_to_its_partial_record(capsys):
    for name in ("a", "b", "running"):
        shutil.copytree(MLAGENTS_RUN, f"results/{name}")
    config = Path("results/b/configuration.yaml")
    config.write_text(config.read_text().replace("seed: 1", "seed: 2").replace("run_id: ball", "run_id: b"))
    Path("results/running/configuration.yaml").unlink()
    (events,) = Path("results/running/3DBall").iterdir()
    events.write_bytes(events.read_bytes()[:5000])
    assert run_cli("--compare", "results/*") == 0
    pooled, running = [re.split(" {2,}", line) for line in capsys.readouterr().out.splitlines()[1:3]]
    assert pooled[0].endswith("a and 1 more") and pooled[1:4] == ["3DBall", "2", "24,000"]
    assert running[0].endswith("running (unfinished)") and running[3] == "12,000"


@pytest.mark.parametrize("summary", [None, "{", "[]"])
def test_directory_that_is_not_a_run_is_named(summary):
    directory = make_run("unrelated") if summary else Path("runs")
    directory.mkdir(exist_ok=True)
    (directory / "summary.json").write_text(summary or "")
    with pytest.raises(UsageError, match=f"{directory.name} is not a run"):
        unigym.compare(directory)


def create_factory(gravity):
    def make():
        return gymnasium.make("Pendulum-v1", g=gravity)

    return make


def test_fingerprint_depends_on_what_is_made_and_not_on_its_state():
    def wrap_instance(env):
        return lambda: env

    used = gymnasium.make("Pendulum-v1", g=1)
    used.reset()
    factories = [create_factory(1), create_factory(2), lambda: 1, lambda: 2, partial(int, 1), partial(int, 2)]
    factories += [wrap_instance(used), wrap_instance(create_factory(2)())]
    fingerprints = list(map(compute_fingerprint, factories))
    assert len(set(fingerprints)) == len(factories)
    assert compute_fingerprint(create_factory(1)) == fingerprints[0]
    assert compute_fingerprint(wrap_instance(create_factory(1)())) == fingerprints[6]


def test_factories_of_one_name_are_not_pooled():
    settings = {"total_steps": 8, "capture": False, "evaluation": {"episodes": 0}, "gym": {"copies": 1}}
    runs = [unigym.train(create_factory(gravity), seed=seed, **settings) for seed, gravity in enumerate([1, 1, 2])]
    assert [len(score.steps) for score in unigym.compare(runs).scores] == [2, 1]


@pytest.mark.slow
def test_trainer_file_run_logs_mlagents_tags_in_each_behaviors_own_steps(tmp_path):
    """Each of the two behaviors makes half of the decisions, and receives only group reward."""
    trainer = {"max_steps": 400, "summary_freq": 200, "hyperparameters": {"buffer_size": 64, "batch_size": 64}}
    lessons = {"curriculum": [{"name": "only", "value": 1}]}
    Path("a.yaml").write_text(
        json.dumps(
            {"default_settings": {"trainer_type": "ppo", **trainer}, "environment_parameters": {"size": lessons}}
        )
    )
    build = MockBuild(tmp_path, "relay")
    run = unigym.train(config="a.yaml", unity={"build": build.executable}, capture=False, seed=1)
    scalars = read_scalars(run.folder / "tensorboard" / "Second")
    assert {"Losses/Policy Loss", "Losses/Value Loss", "Policy/Entropy", "Policy/Beta"} < scalars.keys()
    assert scalars["Policy/Learning Rate"][-1] == (400, 0) and run.summary["steps"] >= 800
    assert {value for tag in ("Cumulative Reward", "Episode Length") for _, value in scalars[f"Environment/{tag}"]} == {
        0
    }
    assert 0.1 < np.mean([value for _, value in scalars["Environment/Group Cumulative Reward"]]) < 0.5
    assert [score.steps for score in unigym.compare(run).scores] == [[400], [400]]
