"""Starting Ray on this machine, or connecting to a cluster."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from unigym.core.errors import UnigymError, UsageError

_ENVIRONMENT_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this applies on every system: bind to loopback, and do not look up a route to a public address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would upload the working directory and build a new environment for its workers.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_worker_niceness": "0",  # at the default niceness, any other process starves the workers
}
# Disables TPU detection, which can query Google's metadata server.
NO_TPU = {"TPU": 0}
_CONNECT_TIMEOUT_SECONDS = 10
_ARCHIVE_LEASE_SECONDS = 300


def require_package(package: str, feature: str) -> None:
    """Raise `UsageError` unless the optional dependency `package`, which `feature` uses, is installed."""
    if not find_spec(package):
        raise UsageError(f"{feature} requires an optional package: pip install {package}")


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Make Ray nodes that start in this context listen on loopback, and open no outside connection."""
    with patch.dict(os.environ, _ENVIRONMENT_VARIABLES):
        from ray._private import node, ray_constants

        # Ray reads these variables when it is imported, which a script may have done already. Under `uv run`, its
        # workers would then start outside the project's environment, and the run would wait for them forever.
        constants = patch.multiple(ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False)
        # Even with the dashboard and usage reports off, the API server queries three cloud metadata servers.
        # No option prevents that, and nothing else needs the server.
        with constants, patch.object(node.Node, "start_api_server"):
            yield


@contextmanager
def connect_to_ray(address: str, local_cpu_count: int) -> Iterator[None]:
    """Connect for the duration of the context, unless the calling script has connected already.

    Args:
        address: `HOST:PORT`, `auto`, or `local` to start a cluster.
        local_cpu_count: The CPUs that a `local` cluster offers.
    """
    require_package("ray", "--ray")
    if "://" in address:
        raise UsageError(f"--ray takes HOST:PORT, not {address}. Run unigym on one of the cluster's nodes.")
    with restrict_to_loopback(), ExitStack() as stack:
        import ray

        if not ray.is_initialized():
            if address not in ("local", "auto"):
                _check_reachable(address)
            stack.callback(ray.shutdown, wait_for_processes=True)
            local_options = {"num_cpus": local_cpu_count, "resources": NO_TPU, "include_dashboard": False}
            _initialize_ray(address, local_options if address == "local" else {})
        yield


@contextmanager
def upload_archive(path: Path) -> Iterator[str]:
    """Store a ZIP file in the cluster, and yield its URI for the runtime environment of actors.

    Ray's public interface uploads only in `ray.init`, which a script or another pool may have called already.
    """
    from ray._private.runtime_env import packaging

    def renew_lease() -> None:  # an actor's reference does not keep the archive, and nodes may join at any time
        while not is_closed.wait(_ARCHIVE_LEASE_SECONDS / 5):
            packaging.pin_runtime_env_uri(uri, expiration_s=_ARCHIVE_LEASE_SECONDS)

    uri, is_closed = packaging.get_uri_for_package(path), threading.Event()
    try:
        packaging.pin_runtime_env_uri(uri, expiration_s=_ARCHIVE_LEASE_SECONDS)
        if not packaging.package_exists(uri):
            packaging.upload_package_to_gcs(uri, path.read_bytes())
    except (RuntimeError, ValueError) as error:
        raise UnigymError(f"Cannot upload the run's files to Ray: {error}") from None
    thread = threading.Thread(target=renew_lease, name="archive-lease", daemon=True)
    thread.start()
    try:
        yield uri
    finally:
        is_closed.set()
        thread.join(_CONNECT_TIMEOUT_SECONDS)


def _check_reachable(address: str) -> None:
    """Fail fast, because Ray retries a wrong address for many minutes."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and len(port) < 6 and int(port) < 2**16):
        raise UsageError(f"--ray takes local, auto or HOST:PORT, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise UnigymError(
            f"Cannot connect to a Ray cluster at {address}: {error}. Start its head node, or use --ray local."
        ) from None


def _initialize_ray(address: str, options: dict[str, Any]) -> None:
    import ray

    # Ray installs its own handler for this signal, which would exit without a checkpoint.
    signal_number = getattr(signal, "SIGBREAK", signal.SIGTERM)
    handler = signal.getsignal(signal_number)
    try:
        ray.init(address, logging_level=logging.ERROR, **options)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise UnigymError(
            f"Cannot use Ray at {address}: {error}\nThis machine must be a node of the cluster."
        ) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal_number, handler)
