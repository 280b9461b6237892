"""The gRPC server for one player. A request carries observations and blocks until the trainer replies."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any

from unigym.core.errors import UsageError

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # read on import; gRPC would log its own error for a port in use
import grpc

_OPTIONS = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]


class _DaemonExecutor(Executor):
    """Python joins a ThreadPoolExecutor at exit, which would hang on a pending request."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=self._run_jobs, name="unity-server", daemon=True).start()

    def _run_jobs(self) -> None:
        for future, function, arguments in iter(self._jobs.get, None):
            future.set_result(function(*arguments))

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, function, arguments))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._jobs.put(None)


class RpcServer:
    """Listens on loopback only, since the protocol has no authentication. Port 0 selects a free port."""

    def __init__(self, port: int, on_request: Callable[[bytes], None]) -> None:
        self.has_pending_request = False
        self._on_request = on_request
        self._replies: SimpleQueue[bytes] = SimpleQueue()
        self._final_reply: bytes | None = None
        self._executor = _DaemonExecutor()
        methods = {"Exchange": grpc.unary_unary_rpc_method_handler(self._handle_exchange)}
        service = grpc.method_handlers_generic_handler("communicator_objects.UnityToExternalProto", methods)
        self._server = grpc.server(self._executor, [service], options=_OPTIONS)
        try:
            self.port: int = self._server.add_insecure_port(f"127.0.0.1:{port}")
        except RuntimeError:
            self._executor.shutdown()
            raise UsageError(
                f"Port {port} is in use or reserved. Stop the process that uses it, or choose another --port."
            ) from None
        self._server.start()

    def _handle_exchange(self, request: bytes, _context: object) -> bytes:
        if self._final_reply:
            return self._final_reply
        self.has_pending_request = True
        self._on_request(request)
        return self._replies.get()

    def send_reply(self, message: bytes) -> None:
        self.has_pending_request = False
        self._replies.put(message)

    def set_final_reply(self, message: bytes) -> None:
        """Reply with `message` to the pending request and all later ones."""
        self._final_reply = message
        self._replies.put(message)

    def close(self) -> None:
        self._server.stop(grace=0.2).wait()
        self._executor.shutdown()
