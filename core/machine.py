"""Resource limits of this process, and the choice of device and thread count for a model."""

import os
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import psutil
import torch

from unigym.core.errors import UsageError

# Multiply-accumulates (MACs) in one forward pass over a batch. Below these, dispatch overhead exceeds the speedup.
_MIN_MACS_FOR_TWO_THREADS = 4e6
_MIN_EAGER_MACS_FOR_TWO_THREADS = 3e7  # PyTorch wakes its threads for each operator, which is slow on shared cores
_MIN_MACS_FOR_GPU = 3e7

_caller_thread_limit: ContextVar[int | None] = ContextVar("caller_thread_limit", default=None)


def _read_cgroup_limit(name: str) -> list[int]:
    path = Path("/sys/fs/cgroup") / name
    fields = path.read_text().split() if path.exists() else ["max"]
    return [] if fields[0] == "max" else list(map(int, fields))


def get_core_count() -> int:
    """Return the number of usable cores, given the CPU affinity and the cgroup quota of a container."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _read_cgroup_limit("cpu.max") or (count, 1)
    return max(min(count, quota // period), 1)


def get_memory_limit() -> int:
    """Return the usable memory in bytes, given the physical memory, the cgroup limit and `ulimit`."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limit("memory.max"), *_get_rlimit_headroom()])


def _get_rlimit_headroom() -> list[int]:
    """Return the bytes left under `ulimit -v` and `ulimit -d`, which count reserved pages as well as used ones."""
    if sys.platform != "linux":
        return []
    process = psutil.Process()
    usage = process.memory_info()
    used_bytes = {psutil.RLIMIT_AS: usage.vms, psutil.RLIMIT_DATA: usage.data}
    limits = {resource: process.rlimit(resource)[0] for resource in used_bytes}
    return [max(limit - used_bytes[key], 0) for key, limit in limits.items() if limit != psutil.RLIM_INFINITY]


def get_thread_limit() -> int:
    """Return the maximum default thread count, given the cores and the limits that the user has set."""
    # OMP_NUM_THREADS may list one count for each nesting level.
    counts = [os.environ.get(name, "").partition(",")[0].strip() for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")]
    limits = [get_core_count(), _caller_thread_limit.get(), *(int(count) for count in counts if count.isdecimal())]
    return min(filter(None, limits))


@contextmanager
def preserve_thread_count() -> Iterator[None]:
    """Treat a count that the caller lowered with `torch.set_num_threads` as a limit, and restore it on exit."""
    count = torch.get_num_threads()
    default_count = min(psutil.cpu_count(logical=False) or 1, get_core_count())
    token = _caller_thread_limit.set(count if count < default_count else None)
    try:
        yield
    finally:
        _caller_thread_limit.reset(token)
        torch.set_num_threads(count)


@contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the generators of Python, NumPy and PyTorch's CPU on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def fork_torch_generators(seed: int) -> Iterator[None]:
    """Seed the generators of the CPU and the current GPU, and restore them on exit."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed(seed)
        yield


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def choose_thread_count(mac_count: float, *, is_eager: bool = False) -> int:
    """Return the thread count for a model with `mac_count` MACs per batch, whose updates run eagerly or captured.

    It does not depend on a timing, because the count changes the rounding of gradients, and thus a seeded result.
    """
    threshold = _MIN_EAGER_MACS_FOR_TWO_THREADS if is_eager else _MIN_MACS_FOR_TWO_THREADS
    return max(1, min(get_thread_limit(), 8, int(2 * (mac_count / threshold) ** 0.5)))


def choose_device(name: str, mac_count: float) -> torch.device:
    """Resolve the `device` setting for a model with `mac_count` MACs per batch."""
    if name == "auto":
        return torch.device("cuda" if mac_count >= _MIN_MACS_FOR_GPU and torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if (device.index or 0) >= getattr(torch, device.type).device_count():
        raise UsageError(
            f"PyTorch finds no {name} device. Use --device cpu, or install a PyTorch build that supports it."
        )
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)  # streams and CUDA graphs are created on the current device
    return device
