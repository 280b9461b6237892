"""Directory names within a run."""

from pathlib import Path

from unigym.core.paths import get_behavior_directory


def test_behavior_directories_are_unique_and_inside_the_run():
    names = ["Ball?team=0", "Ball?team=1", "Ball_team1", "../x", "..\\x", "=1+1", "..", "CON", "logs", "a:b", "a*b"]
    directories = [get_behavior_directory(Path("run"), name) for name in names]
    assert [directory.name for directory in directories[:2]] == ["Ball", "Ball_team1"]
    assert len(set(directories)) == len(names)
    for directory in directories:
        directory.mkdir(parents=True)
        assert directory.resolve().parent == Path("run").resolve()
