"""Values and behavior names that need conversion before they are stored."""

from dataclasses import fields

import numpy as np

from unigym.checkpoints import files
from unigym.checkpoints.schema import Checkpoint
from unigym.core.paths import get_behavior_directory
from unigym.core.types import Spec


def test_numpy_scalars_round_trip_through_a_checkpoint(tmp_path):
    values = {field.name: {} for field in fields(Checkpoint)} | {"spec": Spec((), 1)}
    values["trainer_state"] = {"scalars": [np.float64(0.5), np.int64(3), np.True_]}
    files.write_checkpoint(tmp_path / "a.pt", Checkpoint(**values))
    assert files.read_checkpoint(tmp_path / "a.pt").trainer_state["scalars"] == [0.5, 3, True]


def test_only_ambiguous_team_names_get_a_checksum(tmp_path):
    names = [
        get_behavior_directory(tmp_path, name).name for name in ("red_team?team=0", "red?team=1", "red_team1?team=0")
    ]
    assert names[:2] == ["red_team", "red_team1"] and names[2].startswith("red_team1-")
