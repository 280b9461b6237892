"""Teams whose members act on rollout workers."""

import numpy as np
import pytest
from collector_probes import read_metric, train_with_probe
from helpers import train
from in_process_workers import delay_one_result, use_in_process_workers

from unigym.buffers.chunks import MemberChunkWriter
from unigym.buffers.team_batcher import MemberRows, TeamBatcher
from unigym.loops.learners.on_policy import OnPolicyLearner

COMMON = "--pettingzoo contests:RandomSkirmish --gym-agents 2 --set evaluation.episodes=0 --set capture=false"


@pytest.fixture
def workers(monkeypatch):
    return use_in_process_workers(monkeypatch)


def test_chunks_give_the_team_rows_of_a_local_collector(workers, monkeypatch):
    """The worker's steps are also written directly to a second team, as a local collector writes them."""
    steps, teams, add, write_actions = [], [], MemberChunkWriter.add, MemberChunkWriter.write_actions

    def record_rows(writer, rows, memory, *, ended):
        add(writer, rows, memory, ended=ended)
        steps.append([writer._get_step_index(), writer, ended, rows, {"memory": memory}])

    def record_actions(writer, rows, outputs):
        write_actions(writer, rows, outputs)
        columns = next(step[4] for step in reversed(steps) if step[3] is rows)
        columns |= {name: outputs[name].copy() for name in outputs if name != "memory"} | {
            "next_memory": outputs["memory"].copy()
        }

    monkeypatch.setattr(MemberChunkWriter, "add", record_rows)
    monkeypatch.setattr(MemberChunkWriter, "write_actions", record_actions)
    arguments = "-a qmix --workers 1 --total-steps 500 --set warmup=policy --set memory.size=4 --set hidden=[4]"
    train_with_probe(f"{COMMON} {arguments}", lambda trainer: teams.append(trainer.learners["red"].team))

    team, writers = teams[-1], workers[0].host.target.writers
    batcher = TeamBatcher(team.batcher.specs, [4, 4], team.team_spec, shares_rewards=True)
    expected = []
    for step_index in range(steps[-1][0]):
        for ended, add_rows in ((True, batcher.add_ended), (False, batcher.add_deciding)):
            members = {
                team.behaviors.index(name): MemberRows(rows, columns)
                for name, writer in writers.items()
                for *key, rows, columns in steps
                if key == [step_index, writer, ended]
            }
            if members and (result := add_rows(members))[0].size:
                expected.append(result)
    storage = team.learner.buffer.storage
    row_count = len(storage)
    assert row_count > 150
    for index, column in enumerate(storage.obs):
        assert np.array_equal(column[:row_count], np.concatenate([rows.obs[index] for rows, _ in expected])[:row_count])
    assert np.array_equal(storage.reward[:row_count], np.concatenate([rows.reward for rows, _ in expected])[:row_count])
    memory = np.concatenate([outputs["memory"] * ~rows.first[:, None] for rows, outputs in expected])
    assert memory.any() and np.array_equal(storage.memory[:row_count], memory[:row_count])


def test_stale_chunk_is_dropped_without_a_false_link(workers):
    def on_step(trainer):
        delay_one_result(workers[0], trainer.collector.receivers["agent"].version)
        team = trainer.learners["agent"].team
        assert team.team_spec.member_count <= 2  # the groups of different workers stay apart
        for storage in (team.learner.buffer.storage, team.roles[0].objectives.storage):
            indices = np.flatnonzero(storage.is_complete(np.arange(len(storage))))
            assert (storage.obs[0][storage.next_indices[indices]] - storage.obs[0][indices] == 1).all()

    arguments = "-a ma_ppo --pettingzoo contests:Counter --gym-agents 2 --workers 2 --total-steps 1500 --set max_lag=2"
    for setting in (
        "rollout=64",
        "batch_size=32",
        "epochs=1",
        "log_interval=1",
        "evaluation.episodes=0",
        "capture=false",
        "rewards.rnd.every=0",
    ):
        arguments += f" --set {setting}"
    run, _ = train_with_probe(arguments, on_step)
    assert sum(read_metric(run, "collectors/dropped")) == 32


def test_workers_follow_the_epsilon_schedule_of_the_team(workers):
    arguments = "-a vdn --workers 1 --total-steps 1000 --set warmup_steps=64 --set steps_per_update=32"
    train_with_probe(f"{COMMON} {arguments} --set batch_size=32 --set hidden=[4]", id)
    assert workers[0].host.target.runners["red"].model.algorithm.actor.steps > 200


@pytest.mark.slow
def test_heterogeneous_team_learns_from_workers(workers):
    gym = {"id": "team_probes:SpeakerListener", "copies": 8}
    settings = {
        "rollout": 512,
        "batch_size": 128,
        "learning_rate": 3e-3,
        "evaluation": {"episodes": 16, "interval": 1000},
    }
    _, summary = train(
        None, "poca", backend="pettingzoo", gym=gym, workers=2, target_reward=1, total_steps=60_000, **settings
    )
    assert summary["stopped_by"] == "target"


@pytest.mark.parametrize("per_action_loss", [False, True])
def test_first_minibatch_of_a_lagging_rollout_has_a_ratio_of_one(per_action_loss, workers, monkeypatch):
    divergences, complete_update = {}, OnPolicyLearner.complete_update

    def record_divergence(learner, rollout):
        divergences.setdefault(rollout, []).append(float(learner.latest_results["minibatch"]["policy/kl"].mean()))
        complete_update(learner, rollout)

    monkeypatch.setattr(OnPolicyLearner, "complete_update", record_divergence)
    settings = {"rollout": 64, "batch_size": 64, "epochs": 2, "learning_rate": 0.03, "hidden": [8], "capture": False}
    settings |= {"per_action_loss": per_action_loss, "evaluation": {"episodes": 0}, "total_steps": 700, "workers": 2}
    train(None, "ma_ppo", backend="pettingzoo", gym={"id": "team_probes:SpeakerListener", "copies": 2}, **settings)
    assert len(divergences) > 3 and all(abs(values[0]) < 1e-6 < values[-1] for values in divergences.values())
