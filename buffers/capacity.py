"""Checks that a buffer fits in the memory of the host or of its device."""

import torch

from unigym.core import machine
from unigym.core.errors import UsageError

_DEFAULT_CAPACITY = 1_000_000


def get_available_bytes(device: torch.device | None) -> int:
    """Return a GPU's free memory, and otherwise the memory limit of this process."""
    if device is not None and device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    return machine.get_memory_limit()


def check_size(name: str, key: str, row_count: int, row_bytes: int, device: torch.device | None) -> None:
    """Reject a buffer that needs more than 80% of the memory. `key` is the setting that determines `row_count`."""
    if row_count * row_bytes > 0.8 * (limit := get_available_bytes(device)):
        available = "this process may use" if device is None else f"{device} has"
        raise UsageError(
            f"A {name} of {row_count:,} rows needs {row_count * row_bytes / 1e9:,.1f} GB, and {available} "
            f"{limit / 1e9:,.1f} GB. With --set {key}={limit // 2 // row_bytes} it would take half."
        )


def choose_replay_capacity(requested: int | None, row_bytes: int, device: torch.device | None = None) -> int:
    if requested:
        check_size("replay", "capacity", requested, row_bytes, device)
    return requested or min(_DEFAULT_CAPACITY, max(get_available_bytes(device) // 4 // row_bytes, 16))
