"""A resumed PettingZoo run continues its open episodes, with their teams and opponents."""

import pytest
import torch
from helpers import read_episodes, train

import unigym
from unigym.checkpoints.files import read_latest_checkpoints

SELF_PLAY = {"save_steps": 40, "swap_steps": 50, "team_change": 110, "window": 2, "blunders": 0.1, "latest": 0.2}
COMMON = {"backend": "pettingzoo", "hidden": [8], "batch_size": 32, "warmup_steps": 16, "capture": False}
ON_POLICY = {"rollout": 64, "epochs": 1, "min_horizon": 2}
SKIRMISH = {"id": "contests:RandomSkirmish", "copies": 3}
CASES = {
    "asymmetric teams with memory": {"algorithm": "poca", "gym": SKIRMISH, "self_play": SELF_PLAY, "frames": 2}
    | {"memory": {"size": 4, "window": 2}, "against": ["random"], **ON_POLICY},
    "turn-based": {"gym": {"id": "classic/tictactoe-v3", "copies": 2}, "self_play": SELF_PLAY, **ON_POLICY},
    "replay with a reward module": {"algorithm": "qmix", "gym": SKIRMISH, "steps_per_update": 8, "capacity": 40}
    | {"rewards": {"rnd": {"hidden": [8], "batch_size": 8, "strength": 1}}},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_resumed_run_equals_an_uninterrupted_one(name):
    if name == "turn-based":
        pytest.importorskip("pettingzoo.classic.tictactoe_v3")
    settings = COMMON | {"evaluation": {"episodes": 0}} | CASES[name]
    expected = train(None, name="whole", total_steps=350, **settings)
    train(None, name="parts", total_steps=101, **settings)
    unigym.train(resume=True, name="parts", total_steps=243)
    actual = unigym.train(resume=True, name="parts", total_steps=350)

    assert read_episodes(actual.folder) == read_episodes(expected.folder)
    checkpoints = read_latest_checkpoints(actual.folder)
    # A copy for each behavior would make a save quadratic in their number.
    assert sum(bool(checkpoint.trainer_state) for checkpoint in checkpoints.values()) == 1
    for behavior, checkpoint in read_latest_checkpoints(expected.folder).items():
        assert checkpoint.updates
        torch.testing.assert_close(checkpoints[behavior].weights, checkpoint.weights, rtol=0, atol=0)
        assert actual.summary["behaviors"][behavior].get("elo") == expected.summary["behaviors"][behavior].get("elo")


def test_environment_that_ignores_its_seed_resumes_with_new_episodes():
    gym = SKIRMISH | {"kwargs": {"is_seeded": False}}
    directory, _ = train(None, "poca", gym=gym, total_steps=100, evaluation={"episodes": 0}, **COMMON, **ON_POLICY)
    assert unigym.train(resume=True, total_steps=300).summary["stopped_by"] == "steps"
    assert "with new episodes" in (directory / "log.txt").read_text()
