"""Learning from demonstrations: cloning, offline algorithms and imitation rewards."""

from functools import partial

import numpy as np
import probes
import pytest
import torch
from demo_probes import EVALUATED, SMALL, SPECS, create_cue_recordings, create_episode
from helpers import have_same_weights, read_episodes, read_latest_checkpoint, train

import unigym
from unigym.checkpoints.files import read_latest_checkpoints
from unigym.core.batch import EncoderInput
from unigym.core.types import Sensor, Spec
from unigym.loops.models import load_model
from unigym.settings.run import RunSettings


class InvertedRewardProbe(probes.Probe):
    """Rewards the opposite of the demonstrations, so only a learner that ignores its rewards follows them."""

    def compute_reward(self, action):
        return 1 - super().compute_reward(action)


def is_following_cue(run_directory):
    policy = unigym.load(next((run_directory / "agent").glob("checkpoint-*.pt")))
    return all((np.hstack([*np.atleast_1d(policy(np.float32([cue])))]) > 0).all() == cue for cue in (0, 1))


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("sqil", "discrete", {}),
        ("gail", "continuous", {}),
        ("ppo", "discrete", {"rewards": {"gail": {}}, "reward_scale": 0, "rollout": 64}),
        ("trpo", "continuous", {"reward_scale": 0, "cloning": {"warm_start": 0, "strength": 5}, "rollout": 64}),
        ("dqn", "discrete", {"reward_scale": 0, "cloning": {"warm_start": 0}, "epsilon_steps": 0}),
        ("td3", "continuous", {"reward_scale": 0, "cloning": {"warm_start": 0}}),
    ],
)
@pytest.mark.slow
def test_imitation_ignores_the_environment_reward_but_logs_it(name, kind, settings, mock_demo):
    settings = SMALL | {"demo": mock_demo(create_cue_recordings(kind)), "total_steps": 1000, "gamma": 0.5} | settings
    run_directory, _ = train(partial(InvertedRewardProbe, kind), name, evaluation={"episodes": 0}, **settings)
    assert is_following_cue(run_directory)
    returns = [row[2] for row in read_episodes(run_directory)]
    assert set(returns) == {0, 1}
    assert np.mean(returns[-100:]) < 0.4


@pytest.mark.parametrize(("name", "settings"), [("ppo", {}), ("dqfd", {"pretrain": 200})])
@pytest.mark.slow
def test_warm_start_clones_before_training(name, settings, mock_demo):
    run_directory, _ = train(
        probes.Probe, name, demo=mock_demo(create_cue_recordings("discrete")), total_steps=48, **SMALL | settings
    )
    assert is_following_cue(run_directory)


@pytest.mark.slow
def test_on_policy_algorithm_loads_a_cloned_run(mock_demo):
    cloned, _ = train(probes.Probe, "bc", demo=mock_demo(create_cue_recordings("discrete")), total_steps=200, **SMALL)
    run_directory, _ = train(probes.Probe, "ppo", load=cloned, total_steps=16)
    assert is_following_cue(run_directory)


@pytest.mark.parametrize(
    ("name", "kind"), [("cql", "discrete"), ("cql", "continuous"), ("cql", "hybrid"), ("td3_bc", "continuous")]
)
@pytest.mark.slow
def test_offline_rl_outperforms_mostly_wrong_data(name, kind, mock_demo):
    settings = EVALUATED | {"demo": mock_demo(create_cue_recordings(kind, correct_fraction=0.3)), "total_steps": 1000}
    settings |= {"conservatism": 0.2} if name == "cql" else {}
    assert train(partial(probes.Probe, kind), name, **settings).summary["stopped_by"] == "target"


@pytest.mark.slow
def test_cloning_reproduces_mostly_wrong_data(mock_demo):
    _, summary = train(
        probes.Probe,
        "bc",
        demo=mock_demo(create_cue_recordings("discrete", correct_fraction=0.3)),
        total_steps=400,
        **EVALUATED,
    )
    assert summary["behaviors"]["agent"]["mean_return"] == 0


@pytest.mark.parametrize(("terminal", "value"), [(False, 5), (True, 1)], ids=["truncation", "termination"])
@pytest.mark.slow
def test_only_termination_in_the_data_stops_bootstrapping(terminal, value, mock_demo):
    demo = mock_demo([create_episode(SPECS["discrete"], [[1], [1]], [action], [1], terminal) for action in (0, 1)])
    settings = {"gamma": 0.8, "tau": 0.5, "learning_rate": 0.01, "learning_rate_schedule": "linear"}
    run_directory, _ = train(None, "cql", demo=demo, total_steps=400, **SMALL | settings)
    algorithm = load_model(read_latest_checkpoints(run_directory)["agent"], RunSettings(device="cpu")).algorithm
    table = algorithm.critics.compute_branch_values(
        algorithm.encoder(EncoderInput((torch.ones(1, 1),), torch.zeros(1, 0))), torch.zeros(1, 0)
    )
    assert table.mean().item() == pytest.approx(value, rel=0.05)


@pytest.mark.slow
def test_cloning_propagates_memory_across_windows(mock_demo):
    """The cue is needed in the second window, whose recurrent state the recordings lack."""
    observations = [[[2 * cue - 1, 0], [0, 1], [0, 2], [0, 2]] for cue in (0, 1)]
    spec = Spec((Sensor("", "vector", (2,)),), 0, (2,))
    demo = mock_demo([create_episode(spec, observations[cue], [cue, cue, cue], [0, 0, 1]) for cue in (0, 1)])
    settings = EVALUATED | {"memory": {"size": 16, "window": 2}, "total_steps": 1000, "learning_rate": 0.01}
    assert train(probes.Recall, "bc", demo=demo, **settings).summary["stopped_by"] == "target"


@pytest.mark.slow
def test_trex_learns_the_reward_from_the_ranking_alone(mock_demo):
    """At most three of a demonstration's five actions are correct, and its per-step rewards are uninformative."""

    class ActionEchoProbe(probes.Probe):
        length = 5

        def step(self, action):
            return np.float32([action]), float(action), *super().step(action)[2:]

    rng, recordings = np.random.default_rng(0), []
    for count in [0, 1, 2, 3] * 4:
        discrete_actions = rng.permutation(np.arange(5) < count).astype(int)
        recordings.append(
            create_episode(
                SPECS["discrete"], [[0], *discrete_actions[:, None]], discrete_actions, [count**2, 0, 0, 0, 0]
            )
        )
    settings = EVALUATED | {"target_reward": 5, "rollout": 64, "rewards": {"trex": {"pretrain": 100}}, "gamma": 0.5}
    assert (
        train(ActionEchoProbe, "trex", demo=mock_demo(recordings), total_steps=2000, **settings).summary["stopped_by"]
        == "target"
    )


ALL_OBJECTIVES = {
    "rewards": {name: {"hidden": [8], "pretrain": 2, "every": 2, "batch_size": 8} for name in ("gail", "icm", "ngu")}
    | {"trex": {"pretrain": 2, "hidden": [8]}},
    "cloning": {"warm_start": 2, "steps": 150},
    "hidden": [8],
    "batch_size": 16,
    "warmup_steps": 16,
}
RESUME_CASES = [
    ("ppo", "hybrid", ALL_OBJECTIVES | {"rollout": 32, "epochs": 2}),
    ("dqfd", "discrete", ALL_OBJECTIVES | {"pretrain": 4, "prioritized": {}, "memory": {"size": 4, "window": 2}}),
    *((name, "hybrid", {"hidden": [8], "batch_size": 16}) for name in ("bc", "cql", "td3_bc")),
]


@pytest.mark.parametrize(("name", "kind", "settings"), RESUME_CASES, ids=[case[0] for case in RESUME_CASES])
@pytest.mark.slow
def test_resume_is_bit_exact_and_capture_matches_eager(name, kind, settings, mock_demo, capture_results):
    env = partial(probes.Constant, kind, 5)
    settings = settings | {
        "demo": mock_demo(create_cue_recordings(kind, correct_fraction=0.5)),
        "learning_rate_schedule": "constant",
        "max_steps": 160,
    }
    settings |= {"gym": {"copies": 4}, "evaluation": {"episodes": 0}}
    uninterrupted, _ = train(env, name, name="uninterrupted", total_steps=160, **settings)
    train(env, name, name="resumed", total_steps=80, **settings)
    resumed, _ = unigym.train(env, resume=True, name="resumed", total_steps=160)
    assert have_same_weights(uninterrupted, resumed)
    assert set(capture_results.values()) == {True}

    eager_weights = read_latest_checkpoint(train(env, name, total_steps=160, capture=False, **settings).folder)[
        "weights"
    ]
    relative_errors = [
        ((captured - eager_weights[key]) / (1 + captured.abs())).flatten()
        for key, captured in read_latest_checkpoint(uninterrupted)["weights"].items()
    ]
    assert (torch.cat(relative_errors).abs() > 1e-3).float().mean() < 0.02


@pytest.mark.slow
def test_a_run_can_supply_the_demonstrations():
    expert, _ = train(probes.Probe, total_steps=5000, rollout=64, **EVALUATED)
    run_directory, _ = train(probes.Probe, "bc", demo=expert.name, total_steps=200, frames=1, **SMALL)
    assert is_following_cue(run_directory)
