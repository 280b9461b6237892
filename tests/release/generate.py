"""Write `runs/` and `expected/` beside this file, with unigym as of commit d18ca85.

Install that commit in a virtual environment, and run this file with its Python on Linux. /tmp/project must not exist.
The outputs are committed: regenerating them with later code would defeat the tests.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(1, str(Path(__file__).parent.parent))  # for the mock Unity player

import stored_runs
from stored_runs import CASES, DIRECTORY, ORIGINAL_DIRECTORY, SWEEP_ARGUMENTS

import unigym

RELEASE_COMMIT = "d18ca85"
SWEEP_SETTINGS = "-g CartPole-v1 --seed 1 --total-steps 200 --gym-agents 2 --set presets=false --set hidden=[8]"


def sample_observations(shape):
    generator, size = np.random.default_rng(0), (6, 8, *shape)
    if len(shape) == 3:
        return (255 * (generator.random(size) < 0.2)).astype(np.uint8)
    return generator.normal(size=size).astype(np.float32)


def restore_runs():
    shutil.rmtree("runs")
    shutil.copytree(DIRECTORY / "runs", "runs")


def train_runs():
    shutil.copytree(DIRECTORY / "inputs", ".", dirs_exist_ok=True)
    for name, case in CASES.items():
        unity = {"unity": {"build": stored_runs.create_build(name)}} if case.scene else {}
        unigym.train(name=name, seed=1, threads=1, **case.settings, **unity)
    assert stored_runs.run_cli(*SWEEP_ARGUMENTS, *SWEEP_SETTINGS.split(), "--set", "rollout=64") == 0
    shutil.rmtree(DIRECTORY / "runs", ignore_errors=True)
    shutil.copytree("runs", DIRECTORY / "runs", ignore=shutil.ignore_patterns(".lock"))


def record_expected_values(name):
    observations = sample_observations(CASES[name].observation_shape)
    results = []
    for _ in range(2):
        restore_runs()
        actions = stored_runs.compute_policy_actions(name, observations)
        returns = stored_runs.play_run(name)
        results.append({"actions": actions, "returns": returns, "resumed_weights": stored_runs.resume_run(name)})
        if CASES[name].scene:  # updates overlap with the player's steps, so the weights depend on timing
            del results[-1]["resumed_weights"]
    np.testing.assert_equal(*results, err_msg=f"{name} is not deterministic")
    assert len(np.unique(actions)) > 1, f"{name} returns one action for all observations"
    np.savez_compressed(DIRECTORY / "expected" / f"{name}.npz", observations=observations, **results[0])


def main():
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=Path(unigym.__file__).parent, text=True)
    if not commit.startswith(RELEASE_COMMIT):
        sys.exit(f"unigym is imported from commit {commit[:7]}, but the fixtures require {RELEASE_COMMIT}.")
    os.mkdir(ORIGINAL_DIRECTORY)
    os.chdir(ORIGINAL_DIRECTORY)
    try:
        stored_runs.import_plugin()
        train_runs()
        (DIRECTORY / "expected").mkdir(exist_ok=True)
        for name in CASES:
            record_expected_values(name)
    finally:
        shutil.rmtree(ORIGINAL_DIRECTORY)


if __name__ == "__main__":
    main()
