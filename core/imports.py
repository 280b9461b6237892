"""Importing PyTorch, whose hundreds of thousands of objects the garbage collector would otherwise scan repeatedly."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def preload_torch() -> None:
    """Import PyTorch, and exclude all existing objects from garbage collection, which halves the time to exit.

    Call this only in a process that unigym started, and before it imports user code: frozen objects in reference
    cycles are never finalized, so a module-level file would not be flushed.
    """
    if "torch" not in sys.modules:
        with pause_garbage_collection():
            import_module("torch")
            gc.freeze()
