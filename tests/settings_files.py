"""Parsing a settings file's text as the command line does."""

from pathlib import Path

from unigym import run
from unigym.cli.flags import build_layers
from unigym.settings.config import Config


def parse_with_file(text, *flags, option="-c"):
    Path("file.yaml").write_text(text, encoding="utf-8")
    return run.parse_arguments([option, "file.yaml", *flags])


def load_config(text, *flags, option="-c"):
    return Config(build_layers(parse_with_file(text, *flags, option=option)))
