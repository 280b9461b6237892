"""Writes log.xlsx with openpyxl in write-only mode, so that memory use does not grow with the row count."""

import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.chart import Reference, ScatterChart, Series
from openpyxl.chart.data_source import StrRef
from openpyxl.chart.series import SeriesLabel
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from unigym.core.files import open_atomic
from unigym.core.text import escape_unprintable, flatten_settings
from unigym.loggers.curves import RETURN, read_curves
from unigym.loggers.tables import LogReader
from unigym.loggers.terminal import log

MAX_SHEET_ROWS = 1_048_575  # Excel's limit, minus the header
_MAX_CELL_CHARACTERS = 32_767  # Excel rejects a file with a longer cell as corrupt
_CHART_POINT_COUNT = 100
_COLUMNS = {
    "episodes": ["behavior", "episode", "steps", "seconds", "return", "length"],
    "metrics": ["behavior", "steps", "seconds", "name", "value"],
}


def write_workbook(run_directory: Path, settings: dict[str, Any]) -> None:
    """Write log.xlsx, or log-new.xlsx while another program has locked it."""
    path, fallback_path = run_directory / "log.xlsx", run_directory / "log-new.xlsx"
    with TemporaryFile() as content:  # a write-only workbook can be saved only once
        _build_workbook(LogReader(run_directory), settings).save(content)
        try:
            _copy_file(content, path)
        except PermissionError:
            _copy_file(content, fallback_path)
            log.warning("%s is open in another program, so the newest rows are in %s.", path, fallback_path.name)
        else:
            with suppress(PermissionError):
                fallback_path.unlink(missing_ok=True)


def _copy_file(source: IO[bytes], path: Path) -> None:
    source.seek(0)
    with open_atomic(path) as file:
        shutil.copyfileobj(source, file)


def _build_workbook(reader: LogReader, settings: dict[str, Any]) -> Workbook:
    workbook = Workbook(write_only=True)
    for table, row_count in reader.row_counts.items():
        for number, start in enumerate(range(0, max(row_count, 1), MAX_SHEET_ROWS), 1):
            rows = _iterate_rows(reader, table, start, min(start + MAX_SHEET_ROWS, row_count))
            _add_sheet(workbook, table if number == 1 else f"{table} {number}", _COLUMNS[table], rows)
    _add_sheet(workbook, "settings", ["setting", "value"], flatten_settings(settings))
    curves = [
        [(behavior, *point) for point in zip(curve.steps.tolist(), curve.values.tolist())]
        for (behavior, name), curve in read_curves(reader, _CHART_POINT_COUNT).items()
        if name == RETURN
    ]
    _add_sheet(workbook, "curves", ["behavior", "steps", "mean return"], (row for curve in curves for row in curve))
    if curves:
        workbook["episodes"].add_chart(_build_chart(workbook["curves"], [len(curve) for curve in curves]), "H2")
    return workbook


def _iterate_rows(reader: LogReader, table: str, start: int, stop: int) -> Iterator[Sequence[object]]:
    for chunk in reader.read_chunks(table, start, stop):
        chunk["seconds"] = chunk["seconds"].round(3)
        columns = {name: chunk[name].tolist() for name in _COLUMNS[table]}
        for name in columns.keys() & {"behavior", "name"}:
            columns[name] = [reader.names[index] for index in columns[name]]
        yield from zip(*columns.values())


def _add_sheet(workbook: Workbook, title: str, columns: list[str], rows: Iterable[Sequence[object]]) -> None:
    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = "A2"
    header = [WriteOnlyCell(sheet, name) for name in columns]
    for number, cell in enumerate(header, 1):
        cell.font = Font(name="Calibri", size=11, bold=True)
        sheet.column_dimensions[get_column_letter(number)].width = 32 if cell.value in ("name", "setting") else 14
    sheet.append(header)
    for row in rows:
        sheet.append([_convert_value(sheet, value) for value in row])


def _convert_value(sheet: Any, value: object) -> object:
    """Convert all but finite numbers, booleans and None to text. Spreadsheets have no NaN or infinity."""
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        # openpyxl rounds a float to 16 digits, but writes it faster than a cell object.
        return value if f"{value:.16g}" == str(value) else _create_cell(sheet, str(value), "n")
    text = escape_unprintable(value)[:_MAX_CELL_CHARACTERS]
    return _create_cell(sheet, text, "s") if text.startswith(("=", "#")) else text  # not a formula or an error code


def _create_cell(sheet: Any, content: str, data_type: str) -> Cell:
    cell = WriteOnlyCell(sheet, content)
    cell.data_type = data_type
    return cell


def _build_chart(curve_sheet: Any, point_counts: list[int]) -> ScatterChart:
    chart, first_row = ScatterChart(scatterStyle="lineMarker", varyColors=False), 2
    for point_count in point_counts:
        last_row = first_row + point_count - 1
        steps, returns = (Reference(curve_sheet, column, first_row, column, last_row) for column in (2, 3))
        series = Series(returns, steps)
        series.tx = SeriesLabel(StrRef(str(Reference(curve_sheet, 1, first_row))))
        series.marker.symbol, series.smooth = "none", False
        chart.series.append(series)
        first_row = last_row + 1
    for axis, title in ((chart.x_axis, "steps"), (chart.y_axis, "mean return")):
        axis.title, axis.delete, axis.tickLblPos = title, False, "low"
        axis.title.overlay = False
    chart.x_axis.axPos, chart.x_axis.majorGridlines, chart.legend.overlay = "b", None, False
    chart.width, chart.height = 22, 11  # centimeters
    return chart
