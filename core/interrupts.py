"""Defers Ctrl-C, SIGTERM and terminal hang-up until the run is in a resumable state."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    from unigym.core.windows_shutdown import delay_termination
else:
    from contextlib import nullcontext as delay_termination

# SIGHUP is a closed terminal; SIGBREAK is Ctrl-Break on Windows.
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)]
_pending_signals: list[int] = []


class Interrupted(KeyboardInterrupt):
    def __init__(self, signum: int) -> None:
        self.exit_status = 128 + signum


def raise_if_pending() -> None:
    """Raise `Interrupted` for a deferred signal. Code that blocks must call this several times per second."""
    if _pending_signals:
        raise Interrupted(_pending_signals.pop())


def request_interrupt(signum: int) -> None:
    """Mark a signal as pending, unless one already is."""
    _pending_signals[:] = _pending_signals or [signum]


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer the first signal to the next `raise_if_pending`. A second one raises immediately, to stop hung code."""

    def handle_signal(signum: int, _frame: object) -> None:
        raise_if_pending()
        _pending_signals.append(signum)

    signals = _SIGNALS if threading.current_thread() is threading.main_thread() else []
    # nohup ignores SIGHUP, which must stay ignored.
    signals = [signum for signum in signals if signum.name != "SIGHUP" or signal.getsignal(signum) != signal.SIG_IGN]
    previous_handlers = {signum: signal.signal(signum, handle_signal) for signum in signals}
    try:
        with delay_termination(lambda: request_interrupt(signal.SIGTERM)):
            yield
    finally:
        _pending_signals.clear()
        for signum, handler in previous_handlers.items():
            signal.signal(signum, handler)
