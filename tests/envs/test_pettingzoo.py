"""The PettingZoo backend: Parallel and AEC APIs, behaviors and teams."""

from contextlib import closing
from pathlib import Path

import numpy as np
import numpy_envs
import pytest
from helpers import list_runs, read_sheet, run_cli, train

import unigym
from unigym.core.errors import UnigymError, UsageError
from unigym.core.types import Actions
from unigym.envs.backend import EnvironmentRequest
from unigym.loops.backends import open_environment
from unigym.settings.config import Config
from unigym.settings.layers import Layer
from unigym.settings.run import RunSettings

pettingzoo = pytest.importorskip("pettingzoo")
CONNECT_FOUR = "pettingzoo.classic.connect_four_v3"


def open_env(name, *, needs_team_ids=False, needs_state=False, factory=None, gym=(), **settings):
    run = RunSettings(backend="pettingzoo", gym={"id": name, **dict(gym)}, **settings)
    return closing(open_environment(EnvironmentRequest(run, "train", 10, Path(), factory, needs_team_ids, needs_state)))


def run_steps(env, step_count, select_actions=lambda name, rows: rows.slot % 3):
    history = [env.reset()]
    for _ in range(step_count):
        deciding = {name: step.deciding for name, step in history[-1].items() if step.deciding.size}
        env.send(
            {
                name: Actions(np.zeros((rows.size, 0)), select_actions(name, rows)[:, None])
                for name, rows in deciding.items()
            }
        )
        history.append(env.receive())
    return history


def list_events(history, name, slot):
    """Return (step, event, reward) for each row of the agent in `slot`."""
    events = []
    for time, steps in enumerate(history):
        if name in steps:
            ended, deciding = (rows.take(rows.slot == slot) for rows in steps[name])
            if ended.size:
                events.append((time, "terminated" if ended.terminal.item() else "truncated", ended.reward.item()))
            if deciding.size:
                events.append((time, "reset" if deciding.first.item() else "decision", deciding.reward.item()))
    return events


@pytest.mark.parametrize("omit_done", [False, True])
def test_agents_spawn_and_terminate(omit_done):
    with open_env("numpy_envs:Lifespans", gym={"kwargs": {"omit_done": omit_done}}, needs_state=True) as env:
        history = run_steps(env, 4)
        assert env.collect_statistics() == {"age": (2 + 3 + 4 + 4) / 4}
    assert list_events(history, "ant", 1) == [
        (0, "reset", 0),
        (1, "decision", 1),
        (2, "terminated", 1),
        (4, "reset", 0),
    ]
    assert list_events(history, "ant", 2) == [(2, "reset", 0), (3, "decision", 2), (4, "terminated", 2)]
    assert list_events(history, "bee", 0) == [(1, "reset", 0), (2, "decision", 0), (3, "terminated", 0)]
    ended, deciding = history[4]["ant"]
    assert ended.obs[0].tolist() == [[10, 0, 4], [10, 3, 4]]
    assert ended.team.state.tolist() == [[4, 10]] * 2
    assert deciding.team.state[:, 0].tolist() == [0, 0]
    assert history[2]["bee"].deciding.mask.tolist() == [[False, True, False]]


def test_subprocesses_match_in_process_results():
    histories = []
    for processes in (0, 2):
        gym = {"copies": 3, "processes": processes}
        with open_env(
            "numpy_envs:Lifespans", gym=gym, needs_state=True, pettingzoo={"teams": [["ant_[01]", "bee*"], ["ant_2"]]}
        ) as env:
            histories.append(run_steps(env, 9, lambda name, rows: rows.slot // 2 % 3))
    np.testing.assert_equal(*histories)
    groups = {name: step.deciding.team.group.tolist() for name, step in histories[1][2].items()}
    assert groups == {"ant?team=0": [1, 3, 5], "bee?team=0": [1, 3, 5], "ant?team=1": [0, 0, 0]}
    assert histories[1][0]["ant?team=0"].deciding.slot.tolist() == list(range(6))


def test_max_step_truncates_all_agents_and_parameters_become_options():
    with open_env("numpy_envs:Lifespans", max_step=2) as env:
        env.set_parameters({"level": 7})
        history = run_steps(env, 2)
    assert list_events(history, "ant", 0) == [(0, "reset", 0), (1, "decision", 0), (2, "truncated", 0), (2, "reset", 0)]
    assert list_events(history, "ant", 1)[2] == (2, "terminated", 1)
    assert list_events(history, "ant", 2) == []
    assert history[2]["ant"].deciding.obs[0].tolist() == [[7, 0, 0], [7, 1, 0]]
    assert history[0]["ant"].deciding.team.state.shape == (2, 0)


@pytest.mark.parametrize("name", [CONNECT_FOUR, "classic/connect_four-v3"])
def test_loser_receives_the_terminal_reward_once(name):
    with open_env(name, needs_team_ids=True) as env:
        history = run_steps(env, 8, lambda name, rows: np.array([int(name[-1])]))
    assert list_events(history, "player?team=0", 0)[3:] == [(6, "decision", 0), (7, "terminated", 1), (7, "reset", 0)]
    assert list_events(history, "player?team=1", 0)[1:] == [
        (3, "decision", 0),
        (5, "decision", 0),
        (7, "terminated", -1),
        (8, "reset", 0),
    ]


def test_truncated_aec_episode_leaves_each_agent_a_legal_action():
    with open_env(CONNECT_FOUR, max_step=2) as env:
        ended = run_steps(env, 4)[4]["player"].ended
    assert ended.slot.tolist() == [0, 1]
    assert ended.mask.all() and not ended.terminal.any()


def test_aec_rewards_accumulate_between_turns():
    from mpe2 import simple_spread_v4

    agent_events = []
    for factory, step_count in ((simple_spread_v4.parallel_env, 5), (simple_spread_v4.env, 15)):
        with open_env("spread", factory=factory, gym={"kwargs": {"max_cycles": 5}}) as env:
            history = run_steps(env, step_count)
        agent_events.append([[event[1:] for event in list_events(history, "agent", slot)][:6] for slot in range(3)])
    assert agent_events[0] == agent_events[1]
    assert [events[5][0] for events in agent_events[0]] == ["truncated"] * 3


@pytest.mark.parametrize(
    ("name", "settings", "behaviors"),
    [
        ("numpy_envs:Lifespans", {"needs_team_ids": True}, {"ant?team=0", "bee?team=1"}),
        ("numpy_envs:Lifespans", {"pettingzoo": {"roles": {"ant_0": "queen", "*": "all"}}}, {"queen", "all"}),
        ("numpy_envs:MixedSpaces", {}, {"ant_0", "ant_1", "bee"}),
    ],
)
def test_agents_are_assigned_to_behaviors(name, settings, behaviors):
    with open_env(name, **settings) as env:
        assert env.specs.keys() == behaviors


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mpe2.simple_spread_v4", {"needs_team_ids": True}, "define the opposing teams"),
        ("numpy_envs:MixedSpaces", {"pettingzoo": {"roles": {"*": "all"}}}, "spaces differ"),
        ("numpy_envs:Lifespans", {"pettingzoo": {"roles": {"wasp*": "a"}}}, "matches none"),
        ("numpy_envs:Lifespans", {"pettingzoo": {"teams": [["ant*"]]}}, "no team contains bee_0"),
        ("numpy_envs:Lifespans", {"pettingzoo": {"teams": [["*"], ["bee_0"]]}}, "in two teams"),
        ("numpy_envs:Lifespans", {"gym": {"kwargs": {"size": 1}}}, "keyword arguments"),
        ("numpy_envs:Lifespans", {"gym": {"wrappers": ["builtins:print"]}}, "not a subclass"),
        ("builtins:print", {}, "not the class"),
        ("probes:Constant", {}, "not the class"),
        ("nmmo", {"gym": {"kwargs": {"CURRICULUM_FILE_PATH": "tasks.pkl"}}}, "arbitrary code"),
        ("json", {}, "neither"),
        ("classic/connect_five-v1", {}, "Cannot make"),
    ],
)
def test_invalid_settings_are_rejected(name, settings, message):
    with pytest.raises(UsageError, match=message):
        open_env(name, **settings)


@pytest.mark.slow
def test_each_behavior_learns_and_loads_with_its_spaces():
    directory, summary = train(
        "numpy_envs:Lifespans", backend="pettingzoo", total_steps=3000, rollout=256, batch_size=64
    )
    assert summary["behaviors"]["bee"]["mean_return"] == 2 + 1
    assert {row["behavior"] for row in read_sheet(directory)} == {"ant", "bee"}
    assert unigym.load(directory, "bee")(np.array([500, 2, 1]), [1, 1, 1]) == 2


@pytest.mark.slow
def test_cli_trains_and_records_a_video():
    assert run_cli("--pettingzoo", CONNECT_FOUR, "--total-steps", 200, "--set", "evaluation.episodes=0") == 0
    options = ["--set", "gym.kwargs.screen_scaling=1", "--gym-agents", 1, "--record", "video.gif", "--max-episode", 2]
    assert run_cli("--pettingzoo", CONNECT_FOUR, "--inference", *options) == 0
    assert Path("video.gif").stat().st_size and len(list_runs()) == 1


def test_sensor_transforms_copy_from_a_reused_array():
    sensors = {"observation": None, "agent_index": {"source": "observation", "columns": [1], "one_hot": [0, 1, 3]}}
    with open_env("numpy_envs:Lifespans", gym={"sensors": sensors}) as env:
        ended, deciding = run_steps(env, 4)[4]["ant"]
    assert [array.tolist() for array in ended.obs] == [[[10, 0, 4], [10, 3, 4]], [[1, 0, 0], [0, 0, 1]]]
    assert deciding.obs[1].tolist() == [[1, 0, 0], [0, 1, 0]]


def test_state_may_contain_nan_but_not_change_size(monkeypatch):
    monkeypatch.setattr(numpy_envs.Lifespans, "state", lambda env: [1, np.nan])
    with open_env("numpy_envs:Lifespans", needs_state=True) as env:
        assert run_steps(env, 1)[-1]["ant"].deciding.team.state[0].tolist() == [1, 0]
    monkeypatch.setattr(numpy_envs.Lifespans, "state", lambda env: [1] * len(env.agents))
    with (
        open_env("numpy_envs:Lifespans", needs_state=True) as env,
        pytest.raises(UnigymError, match=r"pettingzoo\.state=false"),
    ):
        run_steps(env, 4)


@pytest.mark.parametrize("name", [CONNECT_FOUR, "classic/connect_four-v3"])
def test_preset_applies_to_module_and_registry_ids(name):
    assert Config([Layer("test", {"backend": "pettingzoo", "gym": {"id": name}})]).has_opponents


def test_rewards_accumulate_while_a_parallel_agent_skips_steps():
    with open_env("numpy_envs:SkippingAgents") as env:
        history = run_steps(env, 3)
    assert list_events(history, "ant", 0) == [
        (0, "reset", 0),
        (2, "decision", 3),
        (3, "terminated", 2),
        (3, "reset", 0),
    ]
    assert list_events(history, "ant", 1) == [(1, "reset", 0), (2, "decision", 2), (3, "terminated", 2)]


MASKS = {"ant_0": [1, 0, 0], "ant_1": [0, 1, 1]}


@pytest.mark.parametrize(
    ("action_masks", "expected"),
    [
        (lambda env, agent: MASKS[agent], [*MASKS.values()]),
        (lambda env: MASKS, [*MASKS.values()]),
        (MASKS, [*MASKS.values()]),
        (np.array([*MASKS.values()]), [*MASKS.values()]),
        (lambda env: np.int8([1, 1, 0]), [[1, 1, 0]] * 2),
        (np.int8([1, 1, 0]), [[1, 1, 0]] * 2),
    ],
)
def test_action_masks_as_a_method_or_attribute(action_masks, expected):
    masked = type("Masked", (numpy_envs.Lifespans,), {"action_masks": action_masks})
    with open_env("custom", factory=lambda: masked(dict.fromkeys(MASKS, (0, 4)))) as env:
        assert [steps["ant"].deciding.mask.tolist() for steps in run_steps(env, 1)] == [expected] * 2


@pytest.mark.parametrize("is_parallel", [False, True])
def test_action_masks_of_the_selected_agent(is_parallel):
    from mpe2 import simple_spread_v4

    def make_env():
        env = simple_spread_v4.env(N=2)
        unwrapped = env.unwrapped
        unwrapped.action_masks = lambda: np.arange(5) == unwrapped.possible_agents.index(unwrapped.agent_selection)
        return pettingzoo.utils.aec_to_parallel(env) if is_parallel else env

    with open_env("custom", factory=make_env) as env:
        for steps in run_steps(env, 3):
            assert steps["agent"].deciding.mask.argmax(1).tolist() == steps["agent"].deciding.slot.tolist()
            assert (steps["agent"].deciding.mask.sum(1) == 1).all()
