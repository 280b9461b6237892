"""Reads settings files: native files, mlagents-learn trainer files, and sampler files."""

import logging
from pathlib import Path
from typing import Any

from unigym.core import yaml_files
from unigym.settings.coercion import expand_user_paths
from unigym.settings.layers import Layer
from unigym.settings.mlagents.layouts import check_layout, is_trainer_file
from unigym.settings.mlagents.parameters import translate_sampler_file
from unigym.settings.mlagents.translation import translate_trainer_file

log = logging.getLogger("unigym")


def read_config(path: Path, overrides: dict[str, Any] | None = None) -> Layer:
    """Read a native or an mlagents-learn file. `overrides` are the merged values of the layers that follow it."""
    path = path.expanduser()
    duplicates: list[str] = []
    values = yaml_files.read_file(path, on_duplicate=duplicates.append)
    check_layout(str(path), values)
    if is_trainer_file(values):
        for message in duplicates:
            _warn_duplicate(message)
        return Layer(str(path), expand_user_paths(translate_trainer_file(str(path), values, overrides or {})))
    values = expand_user_paths(yaml_files.read_file(path, keep_empty=True))
    if isinstance(values.get("gym"), dict) and values["gym"].get("id"):
        values.setdefault("backend", "pettingzoo" if "pettingzoo" in values else "gym")
    return Layer(str(path), values)


def _warn_duplicate(message: str) -> None:
    log.warning("%s. The last value is used, as in mlagents-learn.", message)


def read_ignoring_duplicates(path: str) -> dict[str, Any]:
    return yaml_files.read_file(Path(path), on_duplicate=lambda _: None)


def read_sampler_file(path: str) -> Layer:
    options = {"on_duplicate": _warn_duplicate} if is_trainer_file(read_ignoring_duplicates(path)) else {}
    return translate_sampler_file(path, yaml_files.read_file(Path(path), yaml_files.MAX_BYTES, **options))
