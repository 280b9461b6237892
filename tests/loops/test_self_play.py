import mock_unity
import numpy as np
import pytest
from helpers import list_runs, read_latest_checkpoint, read_sheet, run_cli, train

import unigym
from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.core.types import NO_ROWS, Rows, Spec, Step, TeamInfo
from unigym.loops.self_play.matches import MatchWrapper
from unigym.loops.self_play.pool import compute_expected_score

SETTINGS = {
    "rollout": 256,
    "batch_size": 64,
    "self_play": {"save_steps": 500, "swap_steps": 200, "team_change": 1000, "window": 4},
}


class ScriptedEnvironment(Environment):
    def __init__(self, script):
        self.specs, self.script = {name: Spec(()) for steps in script for name in steps}, iter(script)

    def reset(self):
        return {name: Step(NO_ROWS, NO_ROWS) for name in self.specs}

    def send(self, actions):
        pass

    def receive(self):
        return next(self.script)

    def close(self):
        pass


def test_400_elo_points_are_odds_of_ten_to_one():
    assert compute_expected_score(1600, 1200) == pytest.approx(10 / 11)


@pytest.mark.parametrize(
    ("own_reward", "opponent_reward", "result"),
    [(-0.01, -0.01, "draws"), (0, 0, "draws"), (1, -1, "wins"), (-1, 1, "losses")],
)
def test_truncation_is_a_draw_unless_final_rewards_differ(own_reward, opponent_reward, result):
    def build_truncation(*rewards):
        rows = Rows(np.arange(3), (), np.float32(rewards), np.zeros(3, bool), np.arange(3) < 2, np.ones((3, 0), bool))
        return Step(rows, NO_ROWS)

    env = ScriptedEnvironment(
        [{"A?team=0": build_truncation(1, -1, own_reward), "A?team=1": build_truncation(-1, 1, opponent_reward)}]
    )
    match = MatchWrapper(env, ["random"], None)
    match.reset(), match.receive()
    expected = {"wins": 1, "draws": 0, "losses": 1}
    assert match.report_results() == expected | {result: expected[result] + 1}


def build_rows(*agents, terminal=False):
    """Each agent is (slot, group, reward)."""
    if not agents:
        return NO_ROWS
    slots, groups, rewards = map(np.array, zip(*agents))
    count = len(slots)
    team = TeamInfo.create_ungrouped(count)._replace(group=groups)
    flags = np.zeros(count, bool), np.broadcast_to(terminal, count)
    return Rows(slots, (), np.float32(rewards), *flags, np.ones((count, 0), bool), team)


def build_step(*ended, deciding=(), terminal=True):
    return Step(build_rows(*ended, terminal=terminal), build_rows(*deciding))


def record_results(*script):
    match, results = MatchWrapper(ScriptedEnvironment(script), ["random"], None), []
    match.record_result = lambda behaviors, result: results.append((behaviors, result))
    match.reset()
    for _ in script:
        match.receive()
    return results


def test_team_of_two_behaviors_has_one_result_when_its_last_member_ends():
    assert record_results(
        {
            "A?team=0": build_step(deciding=[(0, 1, 0), (1, 2, 0)]),
            "B?team=0": build_step(deciding=[(0, 1, 0), (1, 2, 0)]),
        },
        {"A?team=0": build_step((0, 0, -1))},  # unregistered from group 1, whose other member requests no decision
        {"A?team=0": build_step((1, 2, -1), deciding=[(1, 2, 0)])},  # respawns in group 2
        {"B?team=0": build_step((0, 1, 1), deciding=[(0, 1, 0)])},
        {"A?team=0": build_step((1, 2, -1)), "B?team=0": build_step((1, 2, -1))},
    ) == [(["A?team=0", "B?team=0"], 1), (["A?team=0", "B?team=0"], 0)]


def test_simultaneous_time_limits_are_scored_game_by_game():
    own = [(0, 1, 1), (1, 1, -5), (2, 3, -0.01), (3, 3, -0.01), (4, 5, -1)]
    steps = {
        "A?team=0": build_step(*own, terminal=np.arange(5) == 1),
        "B?team=1": build_step((0, 0, -1), (1, 0, -0.01), (2, 0, 1), terminal=False),
    }
    assert [result for _, result in record_results(steps)] == [1, 0.5, 0]


def test_early_termination_does_not_move_the_elo_rating():
    settings = {"backend": "pettingzoo", "gym": {"id": "team_probes:DrawnGame", "copies": 4}, "total_steps": 1500}
    teams = [["agent_0", "agent_1"], ["agent_2"]]
    directory, summary = train(None, pettingzoo={"teams": teams}, **settings, **SETTINGS)
    assert summary["behaviors"]["agent"]["elo"] == 1200
    counts = unigym.play(directory, against=["random"], max_episode=40, seed=1).summary["match"]
    assert counts["wins"] == counts["losses"] == 0 < counts["draws"]


@pytest.mark.parametrize(("algorithm", "names"), [("ppo", ["Duel", "Duel"]), ("poca", ["Goalie", "Striker"])])
@pytest.mark.slow
def test_teams_alternate_and_then_beat_a_random_opponent(algorithm, names):
    build = mock_unity.create_build("build", "duel", names=names)
    run, summary = train(None, algorithm, unity={"build": build}, total_steps=6000, **SETTINGS)
    assert set(summary["behaviors"]) == set(names)
    assert all((run / name / "policy.onnx").is_file() for name in names)
    if len(set(names)) == 1:
        assert summary["behaviors"]["Duel"]["elo"] > 1200
        assert any("elo" in row.values() for row in read_sheet(run, "metrics"))

    counts = unigym.play(run, against=["random"], max_episode=400, seed=1).summary["match"]
    assert counts["wins"] > 1.3 * counts["draws"] > 10 * counts["losses"]  # random is right one time in three
    assert run_cli("-i", "--load", run, "--against", run, "--max-episode", 50) == 0


@pytest.mark.slow
def test_resume_restores_the_pool_and_ratings():
    run, _ = train(None, unity={"build": mock_unity.create_build("build", "duel")}, total_steps=3200, **SETTINGS)
    before = read_latest_checkpoint(run, "Duel")["trainer_state"]["callbacks"]["SelfPlayCallback"]
    unigym.train(resume=True, total_steps=3201)
    after = read_latest_checkpoint(run, "Duel")["trainer_state"]["callbacks"]["SelfPlayCallback"]
    assert after["team_change_count"] == before["team_change_count"] == 3
    pools = [state["pools"]["Duel"] for state in (before, after)]
    assert pools[1]["rating"] == pytest.approx(pools[0]["rating"], abs=8 * 16)
    for old, new in zip(*(pool["snapshots"] for pool in pools), strict=True):
        assert all(old["weights"][key].equal(new["weights"][key]) for key in old["weights"])
    assert len(pools[1]["snapshots"]) == 4
    with pytest.raises(UsageError, match="cannot be turned on or off"):
        unigym.train(resume=True, total_steps=4000, self_play=None)


@pytest.mark.slow
def test_self_play_with_one_team_is_rejected():
    with pytest.raises(UsageError, match=r"two teams.*Team Id"):
        train(
            None,
            unity={"build": mock_unity.create_build("build", "ball", agents=256)},
            total_steps=50_000,
            self_play={},
            epochs=1,
        )
    assert run_cli("-i", "--load", list_runs()[0], "--against", "random") == 2


@pytest.mark.slow
def test_match_assigns_each_team_its_own_model():
    build = mock_unity.create_build("build", "duel", mirrored=True)
    run, _ = train(None, unity={"build": build}, total_steps=4000, rollout=256, batch_size=64)
    counts = unigym.play(run, against=["random"], max_episode=400, seed=1).summary["match"]
    assert counts["losses"] == 0 < counts["wins"]
