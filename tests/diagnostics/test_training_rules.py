"""The rules about training, on constructed histories of returns and metrics."""

import numpy as np
import pytest

from unigym.core.types import Sensor, Spec
from unigym.diagnostics.context import BehaviorContext
from unigym.diagnostics.findings import FindingLog
from unigym.diagnostics.monitor import Monitor
from unigym.diagnostics.scores import Progress, ScoreHistory
from unigym.diagnostics.training import find_starvation
from unigym.settings.config import Config
from unigym.settings.layers import Layer

SENSORS = (Sensor("state", "vector", (3,)),)
DISCRETE, CONTINUOUS = Spec(SENSORS, branches=(2,)), Spec(SENSORS, continuous=1)
RISING, FLAT = np.linspace(0, 100, 30), np.zeros(30)
CONVERGED = np.minimum(5 * RISING, 100)
STEPS_PER_GROUP = 4000


def create_context(spec=DISCRETE, settings=None, **attributes):
    config = Config([Layer("test", {"algorithm": "ppo"} | (settings or {}))])
    return BehaviorContext(spec, config.get_behavior_config("agent", spec).settings, **attributes)


def diagnose_history(mean_returns, metrics=None, greedy_score=None, seed=0, **context_options):
    """Return the codes for a run whose episodes have `mean_returns` and a standard deviation of 5."""
    monitor, rng, step = Monitor(), np.random.default_rng(seed), 0
    monitor.rewards.add_rewards(rng.uniform(-1, 1, 10_000))
    for mean_return in mean_returns:
        step += STEPS_PER_GROUP
        monitor.scores.add_returns(step, rng.normal(mean_return, 5, 30))
        monitor.scores.add_evaluation(step, mean_return if greedy_score is None else greedy_score)
        monitor.metrics.add_metrics(metrics or {})
    verdicts = monitor.diagnose_training(create_context(**context_options), Progress(step, 5000, 1, step), max_reward=1)
    return {code for code, message in verdicts.items() if message}


DQN, TD3 = {"settings": {"algorithm": "dqn"}}, {"settings": {"algorithm": "td3"}, "spec": CONTINUOUS}
CASES = [
    (RISING, {}, set()),
    (CONVERGED, {"metrics": {"policy/entropy": 0.001}}, set()),
    (CONVERGED, {"metrics": {"policy/saturation": 1}, "spec": CONTINUOUS}, set()),
    (FLAT, {"metrics": {"policy/entropy": 0.001}, "is_pretrained": True}, set()),
    (FLAT, {"settings": {"self_play": {}}}, set()),
    (CONVERGED, {"target_reward": 110}, set()),
    (RISING, {"metrics": {"loss/critic": 50, "policy/value": 120}, **DQN}, set()),
    (FLAT, {}, {"score_plateau"}),
    (CONVERGED, {"target_reward": 500}, {"score_plateau"}),
    (-RISING, {"metrics": {"policy/entropy": 0.001}}, {"entropy_collapse", "score_plateau"}),
    (-RISING, {"metrics": {"policy/mode_frequency": 1}, **DQN}, {"entropy_collapse", "score_plateau"}),
    (-RISING, {"metrics": {"policy/saturation": 0.5}, **TD3}, {"saturated_action", "score_plateau"}),
    (RISING, {"metrics": {"policy/saturation": 0.9, "policy/entropy": 4}, "spec": CONTINUOUS}, {"saturated_action"}),
    (RISING, {"metrics": {"policy/kl": 0.5}}, {"large_policy_update"}),
    (RISING, {"metrics": {"policy/explained_variance": 0}}, {"uninformative_critic"}),
    (RISING, {"metrics": {"loss/critic": 50, "policy/value": 400}, **DQN}, {"critic_divergence"}),
    (RISING, {"metrics": {"loss/critic": 1e4}}, {"critic_divergence"}),
    ([*RISING, *FLAT[:10]], {}, {"score_collapse"}),
    ([*RISING, 0, 0], {}, set()),
    (CONVERGED, {"greedy_score": 0}, {"greedy_score_gap"}),
    (RISING / 20, {"greedy_score": 100}, {"greedy_score_gap"}),
]


@pytest.mark.parametrize(("mean_returns", "options", "codes"), CASES)
def test_history_has_the_expected_findings(mean_returns, options, codes):
    assert diagnose_history(mean_returns, **options) == codes


def test_noise_alone_is_never_a_collapse():
    assert not any("score_collapse" in diagnose_history(np.zeros(60), seed=seed) for seed in range(20))


def test_score_history_is_bounded_and_keeps_the_totals():
    history, returns = ScoreHistory(), np.random.default_rng(0).normal(size=(300, 25))
    for step, group in enumerate(returns):
        history.add_returns(step, group)
    _, sizes, means, _ = np.transpose(history.group_values)
    assert (len(sizes), sizes[0], sizes.sum()) == (64, 25, returns.size)
    assert sizes @ means == pytest.approx(returns.sum())


def test_starvation_needs_an_unusual_replay_ratio():
    assert find_starvation(create_context(), 95, 5) is None
    assert "95% of the time" in find_starvation(create_context(settings={"epochs": 100}), 95, 5)
    assert find_starvation(create_context(settings={"epochs": 100}), 50, 50) is None


def test_finding_is_printed_once_and_can_be_withdrawn(caplog):
    findings = FindingLog()
    for step, message, active_steps in [(1, "first", [1]), (2, "again", [1]), (3, None, []), (4, "back", [4])]:
        findings.apply_verdicts("agent", step, {"code": message})
        assert [finding["step"] for finding in findings.active] == active_steps
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == [
        "agent, step 1 [code]: first"
    ]
