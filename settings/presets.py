"""Finds the presets that apply to an environment id."""

import re
from glob import escape
from importlib.util import find_spec
from pathlib import Path

PRESET_DIRECTORY = Path(__file__).parent.parent / "configs" / "presets"


def find_preset_names(environment_id: str) -> list[str]:
    """Return the candidate preset names for this id: its namespace, if it has one, and then its name."""
    # A PettingZoo module such as `classic.connect_four_v3` has the id `classic/connect_four-v3` too.
    environment_id = re.sub(r"^(?:mpe2|pettingzoo\.\w+)\.(\w+)_v(\d+)$", r"\1-v\2", environment_id)
    module, _, name = environment_id.rpartition(":")
    package = module.partition(".")[0]
    if module and name.isidentifier() and package not in ("gymnasium", "gym", "ale_py"):
        return []  # a user-defined class that only shares a preset's name
    if _is_atari_id(name) or (package == "ale_py" and "-ram" not in name):
        return ["ALE"]
    if name.isidentifier():  # Gymnasium resolves an unversioned id to the latest version
        return [name, *sorted(path.stem for path in PRESET_DIRECTORY.glob(f"{escape(name)}-v*.yaml"))[-1:]]
    return name.split("/")


def _is_atari_id(name: str) -> bool:
    """Whether this is one of ALE's ids without a namespace, such as `PongNoFrameskip-v4` or `Pong-v4`."""
    if re.fullmatch(r"\w+(NoFrameskip|Deterministic)(-v[04])?", name):
        return True
    if not (re.fullmatch(r"[A-Za-z0-9]+-v4", name) and (spec := find_spec("ale_py")) and spec.origin):
        return False
    roms = Path(spec.origin).with_name("roms").glob("*.bin")
    return name.removesuffix("-v4").lower() in {rom.stem.replace("_", "") for rom in roms}
