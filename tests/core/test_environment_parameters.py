"""Samplers and curricula, from the settings to the environment's `reset` options."""

import probes
import pytest
from helpers import read_latest_checkpoint, read_sheet, train

RUN_SETTINGS = {"gym": {"copies": 1}, "evaluation": {"episodes": 0}, "max_episode": 30}


@pytest.mark.parametrize(("interval", "sample_count"), [(None, 31), (10, 4)])
def test_samplers_reach_gymnasium_as_reset_options(interval, sample_count):
    parameters = {"mass": {"sampler": "multirange", "intervals": [[1, 2], [5, 6]]}, "size": 3}
    settings = RUN_SETTINGS | {"max_episode": 31 if interval else 30}
    train(probes.Spy, parameters=parameters, resample_episodes=interval, **settings)
    masses = [float(mass) for _, mass, size in probes.read_events("reset") if size == "3.0"]
    assert len(set(masses)) == sample_count
    assert all(1 <= mass <= 2 or 5 <= mass <= 6 for mass in masses)


def test_curriculum_advances_only_when_its_criterion_is_met():
    reachable, unreachable = {"threshold": -1, "episodes": 10}, {"threshold": 99, "episodes": 1}
    lessons = [{"value": 1, "until": reachable}, {"value": 2, "until": unreachable}, {"value": 3}]
    run_directory, _ = train(probes.Spy, parameters={"level": {"lessons": lessons}}, log_interval=50, **RUN_SETTINGS)
    assert [level for _, level in probes.read_events("reset")] == ["1.0"] * 11 + ["2.0"] * 20
    assert read_latest_checkpoint(run_directory)["curriculum"]["lesson_indices"] == {"level": 1}
    assert "lesson/level" in str(read_sheet(run_directory, "metrics"))
