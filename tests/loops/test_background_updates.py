"""Updates that run while an asynchronous simulator keeps stepping."""

import threading

import mock_unity
import probes
import pytest
from helpers import train

import unigym
from unigym.algorithms.ppo import PPO
from unigym.loops.learners import executor

SETTINGS = {"rollout": 64, "batch_size": 32, "epochs": 2, "capture": False, "quiet": True, "total_steps": 400}


@pytest.fixture(autouse=True)
def treat_all_updates_as_long(monkeypatch):
    monkeypatch.setattr(executor, "_MIN_BACKGROUND_SECONDS", 0)


def patch_update(monkeypatch, on_background_update):
    update = PPO.update

    def run_update(self, batch):
        if threading.current_thread() is not threading.main_thread():
            on_background_update()
        return update(self, batch)

    monkeypatch.setattr(PPO, "update", run_update)


def test_the_player_steps_during_an_update(monkeypatch):
    step_signal, overlap_results = threading.Semaphore(0), []

    class StepSignal(unigym.Callback):
        def on_step(self, state):
            step_signal.release()

    def wait_for_three_steps():
        while step_signal.acquire(blocking=False):
            pass
        if not overlap_results:
            overlap_results.append(all(step_signal.acquire(timeout=20) for _ in range(3)))

    patch_update(monkeypatch, wait_for_three_steps)
    train(None, unity={"build": mock_unity.create_build("build", "clock")}, callbacks=[StepSignal()], **SETTINGS)
    assert overlap_results == [True]


def test_an_error_in_the_background_stops_the_run(monkeypatch):
    patch_update(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(None, unity={"build": mock_unity.create_build("build", "clock")}, **SETTINGS)


def test_gymnasium_updates_stay_on_the_main_thread(monkeypatch):
    patch_update(monkeypatch, pytest.fail)
    assert train(probes.Probe, **SETTINGS).summary["stopped_by"] == "steps"
