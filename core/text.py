"""Formatting and escaping shared by the terminal, the logs and the reports."""

import re
from collections.abc import Iterator
from datetime import timedelta
from html import escape
from typing import Any

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: object) -> str:
    """Backslash-escape the characters that are invalid in XML or that control a terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def escape_markup(text: object) -> str:
    """Escape `text` for HTML or XML."""
    return escape(escape_unprintable(text))


def format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def format_duration(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 10 else 1}f} s" if seconds < 60 else str(timedelta(seconds=round(seconds)))


def flatten_settings(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested settings as (dotted key, value)."""
    for key, value in settings.items():
        if isinstance(value, dict) and value:
            yield from flatten_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
