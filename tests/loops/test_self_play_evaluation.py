"""Self-play's evaluation against a fixed pool, its best model, and its use of rollout workers."""

import mock_unity
import pytest
import torch
from collector_probes import train_with_probe
from helpers import list_runs, read_latest_checkpoint, train
from in_process_workers import use_in_process_workers

import unigym
from unigym.checkpoints.files import read_best_models
from unigym.loops.collectors.pool_evaluator import TrainingSceneEvaluator

SELF_PLAY = {"save_steps": 250, "swap_steps": 100, "team_change": 500, "window": 4}
SETTINGS = {"rollout": 128, "batch_size": 64, "epochs": 4, "learning_rate": 0.01, "self_play": SELF_PLAY}
DUEL = {"backend": "pettingzoo", "gym": {"id": "contests:Duel", "copies": 8}}


@pytest.fixture
def shorten_final_evaluation():
    """Keep the default length."""


def test_score_against_a_named_opponent_has_the_known_value_and_can_end_the_run():
    """A perfect player wins whenever a random one is wrong, which is two times in three."""
    evaluation = {"episodes": 64, "confirm": 600, "interval": 1000}
    _, summary = train(None, against=["random"], target_reward=0.55, evaluation=evaluation, **DUEL, **SETTINGS)
    assert summary["stopped_by"] == "target"
    assert summary["behaviors"]["player"]["mean_return"] == pytest.approx(2 / 3, abs=0.06)


def test_best_model_survives_a_collapse_and_is_rescored_when_the_pool_changes():
    best_scores = {}

    def invert_policy(trainer):
        if "player" in trainer.state.best_scores:
            best_scores[trainer.state.step_count] = trainer.state.best_scores["player"].mean
        if 2900 <= trainer.state.step_count < 2908:
            with torch.no_grad():
                for parameter in trainer.learners["player"].model.algorithm.actor.logits.parameters():
                    parameter.neg_()

    arguments = "--pettingzoo contests:Duel --gym-agents 8 --total-steps 2920 --set evaluation.interval=600"
    arguments += " --set evaluation.episodes=240 --set rollout=128 --set batch_size=64 --set learning_rate=0.01"
    run, summary = train_with_probe(f"{arguments} --set self_play.save_steps=1000", invert_policy)
    # The pool grows from `random` to that and two perfect snapshots, against which every game is a draw.
    assert [best_scores[step] for step in (1000, 2000, 2800)] == pytest.approx([2 / 3, 1 / 3, 2 / 9], abs=0.1)
    entry = summary["behaviors"]["player"]
    assert entry["mean_return"] < -0.6 and entry["best_return"] == pytest.approx(2 / 9, abs=0.1)
    assert read_best_models(run)["player"].steps <= 2400


def test_interrupted_run_keeps_its_latest_model_unless_the_score_had_declined():
    class Interrupt(unigym.Callback):
        next_step = 700

        def on_step(self, state):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(None, name="run", evaluation={"interval": 400}, callbacks=[Interrupt()], **DUEL, **SETTINGS)
    assert read_best_models(list_runs()[0])["player"].steps == 704


@pytest.mark.slow
def test_unity_scene_is_evaluated_only_at_team_changes(monkeypatch):
    decision_counts, evaluate = [], TrainingSceneEvaluator.evaluate

    def record_evaluation(evaluator, *arguments):
        if not evaluator.collector.state.stopped_by:
            decision_counts.append(evaluator.wrapper.step_count)
        return evaluate(evaluator, *arguments)

    monkeypatch.setattr(TrainingSceneEvaluator, "evaluate", record_evaluation)
    unity = {"build": mock_unity.create_build("build", "duel")}
    run, summary = train(None, unity=unity, total_steps=2600, against=["random"], **SETTINGS)
    assert set(decision_counts) == {0} and len(summary["evaluations"]) == 2
    assert summary["behaviors"]["Duel"]["best_return"] == pytest.approx(2 / 3, abs=0.1)
    assert (run / "Duel" / "best.pt").is_file()


@pytest.mark.slow
def test_asymmetric_teams_learn_on_workers_from_the_pools_of_the_learner(monkeypatch):
    workers = use_in_process_workers(monkeypatch)
    gym = DUEL["gym"] | {"kwargs": {"names": ["goalie", "striker"]}}
    run, summary = train(
        None, backend="pettingzoo", gym=gym, workers=2, total_steps=4000, against=["random"], **SETTINGS
    )
    for entry in summary["behaviors"].values():
        assert entry["best_return"] == pytest.approx(2 / 3, abs=0.15)
        assert entry["elo"] > entry["opponent_elo"]["random"] + 100
    for worker in workers:
        keys = {request.league.opponents["goalie"].key for request in worker.requests[1:] if request.league.opponents}
        assert {None, "random"} < keys and worker.host.target.runners.keys() == {"goalie", "striker"}
    pools = read_latest_checkpoint(run, "goalie")["trainer_state"]["callbacks"]["SelfPlayCallback"]["pools"]
    assert [len(pool["snapshots"]) for pool in pools.values()] == [4, 4]
