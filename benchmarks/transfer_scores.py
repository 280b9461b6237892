"""The mean training return in each quarter of a run that starts from a trained model.

    python benchmarks/transfer_scores.py [SCENE=STOCK_RUN ...]

Each argument names a mock scene and a run of mlagents-learn on it, which is fine-tuned with its own settings.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from tasks import BENCHMARK_DIRECTORY

import unigym

sys.path.insert(0, str(BENCHMARK_DIRECTORY.parent / "tests"))
import mock_unity

SEED = 101
STEP_COUNTS = {"ball": 48_000}  # its 12 agents finish an episode every 12,000 steps
DEFAULT_STEP_COUNT = 16_000


class ReturnRecorder(unigym.Callback):
    def __init__(self) -> None:
        self.episodes: list[tuple[int, float]] = []

    def on_episode_end(self, state: Any, episodes: Any) -> None:
        self.episodes += [(state.step_count, value) for value in episodes.returns]


def measure_run(label: str, env: Any, step_count: int, **settings: Any) -> Path:
    recorder, margin = ReturnRecorder(), 100  # in which a quarter's last episodes end
    options = {"seed": SEED, "threads": 1, "evaluation": {"episodes": 0}, "total_steps": step_count + margin}
    result = unigym.train(env, callbacks=[recorder], quiet=True, **options | settings)
    steps, returns = np.array(recorder.episodes).T
    quarters = ((steps - margin) * 4 // step_count).clip(0, 3)
    print(f"| {label} |", *(f"{returns[quarters == index].mean():.4g} |" for index in range(4)), flush=True)
    return result.folder


def make_edited_pendulum() -> gymnasium.Env:
    """Appends two values of noise to the observation."""
    env, space = gymnasium.make("Pendulum-v1"), gymnasium.spaces.Box(-8, 8, (5,))
    return gymnasium.wrappers.TransformObservation(env, lambda x: np.float32([*x, *env.np_random.random(2)]), space)


def main(directory: str) -> None:
    print("| run | first quarter | second | third | fourth |\n|---|--:|--:|--:|--:|")
    for scene, _, run in (argument.partition("=") for argument in sys.argv[1:]):
        settings = {"unity": {"build": mock_unity.create_build(Path(directory, scene), scene)}, "base_dir": directory}
        step_count = STEP_COUNTS.get(scene, DEFAULT_STEP_COUNT)
        trainer_file = Path(directory, "trainer.yaml")  # without the sections that name the original run and build
        trainer_file.write_text(Path(run, "configuration.yaml").read_text().partition("env_settings:")[0])
        settings["max_steps"] = None
        measure_run(f"{scene}: {Path(run).name}", None, step_count, load=run, config=trainer_file, **settings)
    settings = {"base_dir": directory, "presets": False}
    settings["load"] = measure_run("Pendulum, `sac`, from scratch", "Pendulum-v1", 12_000, algorithm="sac", **settings)
    measure_run("with two more observations", make_edited_pendulum, 12_000, **settings)
    measure_run("distilled into `td3`", "Pendulum-v1", DEFAULT_STEP_COUNT, algorithm="td3", **settings)
    measure_run("distilled into `ppo`", "Pendulum-v1", 32_000, algorithm="ppo", gym={"copies": 4}, **settings)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(name)
