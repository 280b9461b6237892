"""Every pair of feature values trains in some run of a covering array, or `settings/compatibility.py` rejects it."""

from itertools import combinations, product

import mock_unity
import numpy as np
import pytest
import torch
from demo_writer import write_demo
from helpers import read_latest_checkpoint
from in_process_workers import use_in_process_workers

import unigym
from unigym.algorithms import algorithms
from unigym.core.errors import UsageError
from unigym.loops.trainer import Trainer
from unigym.settings.compatibility import check_compatibility
from unigym.settings.config import Config
from unigym.settings.layers import Layer

# By family: the algorithm without teams, and with them. Offline algorithms learn a team's members independently.
ALGORITHMS = {
    "on_policy": ("ppo", "poca"),
    "actor_critic": ("sac", "ma_td3"),
    "q_learning": ("dqn", "qmix"),
    "offline": ("cql", "cql"),
}
BACKENDS = ("gym", "pettingzoo", "unity")
FEATURES = ("memory", "masks", "teams", "self_play", "demo", "rewards", "curriculum", "workers", "resume")
COVERING_ARRAY = [
    ("on_policy", "gym", "memory masks rewards curriculum workers resume"),
    ("on_policy", "pettingzoo", "teams self_play demo curriculum workers resume"),
    ("on_policy", "unity", "masks self_play rewards"),
    ("actor_critic", "gym", "memory masks demo rewards workers"),
    ("actor_critic", "pettingzoo", "memory teams self_play curriculum resume"),
    ("actor_critic", "unity", "self_play demo rewards curriculum workers resume"),
    ("q_learning", "gym", "masks demo rewards curriculum workers resume"),
    ("q_learning", "pettingzoo", "memory teams self_play demo rewards curriculum"),
    ("q_learning", "unity", "memory teams self_play workers resume"),
    ("offline", "gym", "teams demo curriculum"),
    ("offline", "pettingzoo", "memory masks demo"),
    ("offline", "unity", "memory masks teams demo curriculum resume"),
]
UNSUPPORTED_PAIRS = [
    {("family", "offline"), ("self_play", True)},
    {("family", "offline"), ("demo", False)},
    {("family", "offline"), ("rewards", True)},
    {("family", "offline"), ("workers", True)},
    {("backend", "gym"), ("self_play", True)},
]
SMALL_SETTINGS = {"hidden": [8], "batch_size": 32, "warmup_steps": 32, "rollout": 64, "epochs": 1, "min_horizon": 4}
SMALL_SETTINGS |= {"steps_per_update": 16, "capacity": 200, "mixing": 4, "seed": 1, "threads": 1}


def build_case(family, backend, features):
    return {"family": family, "backend": backend} | {name: name in features.split() for name in FEATURES}


def build_environment_settings(case):
    group_size, team_count = 1 + case["teams"], 1 + case["self_play"]
    if case["backend"] == "unity":
        options = {"group_size": group_size, "team_count": team_count, "has_masks": case["masks"]}
        return {"unity": {"build": str(mock_unity.create_build("build", "contest", **options)), "restarts": 0}}
    if case["backend"] == "gym":
        return {"gym": {"id": "contests:Contest", "copies": 2, "kwargs": {"has_masks": case["masks"]}}}
    teams = [[f"player_{team}{member}" for member in range(group_size)] for team in range(team_count)]
    kwargs = {"names": [name for team in teams for name in team], "has_masks": case["masks"]}
    return {"gym": {"id": "contests:ParallelContest", "copies": 2, "kwargs": kwargs}, "pettingzoo": {"teams": teams}}


def build_settings(case):
    algorithm = ALGORITHMS[case["family"]][case["teams"]]
    known_keys = {*algorithms[algorithm].Settings.model_fields, "seed", "threads"}
    settings = {key: value for key, value in SMALL_SETTINGS.items() if key in known_keys}
    step_count = 40 if case["family"] == "offline" else 600 if case["workers"] else 240
    settings |= {"algorithm": algorithm, "backend": case["backend"], "total_steps": step_count}
    lessons = [{"value": 0, "until": {"measure": "progress", "threshold": 0.3, "episodes": 0}}, {"value": 1}]
    by_feature = {
        "memory": {"memory": {"size": 4, "window": 2}},
        "self_play": {"self_play": {"save_steps": 50, "swap_steps": 30, "team_change": 100, "window": 2}},
        "demo": {"demo": "contest.demo"} | ({} if case["family"] == "offline" else {"cloning": {"warm_start": 2}}),
        "rewards": {"rewards": {"rnd": {"hidden": [8], "batch_size": 8}}},
        "curriculum": {"parameters": {"level": {"lessons": lessons}}},
        "workers": {"workers": 2},
    }
    for feature, values in by_feature.items():
        settings |= values if case[feature] else {}
    return settings | build_environment_settings(case) | {"evaluation": {"episodes": 1}}


def list_pairs(case):
    return [frozenset(pair) for pair in combinations(case.items(), 2)]


def test_array_covers_every_pair_that_is_not_listed_as_unsupported():
    levels = [ALGORITHMS, BACKENDS, *[(False, True)] * len(FEATURES)]
    cases = (dict(zip(("family", "backend", *FEATURES), values)) for values in product(*levels))
    covered = {pair for row in COVERING_ARRAY for pair in list_pairs(build_case(*row))}
    assert {pair for case in cases for pair in list_pairs(case)} - covered == set(map(frozenset, UNSUPPORTED_PAIRS))


@pytest.mark.parametrize("pair", UNSUPPORTED_PAIRS, ids=lambda pair: "-".join(map(str, sum(sorted(pair), ()))))
def test_table_rejects_unsupported_pair(pair):
    def check_case(case):
        check_compatibility(Config([Layer("the test", build_settings(case))]))

    base_case = build_case("on_policy", "pettingzoo", "demo")
    for value in pair:
        check_case(base_case | dict([value]))
    with pytest.raises(UsageError, match=r"offline algorithm|needs demonstrations|has one agent"):
        check_case(base_case | dict(pair))


@pytest.fixture
def trainers(monkeypatch):
    """Asserts that each start changes every policy and keeps it finite."""
    trainers, run = [], Trainer.run

    def run_and_check(trainer, run_phases):
        models = [learner.model for learner in trainer.learners.values()]
        initial = [torch.nn.utils.parameters_to_vector(model.algorithm.actor.parameters()) for model in models]
        run(trainer, run_phases)
        trainers.append(trainer)
        assert models
        for model, before in zip(models, initial):
            assert all(tensor.isfinite().all() for tensor in model.algorithm.state_dict().values())
            assert not torch.nn.utils.parameters_to_vector(model.algorithm.actor.parameters()).equal(before)

    monkeypatch.setattr(Trainer, "run", run_and_check)
    return trainers


@pytest.mark.slow
@pytest.mark.parametrize(("family", "backend", "features"), COVERING_ARRAY)
def test_combination_trains(family, backend, features, trainers, monkeypatch):
    case, workers = build_case(family, backend, features), use_in_process_workers(monkeypatch)
    labels = np.random.default_rng(0).integers(3, size=40).tolist()
    records = [(np.eye(3)[label].tolist(), [last], {"reward": 1}) for last, label in zip([0, *labels], labels)]
    write_demo("contest.demo", records, branches=(3,))
    settings = build_settings(case)
    directory, summary = unigym.train(**settings)
    ((behavior, learner),) = trainers[0].learners.items()
    update_count = learner.update_count
    assert update_count > 0
    if case["resume"]:
        _, summary = unigym.train(resume=True, total_steps=2 * settings["total_steps"])
        assert trainers[1].learners[behavior].update_count > update_count

    checkpoint = read_latest_checkpoint(directory, behavior)
    observed = {
        "memory": learner.model.memory_size,
        "masks": checkpoint["interface"]["uses_masks"],
        "teams": checkpoint["team"] or (family == "offline" and case["teams"]),
        "self_play": "elo" in summary["behaviors"][behavior],
        "demo": learner.objectives.demos,
        "rewards": learner.objectives.reward_group.modules,
        "curriculum": checkpoint["curriculum"]["lesson_indices"].get("level"),
        "workers": workers,
        "resume": len(trainers) == 2,
    }
    assert {name for name, value in observed.items() if value} == set(features.split())
    assert summary["stopped_by"] == "steps" and summary["behaviors"][behavior]["mean_return"] is not None
