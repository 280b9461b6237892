"""Scores: their precision, their independence of the choice of the best model, and their cost."""

import gymnasium
import mock_unity
import numpy as np
import probes
import pytest
from helpers import have_same_weights, read_sheet, run_cli, train

import unigym
from unigym.checkpoints.files import read_best_models
from unigym.core.scores import Score

SMALL = {"rollout": 256, "batch_size": 256, "epochs": 2, "hidden": [8], "quiet": True}


@pytest.fixture
def shorten_final_evaluation():
    """Keep the default length."""


class CoinFlip(probes.Probe):
    """Every policy is worth 0, with a standard deviation of 1."""

    def compute_reward(self, action):
        return self.np_random.choice([-1.0, 1.0])


class Bonus(probes.Constant):
    """The return is `bonus` plus the parameter `extra`, and the episode succeeds if that is positive."""

    def __init__(self, bonus=0):
        super().__init__(length=1)
        self.bonus = bonus

    def compute_reward(self, action):
        return self.bonus + self.options.get("extra", 0)

    def get_info(self):
        return {"is_success": self.compute_reward(None) > 0}


def test_standard_error_counts_shared_episodes_once():
    assert Score.from_returns([1, 3]) == (2, 1, 2)
    assert Score.from_returns([1, 1, 3, 3], independent_count=2) == (2, 1, 2)


def test_the_best_return_of_a_noisy_task_is_not_the_luckiest_evaluation():
    _, summary = train(CoinFlip, total_steps=4000, evaluation={"interval": 100}, **SMALL)
    result = summary["behaviors"]["agent"]
    assert max(score for *_, score in summary["evaluations"]) >= 0.6
    assert result["episode_count"] >= 400
    assert result["standard_error"] == pytest.approx(result["episode_count"] ** -0.5, rel=0.02)
    assert max(abs(result["mean_return"]), abs(result["best_return"])) < 3 * result["standard_error"]


def test_a_noiseless_task_gets_few_episodes():
    _, summary = train(Bonus, total_steps=300, **SMALL)
    assert summary["behaviors"]["agent"]["episode_count"] == 20


def test_an_earlier_best_model_is_kept_and_scored_without_changing_the_latest():
    class Reversal(probes.Probe):
        """Training rewards reverse, and evaluation rewards do not."""

        def __init__(self, reversal_step=10**9):
            super().__init__()
            self.remaining_step_count = reversal_step

        def compute_reward(self, action):
            self.remaining_step_count -= 1
            return super().compute_reward(action) * (1 if self.remaining_step_count > 0 else -1)

    settings = SMALL | {
        "total_steps": 3000,
        "learning_rate": 0.01,
        "gym": {"copies": 4, "kwargs": {"reversal_step": 200}},
    }
    evaluation = {"interval": 500, "kwargs": {"reversal_step": 10**9}}
    run, summary = train(Reversal, evaluation=evaluation, **settings)
    result = summary["behaviors"]["agent"]
    assert (result["mean_return"], result["best_return"], result["greedy_return"]) == (0, 1, 1)
    assert 0.5 < result["stochastic_return"] < 1
    assert read_best_models(run)["agent"].steps < 3000
    assert have_same_weights(run, train(Reversal, evaluation={"episodes": 0}, **settings).folder)


@pytest.mark.parametrize(
    "settings",
    [
        {"evaluation": {"kwargs": {"bonus": 2}}},
        {"evaluation": {"parameters": {"extra": 2}}},
        {"evaluation_env": lambda: Bonus(2)},
        {"evaluation_env": Bonus(2)},
    ],
)
def test_held_out_evaluation_and_its_success_rate(settings):
    run, summary = train(Bonus, total_steps=32, **SMALL, **settings)
    assert {row["return"] for row in read_sheet(run)} == {0}
    assert summary["behaviors"]["agent"].items() >= {"mean_return": 2, "success_rate": 1}.items()


def test_a_second_unity_build_is_a_held_out_environment():
    training, held_out = (mock_unity.create_build(f"clock{length}", "clock", length=length) for length in (2, 3))
    _, summary = train(None, unity={"build": training}, evaluation={"env": str(held_out)}, total_steps=40, **SMALL)
    assert summary["behaviors"]["Clock?team=0"]["mean_return"] == 3


def test_unity_reports_greedy_and_stochastic_scores(caplog):
    _, summary = train(None, unity={"build": mock_unity.create_build("build", "parameters")}, total_steps=200, **SMALL)
    result = summary["behaviors"]["Target?team=0"]
    assert result["greedy_return"] == pytest.approx(0.5, abs=0.01)
    assert result["stochastic_return"] == result["best_return"] < 0.45
    assert "with sampled ones" in caplog.text
    assert result["best_return"] != result["mean_return"]  # which is from training episodes


def test_evaluate_gives_short_and_long_episodes_equal_quotas():
    run, _ = train(probes.Counting, total_steps=32, **SMALL)
    evaluation = unigym.evaluate(run, probes.Counting, episodes=32, seed=3)
    assert np.array_equal(evaluation.returns, evaluation.lengths) and len(evaluation.returns) == 32
    assert np.bincount(evaluation.lengths)[[3, 5]].tolist() == [16, 16]
    assert (evaluation.mean_return, evaluation.success_rate) == (4, None)


def test_evaluate_takes_a_policy_and_an_instance_and_follows_its_seed():
    policy = unigym.load(train("CartPole-v1", total_steps=32, **SMALL).folder)
    first, second, other = (unigym.evaluate(policy, episodes=8, deterministic=False, seed=seed) for seed in (1, 1, 2))
    assert first.returns.tolist() == second.returns.tolist() != other.returns.tolist()
    assert unigym.evaluate(policy, gymnasium.make("CartPole-v1", max_episode_steps=3), episodes=2).mean_return == 3


def test_max_seconds_stops_each_start_and_the_summary_records_the_versions():
    for is_resume in (False, True):
        _, summary = train(probes.Probe, max_seconds=0.3, resume=is_resume, evaluation={"episodes": 0}, **SMALL)
        assert summary["stopped_by"] == "seconds"
    assert summary["seconds"] >= 0.6
    assert summary["versions"]["gymnasium"] == gymnasium.__version__ and summary["command"]


def test_the_terminal_starts_with_a_few_lines_and_quiet_prints_none(capsys):
    arguments = ("-g", "CartPole-v1", "--total-steps", 32, "--set", "clip=0.3")
    assert run_cli(*arguments) == 0
    output = capsys.readouterr().out
    assert len(output.splitlines()) <= 12
    assert all(text in output for text in ("vector 4 -> discrete [2]", "Preset: CartPole-v1", "clip=0.3", "on cpu"))
    assert "epochs=8" in output and "batch_size" not in output
    assert run_cli(*arguments, "--quiet") == 0
    assert not capsys.readouterr().out


def test_final_scoring_ends_in_a_scene_whose_agents_keep_spawning():
    _, summary = train(None, unity={"build": mock_unity.create_build("build", "swarm")}, total_steps=600, **SMALL)
    (result,) = summary["behaviors"].values()
    assert 0 <= result["greedy_return"] <= 1


class Endless(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, reward=1.0):
        self.reward = reward

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.reward, False, False, {}


def test_evaluation_may_have_a_longer_time_limit_than_training():
    _, summary = train(Endless, total_steps=200, max_step=10, evaluation={"max_step": 30})
    assert summary["behaviors"]["agent"]["mean_return"] == 30


def test_offline_algorithm_is_evaluated_with_the_held_out_arguments():
    expert, _ = train(Endless, name="expert", total_steps=16, max_step=5, evaluation={"episodes": 0})
    settings = {"demo": expert, "demo_episodes": 2, "total_steps": 8, "max_step": 5}
    _, summary = train(Endless, "bc", evaluation={"kwargs": {"reward": 10}}, **settings)
    assert summary["behaviors"]["agent"]["mean_return"] == 50
