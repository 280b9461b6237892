"""The logger's outputs, and their consistency across resumes and failures."""

import errno
import io
import json
import logging
import os
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import openpyxl
import pytest
from log_files import SUMMARY, log_returns, make_path_method_fail, read_scalars, read_sheet_rows

from unigym.core.errors import UsageError
from unigym.loggers import display, writer
from unigym.loggers import logger as logger_module
from unigym.loggers.curves import RETURN, read_curves
from unigym.loggers.logger import InferenceLogger, Logger
from unigym.loggers.tables import LogReader
from unigym.loggers.terminal import print_messages

log = logging.getLogger("unigym")


@pytest.fixture
def clock(monkeypatch):
    """A one-item list that holds the logger's current time, in seconds."""
    now = [0.0]
    monkeypatch.setattr(logger_module, "perf_counter", lambda: now[0])
    return now


def assert_outputs_match(directory, returns):
    episodes = [(episode, steps, value) for _, episode, steps, _, value, _ in read_sheet_rows(directory, "episodes")]
    assert episodes == [(episode, 10 * value, value) for episode, value in enumerate(returns, 1)]
    assert [row[3:] for row in read_sheet_rows(directory, "metrics")] == [
        ("loss/critic", value / 2) for value in returns
    ]
    assert read_scalars(directory, "agent/episode/return") == [(10 * value, value) for value in returns]
    assert read_scalars(directory, "agent/loss/critic") == [(10 * value, value / 2) for value in returns]


def run_python(code, *arguments, **environment):
    prelude = (
        "import sys, os, time, pathlib, numpy as np\n"
        "from unigym.loggers.logger import Logger\n"
        f"directory, summary = pathlib.Path(sys.argv[1]), {SUMMARY}\n"
    )
    command = [sys.executable, "-c", prelude + code, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def test_all_outputs_hold_the_same_values(tmp_path, capsys, clock):
    with print_messages():
        log.info("starting [bold]up")
        logger = Logger(tmp_path, {"network": {"sizes": [64, 64], "rate": 1e-4}}, total_steps=100)
        log.info("训练")
        clock[0] = 1.25
        log_returns(logger, [1, 2, 3])
        logger.close(SUMMARY)
    summary_line = "Stopped by steps after 30 steps, 3 episodes and 1.50 s | agent: training return 2"
    assert capsys.readouterr().out.splitlines() == ["starting [bold]up", "训练", summary_line]
    file_lines = (tmp_path / "log.txt").read_text(encoding="utf-8").splitlines()
    assert [line.split(maxsplit=3)[3] for line in file_lines] == ["starting [bold]up", "训练", summary_line]
    assert json.loads((tmp_path / "summary.json").read_text()) == SUMMARY
    assert_outputs_match(tmp_path, [1, 2, 3])
    assert read_sheet_rows(tmp_path, "episodes")[0] == ("agent", 1, 10, 1.25, 1, 7)
    assert read_sheet_rows(tmp_path, "settings") == [("network.sizes", "[64, 64]"), ("network.rate", 1e-4)]
    assert len(openpyxl.load_workbook(tmp_path / "log.xlsx")["episodes"]._charts) == 1


def test_mean_return_covers_50_episodes_and_survives_a_resume(tmp_path):
    logger = Logger(tmp_path, {}, total_steps=None)

    log_returns(logger, range(150))
    state = json.loads(json.dumps(logger.state_dict()))
    logger.close(SUMMARY)
    resumed = Logger(tmp_path, {}, total_steps=None, state=state)
    assert resumed.state_dict()["behaviors"]["agent"] == {"episodes": 150, "recent": list(range(100, 150))}
    resumed.close(SUMMARY)


def test_resume_truncates_rows_after_the_checkpoint(tmp_path):
    logger = Logger(tmp_path, {}, total_steps=None)
    log_returns(logger, [1, 2])
    state = logger.state_dict()
    log_returns(logger, [8, 9])
    logger.close(SUMMARY)
    resumed = Logger(tmp_path, {}, total_steps=None, state=state)
    assert not (tmp_path / "log.xlsx").exists()
    assert not list(tmp_path.glob("tensorboard/*"))
    log_returns(resumed, [3])
    resumed.close(SUMMARY)
    assert_outputs_match(tmp_path, [1, 2, 3])


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_resume_after_a_kill_discards_a_partial_row(tmp_path, has_checkpoint):
    killed = run_python(
        "logger = Logger(directory, {}, total_steps=None)\n"
        "for value in (1, 8):\n"
        "    logger.log_episodes('agent', 10 * value, np.array([value]), np.array([7]))\n"
        "    logger.log_metrics('agent', 10 * value, {'loss/critic': value / 2})\n"
        "    print(__import__('json').dumps(logger.state_dict()), flush=True)\n"
        "os._exit(9)",
        tmp_path,
    )
    with (tmp_path / "logs" / "episodes.bin").open("ab") as file:
        file.write(b"partial")
    state = json.loads(killed.stdout.splitlines()[0]) if has_checkpoint else None
    logger = Logger(tmp_path, {}, total_steps=None, state=state)
    log_returns(logger, [2])
    logger.close(SUMMARY)
    assert_outputs_match(tmp_path, [1, 2] if has_checkpoint else [2])


def test_resume_with_missing_rows_warns_and_continues(tmp_path, caplog):
    state = {"seconds": 1.0, "rows": {"episodes": 5, "metrics": 0}, "behaviors": {}}
    logger = Logger(tmp_path, {}, total_steps=None, state=state)
    log_returns(logger, [1])
    logger.close(SUMMARY)
    assert "lacks 5 rows" in caplog.text
    assert_outputs_match(tmp_path, [1])


def test_long_run_prints_progress_and_updates_its_files(tmp_path, capsys, clock):
    with print_messages():
        logger = Logger(tmp_path, {}, total_steps=2000)
        logger.update_progress(1000)
        log_returns(logger, [1, 2])
        clock[0] = 100
        logger.update_progress(1500)
        assert_outputs_match(tmp_path, [1, 2])
        log_returns(logger, [3])
        logger.close(SUMMARY)
    line = "1,500/2,000 steps (75%), 5 steps/s, 0:01:40, 0:01:40 left | agent: training return 1.5, 2 episodes"
    assert capsys.readouterr().out.splitlines()[0] == line
    assert_outputs_match(tmp_path, [1, 2, 3])


def test_live_display_escapes_characters_outside_the_code_page(tmp_path, monkeypatch, clock):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    console.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", "COLUMNS": "120"})
    with print_messages():
        logger = Logger(tmp_path, {}, total_steps=100)
        logger.update_progress(0)
        log_returns(logger, [4], "[/球]")
        clock[0] = display.LINE_INTERVAL_SECONDS
        logger.update_progress(50)
        log.info("[/red] 训")
        logger.close(SUMMARY)
    output = console.buffer.getvalue().decode("cp1252")
    assert "50/100 steps (50%), 10 steps/s" in output
    assert "[/\\u7403]: training return 4, 1 episodes" in output
    assert "[/red] \\u8bad" in output
    assert "left |" not in output
    assert "left | [/球]: training return 4" in (tmp_path / "log.txt").read_text(encoding="utf-8")
    assert sys.stdout is console


def test_inference_prints_statistics_of_all_episodes_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with print_messages():
        logger = InferenceLogger(total_steps=None)
        log_returns(logger, [1] * 100 + [5] * 100)
        logger.close(SUMMARY)
    assert capsys.readouterr().out == "agent: mean return 3, standard deviation 2, 200 episodes\n"
    assert not list(tmp_path.iterdir())


def test_summary_is_valid_json_with_nan(tmp_path):
    logger = Logger(tmp_path, {}, total_steps=None)
    logger.close(SUMMARY | {"environment": {"accuracy": float("nan"), "hits": np.float32(2)}})
    assert json.loads((tmp_path / "summary.json").read_text())["environment"] == {"accuracy": None, "hits": 2}


def test_full_disk_is_reported_and_loses_no_rows(tmp_path, monkeypatch, caplog):
    logger = Logger(tmp_path, {}, total_steps=None)
    log_returns(logger, [1, 2])
    with monkeypatch.context() as patch:
        make_path_method_fail(patch, "open", r"metrics\.bin", errno.ENOSPC)
        assert logger.state_dict()["rows"]["episodes"] == 2
        assert "No space left" in caplog.text
    logger.close(SUMMARY)
    assert_outputs_match(tmp_path, [1, 2])


def test_failing_outputs_do_not_affect_the_others(tmp_path, monkeypatch, capsys):
    make_path_method_fail(monkeypatch, "open", r"summary.*|report.*|log\.txt", errno.ENOSPC)
    with print_messages():
        logger = Logger(tmp_path, {}, total_steps=None)
        log_returns(logger, [1])
        logger.close(SUMMARY)
    out, err = capsys.readouterr()
    assert (out.count("No space left"), err) == (3, "")
    assert_outputs_match(tmp_path, [1])


@pytest.mark.slow
def test_many_episodes_are_downsampled_in_bounded_memory(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(writer.LogWriter, "close", lambda self, _: self.row_writer.flush())
    logger = Logger(tmp_path, {}, total_steps=None)
    returns = np.arange(100_000.0).reshape(100, -1)
    tracemalloc.start()
    for steps, batch in enumerate(returns):
        clock[0] = steps / 20
        logger.log_episodes("agent", steps, batch, np.ones(len(batch), int))
        logger.update_progress(steps)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    logger.close(SUMMARY)
    assert peak < (tmp_path / "logs" / "episodes.bin").stat().st_size / 4
    curve = read_curves(LogReader(tmp_path), 100)["agent", RETURN]
    np.testing.assert_allclose(curve.values, returns.mean(1))
    assert curve.steps.tolist() == list(range(100))


def test_slow_packages_are_imported_lazily(tmp_path):
    result = run_python(
        "report = lambda: print(sorted({'openpyxl', 'rich', 'tensorboard', 'torch', 'wandb'} & set(sys.modules)))\n"
        "logger = Logger(directory, {}, total_steps=9)\n"
        "logger.update_progress(0); logger.state_dict(); report(); logger.close(summary); report()",
        tmp_path,
    )
    assert result.stdout.splitlines() == ["[]", "['openpyxl', 'tensorboard']"]


@pytest.mark.slow
def test_wandb_offline_receives_the_rows(tmp_path):
    pytest.importorskip("wandb")
    directories = {f"WANDB_{kind}_DIR": str(tmp_path / kind) for kind in ("CACHE", "CONFIG", "DATA")}
    result = run_python(
        "logger = Logger(directory, {'gamma': 0.875}, total_steps=None, wandb_project='tests')\n"
        "logger.log_episodes('agent', 10, np.array([123.25]), np.array([7]))\n"
        "logger.close(summary)",
        tmp_path,
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
        **directories,
    )
    assert result.returncode == 0, result.stderr
    [record] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert re.search(rb"agent/episode/return.{1,8}123\.25", record.read_bytes(), re.DOTALL)
    assert b"0.875" in record.read_bytes()


def test_missing_wandb_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(UsageError, match=r"pip install wandb"):
        Logger(tmp_path, {}, total_steps=None, wandb_project="tests")
