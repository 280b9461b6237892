"""Lets the training loop wait for either a simulator or a background update, without polling."""

import threading
from collections.abc import Callable

_POLL_SECONDS = 0.05  # for a backend that does not call `notify_waiters`
_condition = threading.Condition()


def notify_waiters() -> None:
    """Call this from any thread, after a change that a predicate of `wait_until` may depend on."""
    with _condition:
        _condition.notify_all()


def wait_until(predicate: Callable[[], bool]) -> None:
    with _condition:
        while not predicate():
            _condition.wait(_POLL_SECONDS)
