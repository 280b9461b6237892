"""User-facing errors. Each message states the cause and the fix, and is printed without a traceback."""

from __future__ import annotations  # environment workers import this module, and may run Python 3.8

import sys
import traceback
from collections.abc import Iterable
from difflib import get_close_matches


class UnigymError(Exception):
    """The run cannot continue."""

    exit_status = 1


class UsageError(UnigymError):
    """An argument or a setting is invalid."""

    exit_status = 2


class DivergenceError(UnigymError):
    """A behavior's weights or outputs are not finite. The argument is the behavior's name."""

    def __str__(self) -> str:
        return (
            f"The model of {self.args[0]} has diverged to NaN or infinity; earlier checkpoints are kept. "
            "Lower learning_rate, or reward_scale if the rewards are very large."
        )


def suggest_name(unknown_name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names`, or lists them all if none is close."""
    names = sorted(known_names)
    if matches := get_close_matches(unknown_name, names, n=1):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {', '.join(names)}."


def report_error(error: BaseException) -> int:
    """Print `error` after the errors that it was raised while handling, and return the exit status."""
    if not isinstance(error, UnigymError | KeyboardInterrupt):
        traceback.print_exception(error)
        return 1
    if error.__context__ and not error.__suppress_context__:
        report_error(error.__context__)
    print(f"Error: {error}" if isinstance(error, UnigymError) else "Stopped.", file=sys.stderr)
    return getattr(error, "exit_status", 130)
