"""Each lesson is measured on its own episodes, window and measure."""

from collections import Counter

import mock_unity
import numpy as np
import probes
import pytest
from helpers import read_latest_checkpoint, train

from unigym.core.errors import UsageError
from unigym.core.types import NO_ROWS, Rows, Step, TeamInfo
from unigym.loops.episodes import LessonEpisodeTracker


def count_episodes_by_lesson(criteria, get_return, env_count=1, length=1, total_steps=300):
    counts = Counter()

    class Scripted(probes.Probe):
        def reset(self, **arguments):
            self.length = length
            counts[arguments["options"]["lesson"]] += 1
            return super().reset(**arguments)

        def compute_reward(self, action):
            return get_return(self.options["lesson"], counts.total()) * (self.time == length - 1)

    lessons = [{"value": index, "until": until} for index, until in enumerate([*criteria, None])]
    settings = {"gym": {"copies": env_count}, "evaluation": {"episodes": 0}}
    train(Scripted, total_steps=total_steps, parameters={"lesson": {"lessons": lessons}}, **settings)
    return counts


@pytest.mark.parametrize("window", [1, 4])
def test_episodes_begun_in_the_previous_lesson_do_not_count(window):
    criteria = [{"threshold": 0.5, "episodes": window}] * 2
    assert count_episodes_by_lesson(criteria, lambda lesson, _: lesson == 0, env_count=8, length=3).keys() == {0, 1}


def test_smoothing_starts_from_each_lessons_first_mean():
    criteria = [{"threshold": threshold, "episodes": 2, "smoothing": True} for threshold in (99, -9)]
    counts = count_episodes_by_lesson(criteria, lambda lesson, _: -10 if lesson else 100)
    assert (counts[0], counts[2]) == (3, 0)


def test_a_later_lessons_window_does_not_delay_this_one():
    criteria = [{"threshold": 0.7, "episodes": 4}, {"threshold": 9, "episodes": 200}]
    assert count_episodes_by_lesson(criteria, lambda _, episode: episode > 100)[0] == 104


def test_progress_waits_for_no_episodes():
    counts = count_episodes_by_lesson([{"measure": "progress", "threshold": 0.5}], lambda *_: 0, length=50)
    assert counts[0] == 4


def build_rows(slots, *, first=False, reward=0, group_reward=0):
    count = len(slots)
    team = TeamInfo(np.ones(count, int), np.full(count, group_reward, np.float32), np.zeros((count, 0)))
    flags = np.full(count, first), np.zeros(count, bool)
    return Rows(np.array(slots), (), np.full(count, reward + group_reward, np.float32), *flags, None, team)


def test_an_agent_that_restarted_before_the_change_is_outdated_and_group_reward_is_separate():
    tracker = LessonEpisodeTracker("agent")
    tracker.update(Step(NO_ROWS, build_rows([0], first=True)))
    tracker.update(Step(build_rows([0]), NO_ROWS))
    tracker.start_lesson()
    results = []
    for _ in range(2):
        tracker.update(Step(NO_ROWS, build_rows([0], first=True, group_reward=7)))
        tracker.update(Step(NO_ROWS, build_rows([0], reward=1, group_reward=10)))
        episodes = tracker.update(Step(build_rows([0], reward=2, group_reward=20), NO_ROWS))
        results.append([*episodes.is_current, *episodes.returns, *episodes.group_returns])
    assert results == [[False, 33, 30], [True, 33, 30]]


class Measured(probes.Probe):
    """Reports the statistic `distance`, which is 5 in lesson 0, and 9 afterwards."""

    def get_info(self):
        return {"distance": 9 if self.options["lesson"] else 5}


def train_lessons(env, until, **settings):
    """Return the last of three lessons that was reached."""
    lessons = [{"value": index, "name": name, "until": until} for index, name in enumerate(["easy", "medium", "hard"])]
    settings = {"total_steps": 400, "log_interval": 100, "evaluation": {"episodes": 0}} | settings
    run, summary = train(env, parameters={"lesson": {"lessons": lessons}}, **settings)
    return read_latest_checkpoint(run, *summary["behaviors"])["curriculum"]["lesson_indices"]["lesson"]


def test_a_statistic_ends_only_the_lesson_that_it_was_measured_in():
    assert train_lessons(Measured, {"measure": "statistic", "key": "distance", "threshold": 6, "below": True}) == 1


@pytest.mark.parametrize(("threshold", "expected"), [(1000, 2), (2000, 0)])
def test_elo_ends_a_lesson(threshold, expected):
    settings = {"unity": {"build": mock_unity.create_build("build", "duel")}, "self_play": True, "total_steps": 80}
    assert train_lessons(None, {"measure": "elo", "threshold": threshold}, **settings) == expected


@pytest.mark.parametrize("lesson", [1, {"lesson": 1}, {"lesson": "medium"}])
def test_a_run_starts_at_the_given_lesson(lesson):
    assert train_lessons(Measured, {"threshold": 9}, lesson=lesson, total_steps=16) == 1


def test_an_unknown_first_lesson_is_rejected():
    with pytest.raises(UsageError, match="Did you mean 'medium'"):
        train_lessons(Measured, {"threshold": 9}, lesson={"lesson": "medum"})
