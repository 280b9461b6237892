"""Runs the examples in the docs, and checks the links and generated tables."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import list_runs, read_sheet, read_summary, run_cli

from unigym.algorithms import algorithms
from unigym.algorithms.rewards import reward_modules
from unigym.buffers.replay import replay_buffers
from unigym.loops.backends import backends
from unigym.nets.extractors import feature_extractors
from unigym.nets.images import image_encoders

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PLUGIN = ("--plugin", "my_parts.py", "--seed", 1)
SHORT_RUN = ("--set", "threads=1", "--set", "warmup_steps=128", "--set", "evaluation.interval=256")


def read_code_blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"))


@pytest.fixture
def plugin_file(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for registry in (algorithms, backends, feature_extractors, image_encoders, replay_buffers):
        monkeypatch.setattr(registry, "components", dict(registry.components))
    Path("my_parts.py").write_text("\n".join(read_code_blocks("python.md", "python")[3:]))
    Path("soft_q.yaml").write_text(read_code_blocks("python.md", "yaml")[0])
    Path("self_imitation.yaml").write_text("extends: a2c")
    yield
    sys.modules.pop("my_parts", None)


@pytest.mark.slow
def test_script_examples_train_play_and_resume():
    for code in read_code_blocks("python.md", "python")[:2]:
        exec(code, {})
    assert [read_summary(run)["stopped_by"] for run in list_runs()] == ["target", "steps"]
    assert read_summary(list_runs()[1])["steps"] == 1400


def test_callback_example_logs_and_stops_the_run():
    exec(read_code_blocks("python.md", "python")[2], {})
    assert read_summary(list_runs()[0])["stopped_by"] == "length"
    assert any("custom/longest_episode" in row.values() for row in read_sheet(list_runs()[0], "metrics"))


def test_plugin_examples_are_listed(plugin_file, capsys):
    assert run_cli(*PLUGIN, "--list") == 0
    assert len(re.findall(r"(soft_q|pooled|lever|recent) .*my_parts.py", capsys.readouterr().out)) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "-a soft_q -g probes:ImageCue --set image_encoder=pooled --target-reward 1",
        "-a self_imitation -g probes:Probe --target-reward 1 --total-steps 20000",
        "-a dqn -g probes:Probe --set replay_buffer=recent --target-reward 1 --total-steps 20000",
        "-g probes:Probe --set feature_extractor=gated --set rollout=256 --target-reward 1 --total-steps 20000",
        "--set backend=lever --target-reward 0.9 --set rollout=256",
    ],
)
def test_plugin_examples_learn(arguments, plugin_file):
    assert run_cli(*PLUGIN, *SHORT_RUN, *arguments.split()) == 0
    assert read_summary(list_runs()[0])["stopped_by"] == "target"


def test_reward_module_example_is_logged(monkeypatch, capfd):
    monkeypatch.setattr(reward_modules, "components", dict(reward_modules.components))
    Path("gentle.py").write_text(read_code_blocks("rewards.md", "python")[0])
    arguments = "--plugin gentle.py -g Pendulum-v1 --set rewards.gentle={} --set rollout=256 --total-steps 1200"
    assert run_cli(*arguments.split()) == 0
    assert any("gentle/reward_size" in row.values() for row in read_sheet(list_runs()[0], "metrics"))
    assert not capfd.readouterr().err


def test_settings_file_example_trains():
    Path("mine.yaml").write_text(read_code_blocks("settings.md", "yaml")[0])
    assert run_cli("-c", "mine.yaml", "--total-steps", 100) == 0
    assert list_runs()[0].parent == Path("runs/Pendulum-v1/sac")


@pytest.mark.parametrize("page", ["settings.md", "algorithms.md", "api.md"])
def test_generated_tables_are_current(page):
    expected = runpy.run_path(str(DOCS / "generate.py"))["render_page"](DOCS / page)
    assert (DOCS / page).read_text(encoding="utf-8") == expected, "run python docs/generate.py"


def test_typed_keywords_are_current():
    expected = runpy.run_path(str(DOCS / "generate.py"))["render_keywords"]()
    assert (ROOT / "settings" / "keywords.py").read_text(encoding="utf-8") == expected, "run python docs/generate.py"


def test_sb3_example_runs():
    exec(read_code_blocks("sb3.md", "python")[0], variables := {})
    assert variables["actions"].shape == (2, 1) and len(variables["evaluation"].returns) == 4


@pytest.mark.parametrize("page", sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")]), ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", ["docs/benchmarks.md", "benchmarks/README.md"])
def test_named_benchmark_scripts_exist(page):
    names = set(re.findall(r"`(\w+\.py)\b", (ROOT / page).read_text(encoding="utf-8")))
    assert names and names <= {path.name for path in (ROOT / "benchmarks").glob("*.py")}
