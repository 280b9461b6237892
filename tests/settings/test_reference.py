"""The generator of the settings reference, and its metadata file."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from unigym.algorithms import algorithms
from unigym.algorithms.rewards import reward_modules
from unigym.settings.run import RunSettings


@pytest.fixture(scope="module")
def generator():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate.py")))


@pytest.fixture(scope="module")
def rows(generator):
    """The table rows by key, and by `component/key`."""
    rows = {}
    for _, components, settings in generator.collect_sections():
        for setting in settings:
            keys = [setting.key, *(f"{name}/{setting.key}" for name in components)]
            rows |= dict.fromkeys(keys, generator.format_row(setting, components))
    return rows


def test_metadata_names_only_existing_keys(generator, rows):
    unit_keys = [key for keys in generator.METADATA["units"].values() for key in keys]
    equivalents = generator.METADATA["equivalents"]
    assert len(unit_keys) == len(set(unit_keys))
    assert {*unit_keys, *equivalents} - rows.keys() == set()
    assert {library for entry in equivalents.values() for library in entry} == {"mlagents", "sb3"}


def test_every_setting_is_documented(rows):
    expected = {
        *RunSettings.model_fields,
        *(key for name in algorithms for key in algorithms[name].Settings.model_fields),
    }
    assert expected - {key.partition(".")[0] for key in rows} == set()
    module_keys = {key for name in reward_modules for key in reward_modules[name].Settings.model_fields}
    assert {f"rewards.<name>.{key}" for key in module_keys} - rows.keys() == set()


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("tau", ["float", "(0, 1]", "by algorithm", ""]),
        ("noise_correlation", ["float", "[0, 1)", "`0`", ""]),
        ("hidden", ["list of int", "[1, 16384]", "by algorithm", "features"]),
        ("memory.size", ["int", "[2, 16384], multiple of 2", "`128`, or by algorithm", "features"]),
        ("max_episode", ["int", "> 0", "", "episodes"]),
        ("goal_conditioning", ["str", "`hyper`, `none`", "`hyper`", ""]),
        ("demo", ["str or list of str", "", "", ""]),
        ("parameters.<name>.deviation", ["float", "≥ 0", "required", ""]),
    ],
)
def test_type_range_default_and_unit(rows, key, expected):
    assert rows[key][1:5] == expected


def test_algorithm_specific_metadata_overrides_the_shared_entry(rows):
    assert rows["ppo/value_weight"][-1] == "`vf_coef`"
    assert rows["td3_bc/value_weight"][-1] == ""
