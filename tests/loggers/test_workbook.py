"""The contents of `log.xlsx`, and when it is written."""

import errno

import numpy as np
import openpyxl
from log_files import SUMMARY, log_returns, make_path_method_fail, read_scalars, read_sheet_rows

from unigym.loggers import workbook, writer
from unigym.loggers.logger import Logger


def test_workbook_updates_become_rarer_as_rows_accumulate(tmp_path):
    log_writer = writer.LogWriter(tmp_path, {}, None, 0.0, None)
    log_writer.row_writer.add_episodes("agent", 0, 1, 1.0, [0.0] * 1000, [1] * 1000)
    log_writer.update_outputs(65)  # 60 s, plus 10 s for 1,000 rows
    assert not (tmp_path / "log.xlsx").exists()
    log_writer.update_outputs(75)
    assert len(read_sheet_rows(tmp_path, "episodes")) == 1000


def test_special_names_and_values_stay_text_and_inside_the_run_directory(tmp_path):
    directory = tmp_path / "run"
    directory.mkdir()
    logger = Logger(directory, {"=a": "=1+1", "b": "#N/A", "c": float("inf")}, total_steps=None)
    for name in ("=1+1", "../x", "a\0<b>\ud800", " %d "):
        log_returns(logger, [1], name)
    logger.log_metrics("=1+1", 20, {"=b": float("nan")})
    logger.close(SUMMARY)
    loaded_workbook = openpyxl.load_workbook(directory / "log.xlsx")
    assert [row[0] for row in read_sheet_rows(directory, "episodes")] == ["=1+1", "../x", "a\\x00<b>\\ud800", " %d "]
    assert read_sheet_rows(directory, "metrics")[-1][3:] == ("=b", "nan")
    assert {cell.data_type for worksheet in loaded_workbook for row in worksheet for cell in row} == {"s", "n"}
    assert read_scalars(directory, "../x/episode/return") == [(10, 1)]
    assert list(tmp_path.iterdir()) == [directory]


def test_settings_keep_their_types_and_the_chart_has_a_series_per_behavior(tmp_path):
    logger = Logger(tmp_path, {"a": None, "b": True, "c": 7, "d": "<" * 40_000}, total_steps=None)
    log_returns(logger, [1, 2], "A")
    log_returns(logger, [3], "B")
    logger.close(SUMMARY)
    assert repr(read_sheet_rows(tmp_path, "settings")) == repr(
        [("a", None), ("b", True), ("c", 7), ("d", "<" * 32_767)]
    )
    assert read_sheet_rows(tmp_path, "curves") == [("A", 10, 1), ("A", 20, 2), ("B", 30, 3)]
    (chart,) = openpyxl.load_workbook(tmp_path / "log.xlsx")["episodes"]._charts
    assert [(series.tx.strRef.f, series.xVal.numRef.f, series.yVal.numRef.f) for series in chart.series] == [
        ("'curves'!$A$2", "'curves'!$B$2:$B$3", "'curves'!$C$2:$C$3"),
        ("'curves'!$A$4", "'curves'!$B$4", "'curves'!$C$4"),
    ]


def test_floats_round_trip_exactly_through_the_workbook(tmp_path):
    values = [0.1 + 0.2, 500.0, -1e-300]
    logger = Logger(tmp_path, {}, total_steps=None)
    logger.log_episodes("agent", 1, np.array(values), np.ones(3, int))
    logger.close(SUMMARY)
    assert repr([row[4] for row in read_sheet_rows(tmp_path, "episodes")]) == repr(values)


def test_rows_continue_on_further_sheets(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_SHEET_ROWS", 2)
    logger = Logger(tmp_path, {}, total_steps=None)
    log_returns(logger, range(5))
    logger.close(SUMMARY)
    loaded_workbook = openpyxl.load_workbook(tmp_path / "log.xlsx", read_only=True)
    returns = [[row[4] for row in loaded_workbook[name].values] for name in ("episodes", "episodes 2", "episodes 3")]
    loaded_workbook.close()
    assert returns == [["return", 0, 1], ["return", 2, 3], ["return", 4]]


def test_locked_workbook_falls_back_to_log_new(tmp_path, monkeypatch, caplog):
    make_path_method_fail(monkeypatch, "replace", r"log\.xlsx.*", errno.EACCES)
    logger = Logger(tmp_path, {}, total_steps=None)
    log_returns(logger, [1])
    logger.close(SUMMARY)
    assert "log-new.xlsx" in caplog.text
    assert len(read_sheet_rows(tmp_path, "episodes", "log-new.xlsx")) == 1
    monkeypatch.undo()
    workbook.write_workbook(tmp_path, {})
    assert [path.name for path in tmp_path.glob("*.xlsx")] == ["log.xlsx"]  # log-new.xlsx would be stale
