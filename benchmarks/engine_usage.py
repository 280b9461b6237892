"""How much of the time a mock engine with a 10 ms step simulates, under the sizes of Unity's Crawler and Walker files.

Usage:
  engine_usage.py [TASK...]
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import yaml
from docopt import docopt
from tasks import BENCHMARK_DIRECTORY

import unigym
from unigym.loops.learners import executor

sys.path.append(str(BENCHMARK_DIRECTORY.parent / "tests"))
import mock_unity

STEP_SECONDS, AGENT_COUNT = 0.01, 10
SCENES = {"crawler": {"shapes": [[126], [32]], "continuous": 20}, "walker": {"shapes": [[243]], "continuous": 39}}
PPO = {"batch_size": 2048, "buffer_size": 20480, "num_epoch": 3}
# Scene, hidden units, hyperparameters, and the steps between which it is measured: for PPO, one whole iteration.
TASKS = {
    "crawler-ppo": ("crawler", 512, PPO, (50_000, 80_000)),
    "crawler-no-updates-ppo": ("crawler", 512, PPO, (2000, 10_000)),
    "walker-ppo": ("walker", 256, PPO, (50_000, 80_000)),
    "crawler-sac": ("crawler", 512, {"batch_size": 256, "steps_per_update": 20}, (2000, 8000)),
    "walker-sac": ("walker", 256, {"batch_size": 1024, "steps_per_update": 30}, (2000, 8000)),
}


class Stopwatch(unigym.Callback):
    """Samples the time, the step count and the seconds that updates have taken, at the first and the last step."""

    def __init__(self, first_step):
        self.next_step, self.samples, self.update_seconds = first_step, [], 0

    def on_step(self, state):
        self.samples[1:] = [(time.perf_counter(), state.step_count, self.update_seconds)]


def measure_task(name: str, directory: Path) -> str:
    scene, width, hyperparameters, (first_step, last_step) = TASKS[name]
    options = {"agents": AGENT_COUNT, "length": 400, "delay": STEP_SECONDS}
    build = mock_unity.create_build(directory / "build", "shaped", **options, **SCENES[scene])
    behavior = {"trainer_type": name[-3:], "hyperparameters": hyperparameters}
    behavior |= {
        "max_steps": last_step,
        "network_settings": {"hidden_units": width, "num_layers": 3, "normalize": True},
    }
    (config := directory / "trainer.yaml").write_text(yaml.safe_dump({"behaviors": {"Shaped": behavior}}))
    stopwatch, time_call = Stopwatch(first_step), executor.UpdateExecutor._time_call

    def add_update_time(self, function, *arguments):
        result = time_call(self, function, *arguments)
        stopwatch.update_seconds += self._seconds[function]
        return result

    with patch.object(executor.UpdateExecutor, "_time_call", add_update_time):
        unigym.train(config=config, unity={"build": build}, base_dir=directory, callbacks=[stopwatch], quiet=True)
    seconds, step_count, update_seconds = (last - first for first, last in zip(*stopwatch.samples))
    engine_fraction = step_count / AGENT_COUNT * STEP_SECONDS / seconds
    return f"| {name} | {step_count / seconds:.0f} | {engine_fraction:.0%} | {update_seconds / seconds:.0%} |"


def main() -> None:
    options = docopt(__doc__)
    print("| task | steps/s | engine busy | learner busy |\n|---|--:|--:|--:|")
    for name in options["TASK"] or TASKS:
        with tempfile.TemporaryDirectory() as directory:
            print(measure_task(name, Path(directory)), flush=True)


if __name__ == "__main__":
    main()
