"""One data-parallel rank's copy of an algorithm, and the worker that holds the copies of a rank other than 0."""

import io
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from unigym.capture import ArrayAdapter, Arrays, CapturedFunction
from unigym.capture.segments import call_outside_graph
from unigym.capture.tracing import Tensors, get_storage_address
from unigym.core import machine
from unigym.core.errors import UsageError
from unigym.loops.learners.shards import Shard, average_metrics
from unigym.loops.learners.updates import Update
from unigym.nets.reductions import use_shard
from unigym.parallel.process_group import ProcessGroup, Rendezvous

_WORKER_TIMEOUT_SECONDS = 86_400  # only rank 0 gives up on the others, so that it can be suspended or debugged


class ReplicaOptions(NamedTuple):
    device: str
    thread_count: int
    is_capture_enabled: bool


def _iterate_blocks(values: Iterable[object]) -> Iterator[Tensor]:
    """Yield integer views that cover the storage of each tensor in `values` once, in order."""
    for tensor in {get_storage_address(value): value for value in values if isinstance(value, Tensor)}.values():
        data = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
        head, tail = data.tensor_split([len(data) // 8 * 8])
        if len(head):
            yield head.view(torch.int64)
        if len(tail):
            yield tail if len(tail) % 4 else tail.view(torch.int32)


class Replica:
    """Updates `algorithm` on one shard of each batch, with gradients that are summed over `group`.

    Attributes:
        blocks: The algorithm's parameters, buffers and tensor attributes, in the same order in each of its copies.
    """

    def __init__(self, algorithm: nn.Module, options: ReplicaOptions, group: ProcessGroup) -> None:
        self.algorithm, self.options, self.group = algorithm, options, group
        attributes = [value for module in algorithm.modules() for value in vars(module).values()]
        self.blocks = list(_iterate_blocks([*algorithm.parameters(), *algorithm.buffers(), *attributes]))
        self.parameter_block_count = len(list(_iterate_blocks(algorithm.parameters())))
        self._functions: dict[Update, ArrayAdapter] = {}

    def compute_checksums(self) -> list[int]:
        """Return the sum of each block. Version counters would miss the writes of NumPy and of captured functions."""
        sums = [block.sum() for block in self.blocks]
        return list(map(int, sums))

    def run_update(self, update: Update, shard: Shard) -> Arrays:
        """Return the shard's `average_metrics`, which are valid until the next call."""
        if update not in self._functions:
            device, options = torch.device(self.options.device), self.options
            function = partial(self._update_shard, update, shard.fraction)
            is_enabled = options.is_capture_enabled and device.type == "cpu"
            self._functions[update] = ArrayAdapter(
                CapturedFunction(function, device, options.thread_count, is_enabled=is_enabled)
            )
        return dict(self._functions[update](shard.arrays))

    def _update_shard(self, update: Update, fraction: float, tensors: Tensors) -> Tensors:
        with use_shard(partial(call_outside_graph, self.group.all_reduce), fraction):
            return average_metrics(update(self.algorithm, tensors))


def serialize_algorithm(algorithm: nn.Module) -> bytes:
    """Return the argument of `RankWorker.load_algorithm`. Unlike a plain pickle, it preserves shared storage."""
    file = io.BytesIO()
    try:
        torch.save(algorithm, file, pickle_module=cloudpickle)
    except Exception as error:
        raise UsageError(f"--learners must pickle {type(algorithm).__name__} to copy it, but: {error}") from None
    return file.getvalue()


class RankWorker:
    """A rank other than 0, in a `WorkerPool`. It holds one replica per behavior."""

    group: ProcessGroup | None = None

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.replicas: dict[str, Replica] = {}

    def get_rank(self) -> int:
        return self.rank

    def connect(self, rendezvous: Rendezvous) -> None:
        self.group = ProcessGroup(rendezvous, self.rank, _WORKER_TIMEOUT_SECONDS)

    def load_algorithm(self, behavior: str, data: bytes, source_device: str, options: ReplicaOptions) -> None:
        """`data` comes from this run's rank 0, never from a file. Tensors on `source_device` move to this rank's."""
        assert self.group
        machine.choose_device(options.device, 0)
        algorithm = torch.load(io.BytesIO(data), {source_device: options.device}, weights_only=False)
        self.replicas[behavior] = Replica(algorithm, options, self.group)

    def run_update(
        self, behavior: str, update: Update, shard: Shard, blocks: dict[int, np.ndarray], seed: int
    ) -> tuple[Arrays, list[int]]:
        """Overwrite the state `blocks`, by index, and return the update's outputs and the checksums after it."""
        replica = self.replicas[behavior]
        try:
            for index, array in blocks.items():
                replica.blocks[index].copy_(torch.tensor(array))
            torch.set_num_threads(replica.options.thread_count)
            machine.seed_global_generators(seed)
            return replica.run_update(update, shard), replica.compute_checksums()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self.group:
            self.group.close()
