"""The tasks, as listed in suites/*.yaml: one file per suite."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
SUITES = ("hard", "target", "equal", "defaults", "memory")
FIRST_SEED = 101  # Nothing is tuned on seeds from here up.
EPISODE_COUNT = 10


@dataclass(frozen=True)
class Task:
    name: str
    suite: str
    title: str
    algorithm: str
    env: str  # A Gymnasium id, or `unity` for the mock player.
    baselines: list[str]  # The trainers to compare with; `faster` selects the fastest peer.
    trainers: dict[str, dict]  # Each trainer's settings, under its own names.
    steps: int = 10_000_000  # The budget. Schedules run over it.
    seeds: int = 1
    target: float | None = None
    interval: int = 0  # Steps between evaluations; 0 for none.
    timeout: float = 600  # Seconds after which a run counts as failed.
    wide: bool = False  # Whether Stable-Baselines3's networks are wide enough to gain from more threads.
    device: str = "cpu"
    copies: int = 1  # Of the environment, where steps per second are measured.
    cycle: int = 0  # Steps, over all copies, in which collecting and learning repeat.
    warmup: int = 0  # Steps that are excluded from that measurement.
    mock_scene: str = "ball"  # The mock player's scene.
    scene: dict = field(default_factory=dict)  # Options of the mock player.


def get_family(trainer: str) -> str:
    """A trainer's name may include a variant, as in `mlagents-retuned`."""
    return trainer.partition("-")[0]


def load_tasks() -> list[Task]:
    """Keys that start with a dot only hold YAML anchors."""
    return [
        Task(name, suite, **fields)
        for suite in SUITES
        for name, fields in yaml.safe_load((BENCHMARK_DIRECTORY / "suites" / f"{suite}.yaml").read_text()).items()
        if not name.startswith(".")
    ]
