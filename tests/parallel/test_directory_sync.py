"""Incremental synchronization of directories."""

import os
import random
from pathlib import Path

import pytest

from unigym.core.errors import UnigymError
from unigym.parallel import directory_sync
from unigym.parallel.directory_sync import DirectoryReceiver, DirectorySelection, DirectorySender


@pytest.fixture
def sender(monkeypatch):
    monkeypatch.setattr(directory_sync, "_BATCH_BYTES", 16)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    Path("source/run/sub").mkdir(parents=True)
    return DirectorySender(DirectorySelection("source", ["run"]))


def read_tree(root):
    return {path.relative_to(root): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def synchronize(sender):
    """Return the number of bytes sent."""
    receiver, batches = DirectoryReceiver("target"), list(sender.iterate_batches())
    for batch in batches:
        receiver.apply_batch(batch)
    return sum(len(chunk.data) for batch in batches for chunk in batch.chunks)


def test_target_equals_source_after_any_edits(sender):
    rng = random.Random(0)
    for step in range(300):
        path = Path("source/run", rng.choice(["a.bin", "b.json", "sub/c"]))
        old, new = path.read_bytes() if path.exists() else b"", rng.randbytes(rng.choice([0, 1, 16, 40]))
        path.write_bytes(rng.choice([old + new, new, old[: len(old) // 2] + new, new[:1] + old[1:] + new]))
        os.utime(path, (step, step))  # the file system's clock may be coarser than this loop
        if rng.random() < 0.1:
            path.unlink()
        if rng.random() < 0.5:
            synchronize(sender)
            assert read_tree("target") == read_tree("source")


def test_only_new_bytes_of_selected_files_are_sent(sender):
    for name in ("run/log", "run/.lock", "run/model.partial", "other"):
        Path("source", name).write_bytes(b"x" * 100)
    assert [synchronize(sender), synchronize(sender)] == [100, 0]
    Path("source/run/log").write_bytes(b"x" * 107)
    assert synchronize(sender) == 7


def test_incomplete_pass_keeps_the_previous_checkpoint(sender):
    Path("source/run/checkpoint-1").write_bytes(b"1" * 40)
    Path("source/run/best").write_bytes(b"1" * 40)
    synchronize(sender)
    before = read_tree("target")
    Path("source/run/checkpoint-1").rename("source/run/checkpoint-2")
    Path("source/run/best").write_bytes(b"2" * 41)
    receiver = DirectoryReceiver("target")
    for batch in list(sender.iterate_batches())[:-1]:
        receiver.apply_batch(batch)
    receiver.discard_pass()
    assert read_tree("target") == before


def test_write_error_names_the_path(sender):
    Path("source/run/log").touch()
    Path("target").touch()
    with pytest.raises(UnigymError, match="Cannot write to target"):
        synchronize(sender)
