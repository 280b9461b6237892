"""Writes report.html for one run."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from unigym.core.text import flatten_settings, format_duration, format_number
from unigym.loggers import page, run_sections
from unigym.loggers.charts import Line
from unigym.loggers.curves import EVALUATION_RETURN, read_curves
from unigym.loggers.page import render_section, render_table
from unigym.loggers.tables import LogReader

_CURVE_POINT_COUNT = 200


def write_report(run_directory: Path, settings: dict[str, Any], summary: dict[str, Any]) -> None:
    curves = read_curves(LogReader(run_directory), _CURVE_POINT_COUNT)
    behaviors = list(dict.fromkeys([*summary["behaviors"], *(behavior for behavior, _ in curves)]))
    lines = defaultdict(list)
    for (behavior, tag), curve in curves.items():
        lines[tag].append(Line(behavior, behaviors.index(behavior), curve))
    evaluations = {line.label: line.curve.last_value for line in lines.get(EVALUATION_RETURN, ())}
    totals = {
        "steps": f"{summary['steps']:,}",
        "episodes": f"{summary['episodes']:,}",
        "time": format_duration(summary["seconds"]),
        "mean steps per second": format_number(summary["steps"] / summary["seconds"] if summary["seconds"] else None),
        "stopped by": summary["stopped_by"],
    }
    parts = [
        run_sections.render_findings(summary.get("findings")),
        render_section(
            "Results", page.render_tiles(totals), run_sections.render_scores(summary["behaviors"], evaluations)
        ),
        page.render_curve_sections(
            lines,
            behaviors if len(behaviors) > 1 else [],
            after_returns=run_sections.render_distributions(summary.get("distributions", {})),
        ),
        render_section("Time by phase", page.render_time_table(summary.get("time", {}))),
        render_section("Settings", render_table(["setting", "value"], list(flatten_settings(settings)))),
    ]
    resolved = run_directory.resolve()
    page.write_page(run_directory / "report.html", resolved.name, " / ".join(resolved.parts[-3:-1]), parts)
