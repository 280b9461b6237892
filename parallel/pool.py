"""A pool of stateful workers, in subprocesses or Ray actors. It serves collectors, seeds and sweeps."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self

from unigym.core.errors import UnigymError
from unigym.core.plugins import ImportContext
from unigym.parallel.directory_sync import DirectoryReceiver
from unigym.parallel.host import Host, Reply, WorkerSetup
from unigym.parallel.ray_cluster import connect_to_ray
from unigym.parallel.rpc_client import RpcClient, WorkerDiedError
from unigym.parallel.shipment import Manifest, Shipment, pickle_for_worker, upload_shipment

log = logging.getLogger("unigym")

CLOSE_TIMEOUT_SECONDS = 10


class Worker(ABC):
    """A handle to an object in another process, which handles one call at a time."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.has_responded = False
        self._log_receiver = DirectoryReceiver(setup.log_directory.parent) if setup.log_directory else None

    def submit(self, method: str, *arguments: Any) -> Future:
        """Call a method of the object.

        Returns:
            A future. It raises `WorkerDiedError` if the worker was lost, and `UnigymError` if the method raised.
        """
        return self._unwrap_reply(self._call(method, arguments))

    def _unwrap_reply(self, call: Future) -> Future:
        future: Future = Future()
        call.add_done_callback(partial(self._resolve_future, future))
        return future

    def _resolve_future(self, future: Future, call: Future) -> None:
        if cause := call.exception():
            return future.set_exception(WorkerDiedError(str(cause)))
        self.has_responded = True
        result, error, log_batches = call.result()
        try:
            for batch in log_batches:
                assert self._log_receiver
                self._log_receiver.apply_batch(batch)
        except UnigymError as write_error:
            log.warning("%s A worker's logs are incomplete.", write_error)
        return future.set_exception(error) if error else future.set_result(result)

    @abstractmethod
    def _call(self, method: str, arguments: tuple[Any, ...]) -> Future: ...

    @abstractmethod
    def disconnect(self) -> None:
        """Close the request pipe of a subprocess during a call, as the driver's exit would. Replies still arrive."""

    @abstractmethod
    def close(self) -> Future:
        """Call the object's `close` method after the pending calls."""

    @abstractmethod
    def kill(self) -> None: ...


class ProcessWorker(Worker):
    def __init__(self, setup: WorkerSetup) -> None:
        super().__init__(setup)
        self.executor = ThreadPoolExecutor(1)
        self.client = RpcClient(partial(Host, setup))

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Future:
        def call() -> Any:
            self.client.call_async("call", method, arguments)
            return self.client.get_result()

        return self.executor.submit(call)

    def disconnect(self) -> None:
        self.client.close_requests()

    def close(self) -> Future:
        return self.executor.submit(self.client.close)

    def kill(self) -> None:
        self.client.process.kill()
        self.close()
        self.executor.shutdown()


class _SubprocessHost:
    """A Ray actor that forwards calls to a subprocess on its node. Its second thread serves `disconnect`."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.worker = ProcessWorker(setup)

    def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        return self.worker._call(method, arguments).result()

    def disconnect(self) -> None:
        self.worker.disconnect()

    def close(self) -> Reply:
        self.worker.close().result()
        return Reply()


class RayWorker(Worker):
    """Starts once a node has the resources. Ray terminates it when the driver exits."""

    def __init__(self, setup: WorkerSetup, cpus: float, gpus: float, needs_subprocess: bool) -> None:
        import ray

        super().__init__(setup)
        host_class, thread_count = (_SubprocessHost, 2) if needs_subprocess else (Host, 1)
        options: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus, "max_concurrency": thread_count}
        if setup.manifest:
            script_modules = ray.get_runtime_context().runtime_env.get("py_modules", [])
            options["runtime_env"] = {"py_modules": [setup.manifest.uri, *script_modules]}
        actor_class: Any = ray.remote(host_class).options(scheduling_strategy="SPREAD", **options)
        self.actor = actor_class.remote(setup)

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Future:
        return self.actor.call.remote(method, arguments).future()

    def disconnect(self) -> None:
        self.actor.disconnect.remote()

    def close(self) -> Future:
        return self._unwrap_reply(self.actor.close.remote().future())

    def kill(self) -> None:
        import ray

        ray.kill(self.actor)


class WorkerPool:
    """A context manager that starts workers, and terminates them on exit.

    Args:
        ray_address: A Ray cluster, or `local` to start one. With None, workers are subprocesses.
        local_cpu_count: The CPUs that a `local` cluster offers.
        shipment: Files to copy to the Ray nodes that do not have them.
        log_directory: A temporary directory. What workers write to `host.get_log_directory()` arrives in its
            subdirectories `worker-<number>`. From another node it comes with their replies, and the rest when they
            are closed, unless they have `needs_subprocess`.
        initializer: Called in each worker before it imports any plugin or unpickles its factory.
    """

    def __init__(
        self,
        ray_address: str | None = None,
        local_cpu_count: int = 1,
        shipment: Shipment | None = None,
        log_directory: Path | None = None,
        initializer: Callable[[], None] | None = None,
    ) -> None:
        self.ray_address, self.local_cpu_count = ray_address, local_cpu_count
        self.shipment, self.log_directory, self.initializer = shipment, log_directory, initializer
        self.manifest: Manifest | None = None
        self.workers: list[Worker] = []
        self._worker_numbers = count()
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.ray_address:
                stack.enter_context(connect_to_ray(self.ray_address, self.local_cpu_count))
                if self.shipment:
                    self.manifest = stack.enter_context(upload_shipment(self.shipment))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            for worker in self.workers:
                self._stack.callback(worker.kill)
            wait([worker.close() for worker in self.workers if worker.has_responded], CLOSE_TIMEOUT_SECONDS)

    def start_worker(
        self,
        factory: Callable[[], Any],
        cpus: float = 1,
        gpus: float = 0,
        *,
        needs_subprocess: bool = False,
        variables: Mapping[str, str] | None = None,
    ) -> Worker:
        """Start a worker, without waiting for it.

        Args:
            factory: Called in the worker to create its object, which must have a `close` method.
            cpus: CPUs to reserve on Ray.
            gpus: GPUs to reserve on Ray.
            needs_subprocess: Host the object in a subprocess on Ray too, so that it can use the RPC connection.
            variables: Environment variables, which are set before any plugin is imported.
        """
        log_directory = self.log_directory and self.log_directory / f"worker-{next(self._worker_numbers)}"
        pickled_factory = pickle_for_worker(factory, self.manifest)
        setup = WorkerSetup(
            pickled_factory, ImportContext.capture(), variables or {}, self.manifest, log_directory, self.initializer
        )
        worker = RayWorker(setup, cpus, gpus, needs_subprocess) if self.ray_address else ProcessWorker(setup)
        self.workers.append(worker)
        return worker

    def close_worker(self, worker: Worker) -> None:
        """Let a worker close its object, and release its resources."""
        wait([worker.close()], CLOSE_TIMEOUT_SECONDS)
        self.kill_worker(worker)

    def kill_worker(self, worker: Worker) -> None:
        """Terminate a worker at once."""
        self.workers.remove(worker)
        worker.kill()
