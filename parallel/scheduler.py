"""Long jobs, such as training runs, on a `WorkerPool`.

A job's stdout is forwarded to the driver, and `query_driver` lets it request a decision. If the driver stops or dies,
each job gets a deferred interrupt, as from Ctrl-C, so that it can save a checkpoint. A job on a node without the
driver's disk first gets its existing output directories, and sends back their changes.
"""

import io
import logging
import os
import shutil
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from unigym.core import interrupts
from unigym.core.errors import UnigymError
from unigym.parallel.directory_sync import DirectoryReceiver, DirectorySelection, DirectorySender
from unigym.parallel.host import Reply
from unigym.parallel.pool import Worker, WorkerPool
from unigym.parallel.rpc_client import WorkerDiedError
from unigym.parallel.rpc_server import get_connection
from unigym.parallel.shipment import is_using_copy, pickle_for_worker, restore_driver_paths, unpickle_in_worker

log = logging.getLogger("unigym")

_POLL_SECONDS = 0.2
_MAX_STARTING_RAY_WORKERS = 16  # Ray holds them back until a node has the resources
_connection_lock = threading.Lock()
_output_sender: DirectorySender | None = None


@dataclass
class Job:
    """A function to run in a worker, and its handlers, which run on the driver's thread.

    Attributes:
        label: The prefix of its output lines.
        on_done: Receives the completed future of `function`. If it raises, all jobs are stopped.
        on_query: Receives the argument of `query_driver`, and returns the reply.
        retry_count: How many more times to run `function` if its worker dies.
        outputs: The directories that it writes. Their root is the `base_directory` of the pool's shipment.
    """

    label: str
    function: Callable[[], Any]
    on_done: Callable[[Future], None]
    on_query: Callable[[Any], Any] | None = None
    retry_count: int = 0
    outputs: DirectorySelection | None = None


class _Message(NamedTuple):
    """An intermediate result of a call. The driver's next request is the reply."""

    payload: Any
    kind: Literal["query", "stdout", "download", "upload"]


def query_driver(payload: Any) -> Any:
    """From within a job, return the result of its `on_query(payload)`, or None if the driver has disconnected."""
    with _connection_lock:
        return _exchange_message(_Message(payload, "query"))


def should_send_outputs() -> bool:
    """From within a job, return whether its outputs are on another disk than the driver's, and are due to be sent."""
    return bool(_output_sender and _output_sender.is_due)


def send_outputs() -> None:
    """From within a job, send the changes to its outputs. A retry on another node starts from the latest ones."""
    for batch in _output_sender.iterate_batches() if _output_sender else ():
        with _connection_lock:
            _exchange_message(_Message(batch, "upload"))


@contextmanager
def _synchronize_outputs(outputs: DirectorySelection) -> Iterator[None]:
    global _output_sender
    _delete_directories(outputs)  # left by a worker that died
    receiver, is_complete = DirectoryReceiver(outputs.root), False
    while not is_complete:
        with _connection_lock:
            if not (batch := _exchange_message(_Message(None, "download"))):
                raise UnigymError("The driver disconnected before the job started.")
        receiver.apply_batch(batch)
        is_complete = batch.is_last
    _output_sender = DirectorySender(outputs, restore_driver_paths)
    deque(_output_sender.iterate_batches(), maxlen=0)  # the driver has these already
    try:
        yield
    finally:
        send_outputs()
        _output_sender = None
        _delete_directories(outputs)


def _delete_directories(outputs: DirectorySelection) -> None:
    for directory in outputs.list_directories():
        shutil.rmtree(directory, ignore_errors=True)


def _exchange_message(message: _Message) -> Any:
    connection = get_connection()
    connection.send(Reply(message))
    match connection.receive():
        case ("call", ("reply", (reply,))):
            return reply
    return None


class _ForwardedOutput(io.TextIOBase):
    """A job's stdout. It is not a terminal, so runs show no live display."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self.owner_pid: int | None = os.getpid()

    def write(self, text: str) -> int:
        if self.owner_pid == os.getpid():  # a forked process must not use the connection or its lock
            with _connection_lock:
                if self.owner_pid:
                    _exchange_message(_Message(restore_driver_paths(text), "stdout"))
                    return len(text)
        return sys.stderr.write(text)

    def stop_forwarding(self) -> None:
        with _connection_lock:
            self.owner_pid = None


class _JobRunner:
    """The worker's object."""

    def __init__(self) -> None:
        get_connection().watch_for_disconnect(partial(interrupts.request_interrupt, signal.SIGINT))

    def confirm_start(self) -> None:
        pass

    def run_job(self, pickled_job: bytes) -> Any:
        output = _ForwardedOutput()
        try:
            with interrupts.defer_signals(), redirect_stdout(output):
                function, outputs = unpickle_in_worker(pickled_job)
                with _synchronize_outputs(outputs) if outputs and is_using_copy() else nullcontext():
                    return function()
        finally:
            output.stop_forwarding()  # a thread may outlive the job

    def close(self) -> None:
        pass


class _Attempt:
    """The driver's side of one execution of a job."""

    def __init__(self, job: Job) -> None:
        self.job = job
        outputs = job.outputs or DirectorySelection("", [])
        self.downloads, self.receiver = DirectorySender(outputs).iterate_batches(), DirectoryReceiver(outputs.root)

    def handle_message(self, message: _Message) -> Any:
        """Return the reply."""
        match message.kind:
            case "query":
                return self.job.on_query(message.payload) if self.job.on_query else None
            case "download":
                return next(self.downloads)
            case "upload":
                self.receiver.apply_batch(message.payload)
            case "stdout":
                with suppress(OSError):  # a closed pipe must not stop training
                    lines = [f"{self.job.label}: {line}\n" for line in message.payload.splitlines() if line]
                    print("".join(lines), end="", flush=True)
        return None


class _Slot(NamedTuple):
    """A worker with a pending call. `attempt` is None while the worker starts."""

    worker: Worker
    variables: Mapping[str, str]
    attempt: _Attempt | None = None


class JobScheduler:
    """Assigns jobs to workers as these become ready.

    Args:
        worker_variables: The environment variables of each worker. Its length limits the concurrent jobs.
        cpus: CPUs to reserve for each worker on Ray.
        gpus: GPUs to reserve for each worker on Ray.
        reuses_workers: Whether a process runs several jobs, which saves their imports.
    """

    def __init__(
        self,
        pool: WorkerPool,
        worker_variables: Sequence[Mapping[str, str]],
        cpus: float = 1,
        gpus: float = 0,
        *,
        reuses_workers: bool = True,
    ) -> None:
        self.pool, self.cpus, self.gpus, self.reuses_workers = pool, cpus, gpus, reuses_workers
        self._free_variables = deque(worker_variables)
        self._slots: dict[Future, _Slot] = {}
        self._retries: deque[Job] = deque()
        self._has_start_failed = False

    def run_jobs(self, jobs: Iterator[Job], job_count: int) -> None:
        """Run `job_count` jobs, taking each from `jobs` only once a worker is ready for it.

        After an interrupt or a handler's exception, wait for the running jobs to stop before raising it.
        """
        self._jobs, self._queued_count = jobs, job_count
        try:
            while self._queued_count or any(slot.attempt for slot in self._slots.values()):
                self._start_workers()
                for future, slot in self._poll_calls():
                    self._handle_result(future, slot)
        finally:
            self._stop_jobs()

    def _start_workers(self) -> None:
        limit = min(self._queued_count, _MAX_STARTING_RAY_WORKERS) if self.pool.ray_address else self._queued_count
        while self._free_variables and sum(not slot.attempt for slot in self._slots.values()) < limit:
            variables = self._free_variables.popleft()
            worker = self.pool.start_worker(
                _JobRunner, self.cpus, self.gpus, needs_subprocess=True, variables=variables
            )
            self._slots[worker.submit("confirm_start")] = _Slot(worker, variables)

    def _poll_calls(self) -> Iterator[tuple[Future, _Slot]]:
        """Reply to messages, and yield the calls that have ended."""
        completed = wait(self._slots, _POLL_SECONDS, FIRST_COMPLETED).done
        interrupts.raise_if_pending()
        for future in completed:
            slot = self._slots[future]
            if slot.attempt and not future.exception() and isinstance(message := future.result(), _Message):
                reply = slot.attempt.handle_message(message)
                self._slots[slot.worker.submit("reply", reply)] = self._slots.pop(future)
            else:
                if slot.attempt:
                    slot.attempt.receiver.discard_pass()
                yield future, self._slots.pop(future)

    def _handle_result(self, future: Future, slot: _Slot) -> None:
        worker, variables, attempt = slot
        job, error = attempt.job if attempt else None, future.exception()
        has_died = isinstance(error, WorkerDiedError)
        if not job:
            if error and (self._has_start_failed or not has_died):  # one death may be the loss of a node
                raise error
            self._has_start_failed = has_died
        elif has_died and job.retry_count:
            log.warning("%s lost its worker, and is restarted: %s", job.label, str(error).partition("\n")[0])
            job.retry_count -= 1
            self._retries.append(job)
            self._queued_count += 1
        else:
            job.on_done(future)

        if has_died or not self._queued_count or (job and not self.reuses_workers):
            self.pool.close_worker(worker)
            self._free_variables.append(variables)
        else:
            job = self._retries.popleft() if self._retries else next(self._jobs)
            self._queued_count -= 1
            pickled_job = pickle_for_worker((job.function, job.outputs), self.pool.manifest)
            self._slots[worker.submit("run_job", pickled_job)] = _Slot(worker, variables, _Attempt(job))

    def _stop_jobs(self) -> None:
        self._slots = {future: slot for future, slot in self._slots.items() if slot.attempt}
        for slot in self._slots.values():
            slot.worker.disconnect()
        while self._slots:
            list(self._poll_calls())
