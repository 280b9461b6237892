"""The centralized algorithms, on environments with known optimal returns."""

import itertools

import mock_unity
import numpy as np
import onnxruntime
import pytest
import team_probes
import torch
from helpers import read_latest_checkpoint, train

import unigym
from unigym.algorithms import algorithms
from unigym.algorithms.rewards import reward_modules
from unigym.algorithms.rewards.base import Reward
from unigym.algorithms.team_base import CentralizedAlgorithm
from unigym.buffers.batches import gather_transitions
from unigym.checkpoints import files
from unigym.core.batch import Batch, EncoderInput
from unigym.core.errors import UsageError
from unigym.loops.learners.on_policy import OnPolicyLearner
from unigym.loops.learners.team import TeamLearner
from unigym.loops.learners.team_member import TeamMember
from unigym.loops.models import load_model
from unigym.settings.run import RunSettings

ALGORITHM_NAMES = [name for name in algorithms if issubclass(algorithms[name], CentralizedAlgorithm)]
REPRESENTATIVE_NAMES = ["ma_ppo", "poca", "ma_td3", "qmix"]  # one per algorithm class
FAST_SETTINGS = {"hidden": [32, 32], "warmup_steps": 256, "batch_size": 128, "rollout": 512, "learning_rate": 3e-3}
FAST_SETTINGS |= {"steps_per_update": 16, "epsilon_steps": 2000}


def build_fast_settings(name, **settings):
    return {
        key: value for key, value in FAST_SETTINGS.items() if key in algorithms[name].Settings.model_fields
    } | settings


def train_on_probe(probe, name, gym=None, **settings):
    evaluation = {"episodes": 16, "confirm": 32, "interval": 1000}
    gym = {"id": f"team_probes:{probe}", "copies": 16} | (gym or {})
    return train(
        None, name, backend="pettingzoo", gym=gym, **build_fast_settings(name, evaluation=evaluation) | settings
    )


def train_on_scene(name, algorithm, options=None, unity=None, **settings):
    unity = {"build": mock_unity.create_build("build", name, **options or {})} | (unity or {})
    return train(
        None, algorithm, unity=unity, **build_fast_settings(algorithm, evaluation={"interval": 500}) | settings
    )


def get_mean_returns(result):
    return [behavior["mean_return"] for behavior in result.summary["behaviors"].values()]


def record_instances(monkeypatch, cls):
    """Return a list to which every new instance of `cls` is appended."""
    instances, initialize = [], cls.__init__

    def initialize_and_record(instance, *arguments, **options):
        initialize(instance, *arguments, **options)
        instances.append(instance)

    monkeypatch.setattr(cls, "__init__", initialize_and_record)
    return instances


@pytest.fixture
def teams(monkeypatch):
    return record_instances(monkeypatch, TeamLearner)


class AgentIndexReward(Reward):
    """Returns the reward of `IndexReward`."""

    def forward(self, batch):
        return (batch.seen.obs[0] * torch.arange(3.0)).sum(1)


class MatchingActionReward(Reward):
    """Rewards the action that equals the first observation component."""

    def forward(self, batch):
        return (batch.action.discrete[:, 0] == batch.seen.obs[0][:, 0]).float()


class EarlyTerminationReward(Reward):
    """Rewards termination at the first decision of the `sacrifice` scene."""

    def forward(self, batch):
        return batch.terminal * (batch.seen.obs[0][:, 1] == 0)


@pytest.fixture
def custom_reward_modules(monkeypatch):
    monkeypatch.setattr(
        reward_modules,
        "components",
        reward_modules.components
        | {
            "agent_index": AgentIndexReward,
            "matching_action": MatchingActionReward,
            "early_termination": EarlyTerminationReward,
        },
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ending", "uses_reward_module"),
    [
        *((name, ending, False) for name in REPRESENTATIVE_NAMES for ending in ("truncation", "termination")),
        ("poca", "truncation", True),
        ("ma_ppo", "termination", True),
        ("qmix", "truncation", True),
        ("ma_td3", "termination", True),
    ],
)
def test_member_value_matches_individual_or_shared_reward(
    name, ending, uses_reward_module, teams, custom_reward_modules
):
    length, effective_horizon, step_count = (10**9, 2.5, 5000) if ending == "truncation" else (1, 1, 2500)
    settings = {"gamma": 0.6, "max_step": 2, "total_steps": step_count, "evaluation": {"episodes": 0}}
    settings |= {"reward_scale": 0, "rewards": {"agent_index": {}}} if uses_reward_module else {}
    settings |= {"learning_rate": 0.01, "learning_rate_schedule": "linear"}
    settings |= {"tau": 0.5, "steps_per_update": 32} if name in ("ma_td3", "qmix") else {"rollout": 256}
    train_on_probe("IndexReward", name, {"kwargs": {"length": length}}, **settings)
    learner = teams[-1].learner
    arrays = gather_transitions(learner.buffer.storage, np.array([0]), 1, 1, 1)
    batch = Batch({key: torch.as_tensor(array) for key, array in arrays.items()})
    algorithm = learner.algorithm
    with torch.no_grad():
        if name == "qmix":
            value = compute_greedy_team_q_value(algorithm, batch)
        elif name == "ma_td3":
            value = algorithm.compute_next_q_values(Batch(batch.tensors | copy_as_next_observations(batch))).amin(0)
        else:
            value = algorithm.returns.denormalize(algorithm.predict_values(batch.seen))
    expected = [3] * value.numel() if algorithm.shares_rewards else [0, 1, 2]
    value /= learner.reward_normalizer.scale
    assert (value.flatten() / effective_horizon).tolist() == pytest.approx(expected, abs=0.15)


def copy_as_next_observations(batch):
    return {f"next_{key}": tensor for key, tensor in batch.tensors.items() if key.startswith(("obs", "mask"))}


def compute_greedy_team_q_value(algorithm, batch):
    team = algorithm.encoder(batch.seen)
    return algorithm.mixer(team, team.join_roles([algorithm.actors[0](team.roles[0].features).amax((1, 2, 3))]))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "expected_return"), [("qmix", 8), ("vdn", 7)])
def test_qmix_solves_two_step_game_and_vdn_does_not(name, expected_return):
    result = train_on_probe("TwoStep", name, epsilon=1, n_step=1, total_steps=6000)
    assert get_mean_returns(result) == [expected_return / 2] * 2


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in ALGORITHM_NAMES if "hybrid" in algorithms[name].actions])
def test_heterogeneous_behaviors_learn_to_communicate_and_export_separately(name, capture_results):
    run_directory, summary = train_on_probe("SpeakerListener", name, target_reward=1, total_steps=60_000)
    assert summary["stopped_by"] == "target"
    assert set(capture_results.values()) == {True}
    listener, speaker = (onnxruntime.InferenceSession(path) for path in unigym.export(run_directory))
    inputs = {"obs_0": np.eye(2, dtype="f"), "action_masks": np.ones((2, 2), "f")}
    (messages,) = speaker.run(["deterministic_discrete_actions"], inputs)
    (listener_actions,) = listener.run(
        ["deterministic_continuous_actions"], {"obs_0": np.eye(3, dtype="f")[messages[:, 0]]}
    )
    assert listener_actions[0] <= 0 < listener_actions[1]


@pytest.mark.slow
def test_per_action_loss_is_captured_and_learns_across_action_types(capture_results):
    _, summary = train_on_probe("SpeakerListener", "poca", per_action_loss=True, target_reward=1, total_steps=60_000)
    assert summary["stopped_by"] == "target"
    assert set(capture_results.values()) == {True}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "poca"])
def test_whole_trajectories_keep_each_module_reward_once(name, custom_reward_modules, monkeypatch):
    rewards, compute_targets = [], OnPolicyLearner.compute_targets

    def record_rewards(learner, rollout, indices):
        rewards.append(rollout.reward[rollout.next_indices[indices]])
        return compute_targets(learner, rollout, indices)

    def stagger_episode(env, seed=None, options=None, reset=team_probes.IndexReward.reset):
        env.length = 3 + next(counter) % 11
        return reset(env)

    counter = itertools.count()
    monkeypatch.setattr(OnPolicyLearner, "compute_targets", record_rewards)
    monkeypatch.setattr(team_probes.IndexReward, "reset", stagger_episode)
    settings = {"whole_trajectories": True, "horizon": 6, "min_horizon": 1, "rollout": 128, "epochs": 1}
    train_on_probe(
        "IndexReward",
        name,
        reward_scale=0,
        rewards={"agent_index": {}},
        total_steps=1500,
        evaluation={"episodes": 0},
        **settings,
    )
    assert len(rewards) > 3
    for reward in rewards:  # the three members are rewarded 0, 1 and 2
        assert reward.mean() == pytest.approx(3 if name == "poca" else 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", REPRESENTATIVE_NAMES)
def test_members_learn_with_memory(name, capture_results):
    memory = {"size": 16, "window": 3}
    assert (
        train_on_probe("BitRecall", name, memory=memory, target_reward=1, total_steps=80_000).summary["stopped_by"]
        == "target"
    )
    assert set(capture_results.values()) == {True}


@pytest.mark.slow
@pytest.mark.parametrize("name", REPRESENTATIVE_NAMES)
def test_member_terminates_early_for_later_group_reward(name):
    # The return is -0.2 for the member that terminates early and 1 for the other. If neither does, both are 0.
    assert train_on_scene("sacrifice", name, target_reward=0.36, total_steps=30_000).summary["stopped_by"] == "target"


@pytest.mark.slow
def test_independent_ppo_ignores_posthumous_group_reward():
    assert get_mean_returns(train_on_scene("sacrifice", "ppo", total_steps=5000))[0] < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", REPRESENTATIVE_NAMES)
def test_members_with_asynchronous_decisions_learn(name, teams):
    assert train_on_scene("relay", name, target_reward=0.9, total_steps=30_000).summary["stopped_by"] == "target"
    assert len(teams[-1].roles) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "name", "module", "expected"),
    [
        ("ma_ppo", "relay", "matching_action", {(1, 0): 1, (0, 1): 0}),
        ("poca", "sacrifice", "early_termination", {(1, 0, 0): 1}),
    ],
    ids=["asynchronous decisions", "termination"],
)
def test_reward_module_rewards_each_member_for_its_transitions(
    algorithm, name, module, expected, custom_reward_modules
):
    run_directory, summary = train_on_scene(name, algorithm, reward_scale=0, rewards={module: {}}, total_steps=3000)
    for behavior in summary["behaviors"]:
        policy = load_model(files.read_latest_checkpoints(run_directory)[behavior], RunSettings()).algorithm
        inputs = EncoderInput((torch.tensor(list(expected), dtype=torch.float32),), torch.zeros(0))
        probs = policy.actor(policy.encoder(inputs), torch.ones(len(expected), 2, dtype=torch.bool)).discrete.probs
        assert probs[:, 0, 1].tolist() == pytest.approx(list(expected.values()), abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "imitation_settings"),
    [("ma_ppo", {"cloning": {"warm_start": 0}}), ("poca", {"rewards": {"gail": {}}, "cloning": None})],
)
def test_growing_team_imitates_expert_across_resume(name, imitation_settings, teams):
    def get_imitation_state():
        state = teams[-1].roles[0].objectives.state_dict()
        return state.get("cloning") or state["reward_modules"]["gail"]

    expert, _ = train_on_probe("GrowingTeam", "ppo", target_reward=1, total_steps=20_000)
    train_on_probe("GrowingTeam", name, demo=expert, reward_scale=0, total_steps=1000, **imitation_settings)
    saved_state = get_imitation_state()
    unigym.train(resume=True)
    torch.testing.assert_close(get_imitation_state(), saved_state)
    result = unigym.train(resume=True, total_steps=5000)
    assert (teams[-1].team_spec.member_count, get_mean_returns(result)) == (3, [1])


@pytest.mark.slow
def test_cloning_decays_by_member_steps_while_team_grows(teams, caplog):
    expert, _ = train_on_probe("GrowingTeam", "ppo", total_steps=200)
    run_directory, _ = train_on_probe(
        "GrowingTeam", "poca", demo=expert, cloning={"warm_start": 1, "steps": 4000}, total_steps=2256, rollout=4096
    )
    assert teams[-1].team_spec.member_count == 3
    assert teams[-1].roles[0].objectives.cloning.get_strength() == pytest.approx(0.5, abs=0.02)
    unigym.export(run_directory)
    assert "get_imitation_state nothing" not in caplog.text  # the cloning warm start counts as training


def test_overridden_teammate_settings_are_logged(caplog):
    train_on_probe("SpeakerListener", "poca", total_steps=100, behaviors={"listener": {}, "speaker": {"gamma": 0.5}})
    assert "one gamma, so speaker takes 0.99" in caplog.text


@pytest.mark.slow
def test_single_agent_is_accepted_only_by_poca():
    assert train("CartPole-v1", "poca", target_reward=200).summary["stopped_by"] == "target"
    for name, alternative in {"ma_ppo": "ppo", "ma_ddpg": "ddpg", "vdn": "dqn"}.items():
        with pytest.raises(UsageError, match=f"no teammates. Use {alternative}\\."):
            train("CartPole-v1", name)
    with pytest.raises(UsageError, match=r"no teammates. Use ppo\. .*area_size"):
        train_on_scene("ball", "ma_ppo")


@pytest.mark.slow
def test_area_size_defines_teams(teams):
    train_on_scene("ball", "ma_ppo", unity={"area_size": 3}, total_steps=1000)
    assert teams[-1].team_spec.member_count == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["poca", "qmix"])
def test_team_state_is_restored_by_resume_and_load(name, teams):
    run_directory, _ = train_on_probe("TwoStep", name, total_steps=1000)
    saved = read_latest_checkpoint(run_directory, "first")
    row_count = len(teams[-1].learner.buffer.storage)
    unigym.train(resume=True, total_steps=1040, **{"qmix": {"steps_per_update": 1000}}.get(name, {}))
    weights = teams[-1].get_weights()["weights"]
    assert all(torch.equal(weights[key], tensor) for key, tensor in saved["team"]["weights"].items())
    assert len(teams[-1].learner.buffer.storage) > row_count
    assert read_latest_checkpoint(run_directory, "first")["updates"] == saved["updates"] > 0
    train_on_probe("TwoStep", name, load=run_directory, total_steps=64)
    best_weights = files.read_best_models(run_directory)["first"].team["weights"]
    weights = teams[-1].get_weights()["weights"]
    assert all(torch.equal(weights[key], best_weights[key]) for key in weights if key.endswith(".weight"))


def test_resume_during_warm_up_restores_member_rng(monkeypatch):
    members = record_instances(monkeypatch, TeamMember)
    train_on_probe("TwoStep", "qmix", total_steps=200, warmup_steps=1000)
    saved_rng_states = [member.rng.bit_generator.state for member in members[-2:]]
    unigym.train(resume=True)  # the budget is spent, so this takes no step
    assert len(members) == 4
    assert [member.rng.bit_generator.state for member in members[-2:]] == saved_rng_states


@pytest.mark.slow
def test_evaluation_uses_current_weights_after_team_grows(teams):
    result = train_on_probe("GrowingTeam", "ma_ppo", rollout=1536, total_steps=7000, evaluation={"interval": 400})
    assert (teams[-1].team_spec.member_count, get_mean_returns(result)) == (3, [1])
