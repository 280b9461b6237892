"""Data-parallel learning: each update's batch is split among several ranks, which all-reduce their gradients.

Rank 0 is the trainer's process, and alone has the collector, the buffers and the checkpoints. The other ranks are
workers that hold replicas of its algorithms. Every update starts from the same state on all ranks: rank 0 sends the
tensors whose checksums differ along with each shard, so code that changes a model between updates needs no support.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from unigym.algorithms.model import Model
from unigym.capture.tracing import TensorFunction, Tensors
from unigym.core import interrupts, machine
from unigym.core.errors import UnigymError, UsageError
from unigym.core.registry import is_defined_in
from unigym.core.seeding import derive_seed
from unigym.loops.learners.executor import wait_for_background_updates
from unigym.loops.learners.replica import RankWorker, Replica, ReplicaOptions, serialize_algorithm
from unigym.loops.learners.shards import merge_outputs, split_batch
from unigym.loops.learners.updates import Update
from unigym.parallel.pool import WorkerPool
from unigym.parallel.process_group import CollectiveError, ProcessGroup, Rendezvous, open_rendezvous
from unigym.settings.run import RunSettings

TIMEOUT_SECONDS = 60  # for a rank that is alive but does not respond
_FAILURE_REPORT_SECONDS = 5
_POLL_SECONDS = 0.1
_MIN_RANK_BYTES = 2**28  # for importing PyTorch
_RESUME_ADVICE = "--resume continues the run, with any --learners."

log = logging.getLogger("unigym")


@contextmanager
def open_learner_ranks(pool: WorkerPool, run: RunSettings) -> Iterator["LearnerRanks"]:
    """Start `run.learners - 1` workers in `pool`, and connect to them for the duration of the context."""
    max_count = machine.get_memory_limit() // _MIN_RANK_BYTES
    if run.ray in (None, "local") and run.learners > max_count:
        raise UsageError(f"learners={run.learners} exceeds the {max_count} processes that fit this machine's memory.")
    with ExitStack() as stack:
        ranks = LearnerRanks(pool, run, stack.enter_context(open_rendezvous(run.learners, is_on_ray=bool(run.ray))))
        stack.callback(ranks.group.close)
        stack.callback(wait_for_background_updates)
        yield ranks


def _list_user_attributes(algorithm: nn.Module) -> list[Any]:
    user_modules = [module for module in algorithm.modules() if not is_defined_in(type(module), "unigym", "torch")]
    return [value for module in user_modules for value in vars(module).values()]


class LearnerRanks:
    """Rank 0's connection to the other ranks. After any error in a call, they are terminated."""

    def __init__(self, pool: WorkerPool, run: RunSettings, rendezvous: Rendezvous) -> None:
        self.pool, self.run = pool, run
        self.error: BaseException | None = None
        self._lock = threading.Lock()  # one behavior may update on the background thread, and another on the main one
        self._algorithms: dict[str, _ReplicatedAlgorithm] = {}
        log.info("Waiting for %d learners.%s", run.learners, " Each needs free Ray resources." * bool(run.ray))
        resources = run.threads or 1, int(run.device.startswith("cuda"))
        self.workers = [pool.start_worker(partial(RankWorker, rank), *resources) for rank in range(1, run.learners)]
        for rank, future in enumerate([worker.submit("get_rank") for worker in self.workers], 1):
            while wait([future], _POLL_SECONDS).not_done:
                interrupts.raise_if_pending()
            if error := future.exception():
                raise UnigymError(f"Learner {rank} did not start. {error}")
        connect = partial(ProcessGroup, rendezvous, 0, TIMEOUT_SECONDS)
        self.group: ProcessGroup = self.call_ranks("connect", [(rendezvous,)] * len(self.workers), connect)[0]

    def attach_model(self, model: Model) -> None:
        """Make the updates of a new model data-parallel, and divide this machine's cores among the ranks."""
        thread_limit = 1 if self.run.ray else max(machine.get_thread_limit() // self.run.learners, 1)
        model.thread_count = self.run.threads or min(model.thread_count, thread_limit)
        model.distribute_update, model.min_window_count = self._distribute_update, self.run.learners

    def call_ranks(self, method: str, arguments: Sequence[tuple[Any, ...]], function: Callable[[], Any]) -> list[Any]:
        """Call `function` here while each worker calls `method` with its `arguments`. Return the results by rank."""
        with self._lock:
            if self.error:  # of an update on the other thread
                raise self.error
            futures = [worker.submit(method, *values) for worker, values in zip(self.workers, arguments)]
            try:
                result = function()
                if wait(futures, TIMEOUT_SECONDS).not_done or any(future.exception() for future in futures):
                    raise CollectiveError(f"No result within {TIMEOUT_SECONDS} s.")
                return [result, *(future.result() for future in futures)]
            except BaseException as error:
                self.error = _explain_failure(futures, error) if isinstance(error, CollectiveError) else error
                for worker in self.workers:
                    self.pool.kill_worker(worker)
                if self.error is error:
                    raise
                raise self.error from None

    def _distribute_update(self, model: Model, update: Update) -> TensorFunction:
        replicated = self._algorithms.get(model.behavior)
        if not replicated or replicated.model is not model:  # a team gets a new model when it grows
            self._check_model(model)
            replicated = self._algorithms[model.behavior] = _ReplicatedAlgorithm(self, model, self._list_devices(model))
        return partial(replicated.run_update, update)

    def _check_model(self, model: Model) -> None:
        settings, rank_count = model.settings, self.run.learners
        if (window_count := max(settings.batch_size // settings.window, 1)) < rank_count:
            unit = f"windows of {settings.window} rows" if settings.window > 1 else "rows"
            raise UsageError(
                f"learners={rank_count} exceeds the {window_count} {unit} in a batch of {model.behavior}. "
                "Raise batch_size, or lower --learners."
            )
        if any(isinstance(value, torch.optim.Optimizer) for value in _list_user_attributes(model.algorithm)):
            raise UsageError(
                f"{model.algorithm_name} has a torch.optim optimizer, whose gradients --learners cannot all-reduce. "
                "Create its optimizers with self.adam."
            )

    def _list_devices(self, model: Model) -> list[str]:
        """Return each rank's device. A Ray worker sees only the GPU that it has reserved."""
        run = self.run
        if model.device.type != "cuda":
            return [str(model.device)] * run.learners
        first_index = torch.cuda.current_device()
        if run.ray and run.device == "auto":
            raise UsageError("Learners on Ray need --device cuda to reserve one GPU each, or else --device cpu.")
        if run.ray:
            return [f"cuda:{first_index}", *["cuda:0"] * len(self.workers)]
        if (device_count := torch.cuda.device_count() - first_index) < run.learners:
            raise UsageError(
                f"learners={run.learners} needs one GPU each, but PyTorch finds {device_count} from cuda:{first_index} "
                "on. Lower --learners, or use --device cpu."
            )
        return [f"cuda:{first_index + rank}" for rank in range(run.learners)]


def _explain_failure(futures: Sequence[Future], error: CollectiveError) -> UnigymError:
    """Name the rank that failed first. The others report only a closed connection."""
    wait(futures, _FAILURE_REPORT_SECONDS)
    for rank, future in enumerate(futures, 1):
        if future.done() and (cause := future.exception()) and not isinstance(cause, CollectiveError):
            return UnigymError(f"Learner {rank} failed. {cause}\n{_RESUME_ADVICE}")
    return UnigymError(f"A learner did not respond. {error}\n{_RESUME_ADVICE}")


class _ReplicatedAlgorithm:
    """One model's replicas on all ranks. They are created at the first update."""

    replica: Replica
    worker_checksums: list[list[int]]

    def __init__(self, ranks: LearnerRanks, model: Model, devices: list[str]) -> None:
        self.ranks, self.model, self.devices = ranks, model, devices
        self._user_attributes: list[Any] | None = None  # after the last update

    def run_update(self, update: Update, batch: Tensors) -> Tensors:
        if self._needs_new_replicas():
            self._create_replicas()
        shards, checksums = split_batch(batch, len(self.devices)), self.replica.compute_checksums()
        arguments = []
        for rank, worker_checksums in enumerate(self.worker_checksums, 1):
            stale_indices = [index for index, checksum in enumerate(checksums) if checksum != worker_checksums[index]]
            blocks = {index: self.replica.blocks[index].to("cpu", copy=True).numpy() for index in stale_indices}
            # The seed depends only on the weights, so a resume is exact without the workers' generators.
            seed = derive_seed(rank, checksums[: self.replica.parameter_block_count])
            arguments.append((self.model.behavior, update, shards[rank], blocks, seed))
        run_first_shard = partial(self.replica.run_update, update, shards[0])
        outputs, *replies = self.ranks.call_ranks("run_update", arguments, run_first_shard)
        worker_outputs, self.worker_checksums = map(list, zip(*replies))
        self._user_attributes = _list_user_attributes(self.model.algorithm)
        return merge_outputs(shards, [outputs, *worker_outputs])

    def _needs_new_replicas(self) -> bool:
        """Checksums miss an attribute that user code has rebound since the last update, such as a Python number."""
        if self._user_attributes is None:
            return True
        return list(map(id, self._user_attributes)) != list(map(id, _list_user_attributes(self.model.algorithm)))

    def _create_replicas(self) -> None:
        model, data = self.model, serialize_algorithm(self.model.algorithm)
        is_capture_enabled = model.capture(dict).function.is_enabled
        options = [ReplicaOptions(device, model.thread_count, is_capture_enabled) for device in self.devices]
        arguments = [(model.behavior, data, self.devices[0], worker_options) for worker_options in options[1:]]
        create_replica = partial(Replica, model.algorithm, options[0], self.ranks.group)
        self.replica = self.ranks.call_ranks("load_algorithm", arguments, create_replica)[0]
        self.worker_checksums = [self.replica.compute_checksums()] * len(arguments)
