"""User callbacks: the order of events, periodic steps, saved state and errors."""

import probes
import pytest
from helpers import list_runs, read_latest_checkpoint, read_summary, train

import unigym

ONE_ENV = {"gym": {"copies": 1}, "evaluation": {"episodes": 1, "interval": 50}}


class EventRecorder(unigym.Callback):
    def __init__(self, interval=0):
        self.interval, self.events, self.episode_count = interval, [], 0

    def on_training_start(self, state):
        self.events.append(("start", state.step_count))

    def on_episode_end(self, state, episodes):
        self.episode_count += len(episodes.returns)

    def on_step(self, state):
        self.events.append(("step", state.step_count))
        self.next_step = state.step_count + self.interval

    def on_evaluation(self, state, scores):
        self.events.append(("evaluation", state.step_count))

    def on_training_end(self, state):
        self.events.append((state.stopped_by, state.step_count))

    def state_dict(self):
        return {"episode_count": self.episode_count}

    def load_state_dict(self, state):
        self.episode_count = state["episode_count"]


def test_events_arrive_in_order_and_on_step_respects_next_step():
    train(probes.Probe, total_steps=100, callbacks=[recorder := EventRecorder(interval=40)], **ONE_ENV)
    assert recorder.events == [
        ("start", 0),
        ("step", 1),
        ("step", 41),
        ("evaluation", 50),
        ("step", 81),
        ("evaluation", 100),
        ("steps", 100),
    ]


def test_each_instance_resumes_with_its_own_state():
    first, second = EventRecorder(), EventRecorder()
    second.episode_count = 1000
    train(probes.Probe, total_steps=30, callbacks=[first, second], **ONE_ENV)
    first, second = EventRecorder(), EventRecorder()
    _, summary = unigym.train(probes.Probe, resume=True, total_steps=40, callbacks=[first, second])
    assert (first.episode_count, second.episode_count) == (summary["episodes"], summary["episodes"] + 1000)
    assert first.events[0] == ("start", 30)


def test_error_in_a_callback_saves_the_run_and_ends_the_other_callbacks():
    class Failing(unigym.Callback):
        next_step = 20

        def on_step(self, state):
            raise ValueError("from the callback")

    with pytest.raises(ValueError, match="from the callback"):
        train(probes.Probe, total_steps=100, callbacks=[Failing(), recorder := EventRecorder()], **ONE_ENV)
    assert recorder.events[-1] == ("error", 20)
    assert read_summary(list_runs()[0])["stopped_by"] == "error"
    assert read_latest_checkpoint(list_runs()[0])["steps"] == 20
