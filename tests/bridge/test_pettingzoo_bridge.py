"""`make_parallel_env` against the mock player."""

from collections import Counter

import pytest
from mock_unity.harness import MockBuild
from pettingzoo.test import parallel_api_test, parallel_seed_test

import unigym
from unigym.core.errors import UsageError


def play_episode(env, policy):
    """Return each agent's return, and the flags (terminated, truncated) of its last step."""
    returns, flags = Counter(), {}
    observations, infos = env.reset()
    while env.agents:
        actions = {name: policy(name, observations[name]) for name in env.agents if infos[name]["needs_action"]}
        observations, rewards, terminations, truncations, infos = env.step(actions)
        assert all(observations[name] in env.observation_space(name) for name in observations)
        returns.update(rewards)
        flags |= {name: (terminations[name], truncations[name]) for name in terminations}
    return returns, flags


def match_targets(name, observation):
    if name.startswith("Chooser"):
        return [observation[:3].argmax(), observation[3:].argmax()]
    return (
        observation
        if name.startswith("Late")
        else {"continuous": observation[:1], "discrete": observation[1:].argmax()}
    )


@pytest.mark.filterwarnings("error")
def test_behaviors_with_different_periods_pass_the_api_test_and_reach_the_optimum(tmp_path):
    with unigym.make_parallel_env(MockBuild(tmp_path, "zoo", agents=2, late=60).executable) as env:
        assert env.possible_agents == [
            f"{name}_{index}" for name in ("Chooser_team0", "Hybrid Agent_team1") for index in (0, 1)
        ]
        parallel_api_test(env)
        for _ in range(10):
            returns, _ = play_episode(env, match_targets)
        assert returns == pytest.approx(dict.fromkeys(env.possible_agents, 1)) and "Late_team0_1" in returns
        env.reset()
        with pytest.raises(UsageError, match="'Chooser_team0_0' requests a decision"):
            env.step({})


@pytest.mark.slow
def test_seeded_episodes_repeat(tmp_path):
    build = MockBuild(tmp_path, "relay", groups=2)
    parallel_seed_test(lambda: unigym.make_parallel_env(build.executable))


def test_spawned_agents_join_and_vanished_ones_are_truncated(tmp_path, caplog):
    """The player crashes on a masked action, so the default actions of the surplus agents must be allowed ones."""
    build = MockBuild(tmp_path, "swarm", agents=8, disable_probability=0.3)
    with unigym.make_parallel_env(build.executable, seed=1, max_agents=30, max_idle_steps=40) as env:
        returns, flags = play_episode(env, lambda _, observation: observation[:4].argmax())
    # An agent that vanishes does not report its last reward.
    assert len(returns) == 30 and {(returns[name], *flags[name]) for name in returns} == {
        (1, True, False),
        (0.75, False, True),
    }
    assert caplog.text.count("increase max_agents") == 1


def test_respawned_agents_keep_their_names_and_group_rewards_are_included(tmp_path):
    with unigym.make_parallel_env(MockBuild(tmp_path, "sacrifice", groups=2).executable) as env:
        for _ in range(3):
            returns, _ = play_episode(env, lambda *_: 1)
            assert [returns[name] for name in env.possible_agents] == pytest.approx([-0.2, 1, -0.2, 1])
        assert [env.reset()[1][name]["group_id"] for name in env.possible_agents] == [1, 1, 2, 2]
