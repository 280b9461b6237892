"""On real .demo files: how well `bc` predicts the last fifth of each from the rest, and how fast they load.

Usage:
  demo_files.py predict DIRECTORY
  demo_files.py load DIRECTORY

`load` needs mlagents-learn under .peers/, which compare.py installs. Times are CPU time, the best of five.
"""

import contextlib
import io
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from docopt import docopt
from tasks import BENCHMARK_DIRECTORY, FIRST_SEED

import unigym
from unigym.buffers.demonstrations import Demonstrations
from unigym.envs.unity.demos import DemonstrationMetaProto, read_demo, split_messages
from unigym.envs.unity.replies import encode_varint
from unigym.settings.config import Config
from unigym.settings.layers import Layer

MIN_STEP_COUNT = 400  # steps; a smaller test split is uninformative
PEER_CODE = """
import sys, time, timeit
from mlagents.trainers.demo_loader import demo_to_buffer
for path in sys.argv[1:]:
    try:
        print(min(timeit.repeat(lambda: demo_to_buffer(path, 1), timer=time.process_time, number=1, repeat=5)))
    except Exception:
        print("nan")
"""


def rewrite_demo(path: Path, target: Path, select) -> Path:
    """Write `select(records)` of the file at `path` to `target`."""
    data = path.read_bytes()
    header = DemonstrationMetaProto.FromString(data[1 : 1 + data[0]])
    parameters, *records = split_messages(data, 1 + header.number_steps)
    records = select(records)
    head = DemonstrationMetaProto(api_version=1, number_steps=len(records)).SerializeToString()
    body = b"".join(encode_varint(len(message)) + message for message in (parameters, *records))
    target.write_bytes((encode_varint(len(head)) + head).ljust(33, b"\0") + body)
    return target


def print_prediction_accuracy(path: Path, work_directory: Path, seeds, **settings) -> None:
    recording = read_demo(path)
    split_index, index = recording.rows.size * 4 // 5, np.flatnonzero(recording.has_action)
    if recording.rows.size < MIN_STEP_COUNT:
        return
    # The very last record tells whether a file's actions are shifted, so it stays. It is one row in hundreds.
    training_file = rewrite_demo(path, work_directory / path.name, lambda records: records[:split_index] + records[-1:])
    training_indices, test_indices = index[index < split_index], index[index >= split_index]
    continuous, discrete = recording.actions
    errors, matches = [], []
    for seed in seeds:
        with contextlib.redirect_stdout(io.StringIO()):
            directory, _ = unigym.train(
                algorithm="bc", demo=training_file, seed=seed, threads=1, base_dir=work_directory, **settings
            )
        policy = unigym.load(directory)
        predictions = [
            policy([array[row] for array in recording.rows.obs], recording.rows.mask[row]) for row in test_indices
        ]
        errors.append(np.square([prediction[0] for prediction in predictions] - continuous[test_indices]))
        matches.append(np.equal([prediction[1] for prediction in predictions], discrete[test_indices]))
    if recording.spec.continuous:
        baseline = np.square(continuous[training_indices].mean(0) - continuous[test_indices]).mean()
        print(f"| {path.stem} | squared error | {', '.join(f'{e.mean():.3f}' for e in errors)} | {baseline:.3f} |")
    if recording.spec.branches:
        baseline = (
            discrete[test_indices] == [np.bincount(column).argmax() for column in discrete[training_indices].T]
        ).mean()
        print(f"| {path.stem} | accuracy | {', '.join(f'{h.mean():.2f}' for h in matches)} | {baseline:.2f} |")


def print_load_times(paths: list[Path]) -> None:
    settings = Config([Layer("", {"algorithm": "bc"})]).default_behavior.settings

    def load_demo(path: Path) -> None:
        recording = read_demo(path)
        Demonstrations(recording.convert_to(recording.spec), recording.spec, settings)

    command = [BENCHMARK_DIRECTORY / ".peers/mlagents/bin/python", "-c", PEER_CODE, *paths]
    peer_output = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-len(paths) :]
    for path, peer_seconds in zip(paths, map(float, peer_output)):
        seconds = min(timeit.repeat(lambda path=path: load_demo(path), timer=time.process_time, number=1, repeat=5))
        print(
            f"| {path.stem} | {1000 * seconds:.1f} ms | {1000 * peer_seconds:.1f} ms | {peer_seconds / seconds:.1f} |"
        )


if __name__ == "__main__":
    options = docopt(__doc__)
    files = sorted(Path(options["DIRECTORY"]).glob("*.demo"))
    with tempfile.TemporaryDirectory() as directory:
        if options["load"]:
            print("| file | unigym | mlagents-learn | ratio |\n|---|--:|--:|--:|")
            longest = max(files, key=lambda path: read_demo(path).rows.size)
            print_load_times(
                [
                    *files,
                    rewrite_demo(longest, Path(directory, f"{longest.stem} x10.demo"), lambda records: records * 10),
                ]
            )
        else:
            print("| file | measure | bc, each seed | the mean or the most frequent action |\n|---|---|---|---|")
            for file in files:
                print_prediction_accuracy(file, Path(directory), range(FIRST_SEED, FIRST_SEED + 3))
