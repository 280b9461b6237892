"""The names of files and directories within a run."""

import re
from pathlib import Path
from zlib import crc32

CONFIG_FILE = "config.yaml"
RUN_INFO_FILE = "run.json"
_UNSAFE_PATTERN = re.compile(
    r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE
)
_RESERVED_NAMES = {"logs", "tensorboard", "wandb", "summary.json", "log.txt", "log.xlsx", "report.html"}
_RESERVED_NAMES |= {CONFIG_FILE, RUN_INFO_FILE}


def sanitize_name(name: str) -> str:
    """Return a directory name that is valid on every operating system."""
    return _UNSAFE_PATTERN.sub("_", name[:80]) or "_"


def get_behavior_directory(run_directory: Path, behavior: str) -> Path:
    """Return the subdirectory for the checkpoints of `behavior`, whose name may be any string."""
    name = behavior.removesuffix("?team=0").replace("?team=", "_team")
    # A name that had to change gets a checksum, so that it cannot collide with another behavior's.
    is_plain = sanitize_name(name) == name and name.lower() not in _RESERVED_NAMES
    if is_plain and not re.search(r"_team-?\d+($|\?)", behavior):
        return run_directory / name
    return run_directory / f"{sanitize_name(name)}-{crc32(behavior.encode()):08x}"
