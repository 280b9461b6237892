"""Which files a run ships to Ray nodes."""

import os
import sys
from pathlib import Path

import mock_unity
import pytest

from unigym.algorithms import algorithms
from unigym.core.errors import UsageError
from unigym.core.plugins import import_plugin
from unigym.experiments.shipping import plan_shipment, resolve_demo_layers
from unigym.settings.config import Config
from unigym.settings.layers import Layer


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(algorithms, "components", dict(algorithms.components))
    yield
    sys.modules.pop("shipped_plugin", None)


def write_files(contents):
    for name, text in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def list_shipped(objects=None, is_training=False, **settings):
    config = Config([Layer("test", {"ray": "auto", "backend": "gym"} | settings)])
    shipment = plan_shipment([config], objects, is_training=is_training)
    return shipment and {Path(os.path.relpath(path)).as_posix() for path in shipment.paths}


def test_imports_are_followed_and_nothing_else_is_shipped():
    write_files(
        {
            "race.py": "import numpy, json, missing\nfrom tracks import oval\ndef step():\n    import physics.engine",
            "tracks/oval.py": "from . import curves\nENTRY_POINT = 'registered:Env'",  # a namespace package
            "physics/__init__.py": "import race",
            "physics/engine.py": "import constants",
            "physics/deploy.py": "import credentials",
            "wrappers_of_mine.py": "a syntax error",
        }
        | dict.fromkeys(["tracks/curves.py", "tracks/unused.py", "constants.py", "registered.py", "credentials.py"], "")
    )
    expected = {"race.py", "tracks/oval.py", "tracks/curves.py", "physics", "constants.py", "registered.py"}
    assert list_shipped(backend="pettingzoo", gym={"id": "race"}) == expected
    gym = {"id": "race:Race-v0", "wrappers": [{"wrappers_of_mine:Noisy": {"scale": 1}}]}
    assert list_shipped(gym=gym) == {*expected, "wrappers_of_mine.py"}
    assert "race" not in sys.modules


def test_nothing_is_shipped_for_installed_environments_or_a_local_cluster():
    write_files({"race.py": ""})
    assert list_shipped(gym={"id": "CartPole-v1"}) is list_shipped(gym={"id": "race:Race"}, ray="local") is None


def test_plugin_is_shipped_with_its_defaults_and_a_function_with_its_imports():
    plugin = "from unigym.algorithms import algorithms\nalgorithms.register('mine')(algorithms['ppo'])"
    write_files({"parts/shipped_plugin.py": plugin, "parts/mine.yaml": "", "parts/ppo.yaml": "", "maze/world.py": ""})
    import_plugin(Path("parts/shipped_plugin.py"))
    exec("def make_env():\n    from maze import world", script := {"__name__": "__main__"})
    assert list_shipped(script["make_env"]) == {"parts/shipped_plugin.py", "parts/mine.yaml", "maze/world.py"}


@pytest.mark.skipif(sys.platform == "win32", reason="the mock build has another suffix")
def test_build_is_shipped_without_its_neighbors():
    mock_unity.create_build("downloads", "ball"), mock_unity.create_build("held_out", "ball")
    write_files({"downloads/env_loop.py": "import phases", "phases.py": ""})
    write_files(dict.fromkeys(["downloads/UnityPlayer.so", "downloads/Env.pem", "downloads/Other_Data/level"], ""))
    build_files = ["Env.x86_64", "Env_Data", "UnityPlayer.so", "env_loop.py"]
    expected = {*(f"downloads/{name}" for name in build_files), "phases.py", "held_out/Env.x86_64", "held_out/Env_Data"}
    assert list_shipped(backend="unity", unity={"build": "downloads/Env"}, evaluation={"env": "held_out"}) == expected


def test_files_in_arguments_and_ray_files_are_shipped():
    write_files(dict.fromkeys(["robot.xml", "levels/1.json", "private/key"], ""))
    gym = {"kwargs": {"models": ["robot.xml"], "directory": "private", "text": "x" * 5000}}
    assert list_shipped(gym=gym, ray_files=["levels"]) == {"robot.xml", "levels"}
    with pytest.raises(UsageError, match="ray_files: there is no file or directory level"):
        list_shipped(ray_files=["level"])


def test_trials_also_get_models_and_demonstrations(monkeypatch):
    run_files = ["config.yaml", "log.txt", "a/best.pt", "a/checkpoint-9.pt", "b/checkpoint-9.pt", "b/checkpoint-10.pt"]
    write_files({f"runs/Race/ppo/source/{name}": "" for name in run_files})
    write_files(dict.fromkeys(["Assets/x.demo", "Assets/key.txt", "minari/race/expert-v0/data/metadata.json"], ""))
    monkeypatch.setenv("MINARI_DATASETS_PATH", "minari")
    settings = {"load": "source", "demo": "Assets", "behaviors": {"a": {"demo": ["race/expert-v0"]}}}
    expected = {f"runs/Race/ppo/source/{name}" for name in ("config.yaml", "a/best.pt", "b/checkpoint-10.pt")}
    assert list_shipped(is_training=True, **settings) == {*expected, "Assets/x.demo", "minari/race/expert-v0/data"}
    assert list_shipped(is_training=False, **settings) is None

    ((_, values),) = resolve_demo_layers([Layer("test", settings)], "runs")
    assert values["behaviors"]["a"]["demo"] == [os.path.abspath("minari/race/expert-v0")]
