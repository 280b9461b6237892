"""Print the fraction of a run's CPU time that diagnosis takes: recording at every step, and the rules.

PyTorch's import is excluded from the total, and the clock's own cost is included in diagnosis, so this overestimates.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import unigym
from unigym.diagnostics.recorder import Recorder
from unigym.experiments import builder
from unigym.loops.callbacks.diagnosis import DiagnosisCallback

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
TIMED_FUNCTIONS = {
    Recorder: ("add_step", "add_episodes", "add_actions"),
    DiagnosisCallback: ("add_metrics", "on_step", "on_training_end"),
    builder: ("check_seeding",),
}


def time_calls(function: Callable, durations: list[float]) -> Callable:
    def call_function(*arguments: object) -> None:
        start_time = time.thread_time()
        function(*arguments)
        durations.append(time.thread_time() - start_time)

    return call_function


def main() -> None:
    from mock_unity import create_build

    durations: list[float] = []
    for owner, names in TIMED_FUNCTIONS.items():
        for name in names:
            setattr(owner, name, time_calls(getattr(owner, name), durations))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:

        def describe_ball(**options: object) -> dict:
            return {"unity": {"build": str(create_build(Path(directory, *options), "ball", **options))}}

        runs = {
            "sac, Pendulum": {"env": "Pendulum-v1", "algorithm": "sac", "total_steps": 6000, "target_reward": None},
            "ppo, CartPole": {"env": "CartPole-v1", "total_steps": 50_000, "target_reward": None},
            "ppo, 2,048 Unity agents": {"total_steps": 150_000, **describe_ball(agents=2048)},
            "ppo, Unity cameras": {"total_steps": 4400, **describe_ball(camera=True)},
        }
        for name, settings in runs.items():
            durations.clear()
            start_time = time.process_time()
            unigym.train(base_dir=directory, seed=101, threads=1, quiet=True, **settings)
            seconds = time.process_time() - start_time
            print(f"{name}: {sum(durations):.3f} of {seconds:.1f} s, {sum(durations) / seconds:.1%}", flush=True)


if __name__ == "__main__":
    main()
