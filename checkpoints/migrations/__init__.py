"""Upgrades of stored checkpoints to the current format, applied in memory when a file is read."""

from typing import Any

from unigym.checkpoints.migrations.format_1 import migrate_format_1

_MIGRATIONS = {1: migrate_format_1}  # each returns the next format


def migrate_checkpoint(values: dict[str, Any]) -> dict[str, Any]:
    while values["format"] in _MIGRATIONS:
        values = _MIGRATIONS[values["format"]](values) | {"format": values["format"] + 1}
    return values
