"""`append_chunk`, compared with writing each step to the storage directly."""

import numpy as np
from episode_generator import EpisodeGenerator, with_random_seeds

from unigym.buffers.chunks import ChunkWriter, append_chunk
from unigym.buffers.storage import LinkedStorage
from unigym.core.types import Sensor, Spec
from unigym.settings.config import Config
from unigym.settings.layers import Layer

SETTINGS = [Config([Layer("", {"algorithm": name})]).default_behavior.settings for name in ("ppo", "sac")]


class StorageAdapter:
    """Adapts a `ChunkWriter` to the signature of `LinkedStorage.write_actions`."""

    def __init__(self, writer):
        self.add, self.write_actions = writer.add, lambda outputs: writer.write_actions(None, outputs)


@with_random_seeds
def test_chunks_fill_a_storage_as_single_steps_do(seed):
    frame_count, is_ring = 1 + seed % 2, seed % 4 > 1
    spec = Spec((Sensor("x", "vector", (frame_count,), frames=frame_count),), 1)
    expected, actual = (LinkedStorage(spec, 0, 150, ring=is_ring) for _ in range(2))
    writer, generators = (
        ChunkWriter(spec, SETTINGS[is_ring]),
        (EpisodeGenerator(seed, frame_count), EpisodeGenerator(seed, frame_count)),
    )
    for step_count in np.random.default_rng(seed).integers(0, 8, 40):
        for _ in range(step_count):
            generators[0].step(expected), generators[1].step(StorageAdapter(writer))
        if chunk := writer.pop_chunk():
            append_chunk(actual, chunk, chunk.rows.slot, np.zeros(chunk.rows.size, bool))
    assert (actual.added_count, actual.transition_count) == (expected.added_count, expected.transition_count)
    indices = np.arange(len(expected))
    complete = indices[expected.is_complete(indices)]
    assert np.array_equal(actual.get_observations(0, complete), expected.get_observations(0, complete))
    for name in ("next", "reward", "terminal", "age"):
        assert np.array_equal(actual.columns[name][indices], expected.columns[name][indices]), name
    assert np.array_equal(actual.continuous[complete], expected.continuous[complete])
