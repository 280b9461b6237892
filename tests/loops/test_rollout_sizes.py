"""The number of steps after which an on-policy learner updates."""

import numpy as np
import pytest
from settings_files import load_config

from unigym.algorithms.auxiliary.objectives import AuxiliaryObjectives
from unigym.core.types import NO_ROWS, Rows, Sensor, Spec, Step
from unigym.loops.agent import Agent
from unigym.loops.learners.on_policy import OnPolicyLearner
from unigym.loops.models import create_model
from unigym.loops.progress import BehaviorProgress
from unigym.loops.runners import ExplorationRunner


def build_learner(text):
    config = load_config(text, "--set", "warmup_steps=0")
    spec = Spec((Sensor("x", "vector", (1,)),), 2, (3, 2))
    model, rng = create_model("A", spec, config.get_behavior_config("A", spec), config.run), np.random.default_rng(0)
    learner = OnPolicyLearner(model, AuxiliaryObjectives(model, rng), BehaviorProgress(), rng)
    learner.end_warm_up()
    return learner


def count_steps_until_update(learner, episode_length=1000, agent_count=16):
    agent = Agent(ExplorationRunner(learner.model, learner.progress, learner.rng), learner.writer)
    update_count = learner.update_count
    for step in range(1000):
        zeros, flags = np.zeros(agent_count, np.float32), np.zeros(agent_count, bool)
        rows = Rows(np.arange(agent_count), (zeros[:, None],), zeros, flags, flags, np.ones((agent_count, 5), bool))
        is_first = step % episode_length == 0
        agent.observe(Step(rows if is_first and step else NO_ROWS, rows._replace(first=flags | is_first)))
        agent.act(rows)
        learner.run_updates(lambda: False)
        if learner.update_count > update_count:
            return step
    raise AssertionError("no update in 1000 steps")


SMALL_BUFFER_CONFIG = (
    "behaviors: {A: {time_horizon: 24, hyperparameters: {buffer_size: 64, batch_size: 64, num_epoch: 1}}}"
)


@pytest.mark.parametrize(("episode_length", "expected_steps"), [(1000, 24), (3, 6)])
def test_buffer_size_counts_whole_trajectories(episode_length, expected_steps, capture_results):
    learner = build_learner(SMALL_BUFFER_CONFIG)
    assert learner.settings.per_action_loss
    assert count_steps_until_update(learner, episode_length) == expected_steps
    assert set(capture_results.values()) == {True}
    assert learner.collect_metrics()["policy/shift"] < 0.05


def test_enabling_per_action_loss_on_resume_discards_rows_without_its_log_probs():
    original = build_learner("{rollout: 64, batch_size: 64, hidden: [8]}")
    count_steps_until_update(original)
    resumed = build_learner("{rollout: 64, batch_size: 64, hidden: [8], per_action_loss: true}")
    resumed.load_state_dict(original.state_dict())
    assert (resumed.buffer.storage.pending_indices < 0).all()
    assert count_steps_until_update(resumed) == 8


def test_memory_window_is_not_truncated_by_many_agents():
    learner = build_learner("{rollout: 64, batch_size: 64, epochs: 1, hidden: [8], memory: {size: 4, window: 12}}")
    assert count_steps_until_update(learner) == 12
    state = learner.state_dict()
    state["buffer"]["has_whole_windows"] = False  # as in a migrated format 1 checkpoint
    learner.load_state_dict(state)
    assert learner.buffer.min_horizon == 8
