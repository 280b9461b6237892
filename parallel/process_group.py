"""The all-reduce between data-parallel ranks: Gloo for CPU tensors, and NCCL for CUDA tensors where it exists.

The backends are created directly, because `init_process_group` listens on every interface, selects Gloo's interface by
a name that differs between systems, and sets a global group that the user's script may already have.
"""

import os
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch.distributed as dist
from torch import Tensor

from unigym.core.errors import UnigymError

_LOOPBACK_ADDRESS = "127.0.0.1"


class CollectiveError(UnigymError):
    """Another rank has closed its connection, or has not responded within the timeout."""


class Rendezvous(NamedTuple):
    """What a rank needs to find the others. It is picklable."""

    rank_count: int
    create_store: Callable[[], Any]
    is_on_ray: bool


def _get_node_address(is_on_ray: bool) -> str:
    if not is_on_ray:
        return _LOOPBACK_ADDRESS
    import ray

    return ray.util.get_node_ip_address()


@contextmanager
def open_rendezvous(rank_count: int, *, is_on_ray: bool) -> Iterator[Rendezvous]:
    """Host the ranks' key-value store: in a temporary file, or on Ray at a free port of this node's address."""
    if not is_on_ray:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            yield Rendezvous(rank_count, partial(_open_file_store, str(Path(directory) / "store")), is_on_ray)
        return
    address = _get_node_address(is_on_ray)
    listener = socket.create_server((address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    port = listener.getsockname()[1]
    server = dist.TCPStore(address, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
    yield Rendezvous(rank_count, partial(_connect_to_store, address, server.port), is_on_ray)


def _open_file_store(path: str) -> Any:
    return dist.FileStore(path)


def _connect_to_store(address: str, port: int) -> Any:
    return dist.TCPStore(address, port)


class ProcessGroup:
    """One rank's connections. The constructor returns once every rank has called it.

    Args:
        timeout_seconds: The maximum wait for the other ranks, in the constructor and in each all-reduce.
    """

    def __init__(self, rendezvous: Rendezvous, rank: int, timeout_seconds: float) -> None:
        self.rendezvous, self.rank, self.timeout = rendezvous, rank, timedelta(seconds=timeout_seconds)
        options = dist.ProcessGroupGloo._Options()
        options._devices = [dist.ProcessGroupGloo.create_device(hostname=_get_node_address(rendezvous.is_on_ray))]
        options._timeout, options._threads = self.timeout, 1
        with _convert_errors():
            self._store = rendezvous.create_store()
            self._store.set_timeout(self.timeout)
            self._backends = {"cpu": dist.ProcessGroupGloo(self._store, rank, rendezvous.rank_count, options)}

    def all_reduce(self, tensor: Tensor) -> None:
        """Replace the contiguous `tensor` with its sum over all ranks, or raise `CollectiveError`."""
        buffer = tensor if tensor.is_cuda and dist.is_nccl_available() else tensor.cpu()
        with _convert_errors():
            if buffer.is_cuda and "cuda" not in self._backends:
                self._connect_nccl(buffer)
            self._backends[buffer.device.type].allreduce([buffer]).wait(self.timeout)
        if buffer is not tensor:
            tensor.copy_(buffer)

    def close(self) -> None:
        """Close the connections, so that an all-reduce on another rank fails instead of waiting."""
        for device_type in list(self._backends):
            self._backends.pop(device_type).abort()

    def _connect_nccl(self, tensor: Tensor) -> None:
        # With a blocking wait, a timeout raises. Otherwise NCCL's watchdog terminates the process without a checkpoint.
        variables = {"TORCH_NCCL_BLOCKING_WAIT": "1"}
        if not self.rendezvous.is_on_ray:
            variables["NCCL_SOCKET_IFNAME"] = "lo"  # NCCL exists only on Linux
        with patch.dict(os.environ, variables):
            store = dist.PrefixStore("nccl", self._store)
            self._backends["cuda"] = dist.ProcessGroupNCCL(store, self.rank, self.rendezvous.rank_count)
            self._backends["cuda"].eager_connect_single_device(tensor.device)


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise CollectiveError(str(error).partition("\n")[0]) from None
