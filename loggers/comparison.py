"""Pages and text tables that compare several runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unigym.core.errors import UnigymError, UsageError
from unigym.core.text import escape_unprintable, format_duration, format_number
from unigym.loggers import page
from unigym.loggers.charts import Line
from unigym.loggers.page import Html, render_section, render_table
from unigym.loggers.run_groups import (
    MIN_INTERVAL_RUN_COUNT,
    RunGroup,
    compute_confidence_interval,
    compute_interquartile_mean,
    read_groups,
)
from unigym.loggers.runs import BehaviorResult

_INTERVAL_NOTE = f"A 95% interval requires {MIN_INTERVAL_RUN_COUNT} seeds."


class GroupScore(NamedTuple):
    """One behavior's result in a group of runs that differ only in their seed.

    Attributes:
        steps: The step count of each run.
        scores: The score of each run that has one.
        interval: The 95% confidence interval of `interquartile_mean`, or None if there are too few scores.
    """

    group: str
    behavior: str
    steps: list[int]
    scores: list[float]
    interquartile_mean: float | None
    interval: tuple[float, float] | None


@dataclass
class Comparison:
    """A comparison page, and its table of scores, which `str` formats."""

    path: Path
    scores: list[GroupScore]

    def __str__(self) -> str:
        lacks_interval = any(len(score.scores) > 1 and not score.interval for score in self.scores)
        return _format_text_table(_build_score_table(self.scores)) + (f"\n{_INTERVAL_NOTE}" if lacks_interval else "")


def compare_runs(run_directories: list[Path], page_path: Path) -> Comparison:
    """Write a page that compares the runs."""
    if not run_directories:
        raise UsageError("Specify the run directories to compare.")
    groups = read_groups(run_directories)
    scores = _compute_scores(groups)
    header, *score_rows = _build_score_table(scores)
    parts = [
        render_table(header, score_rows),
        *_render_curves(groups),
        render_section("Runs", _render_run_table(groups)),
        *_render_settings(groups),
    ]
    subtitle = (
        "Runs of one environment that differ only in seed and name form a group. The table of runs shows what each "
        f"score was measured on. {_INTERVAL_NOTE}"
    )
    try:
        page_path.parent.mkdir(parents=True, exist_ok=True)
        page.write_page(page_path, "Comparison of runs", subtitle, parts)
    except OSError as error:
        raise UnigymError(f"Cannot write {page_path}: {error.strerror}.") from None
    return Comparison(page_path, scores)


def write_ranking(page_path: Path, title: str, subtitle: str, rows: list[list[str]], directories: list[Path]) -> str:
    """Write a page with `rows` (header first) above the curves of the runs in `directories`. Return its text tables."""
    groups = read_groups(directories)
    tables = [rows, _build_score_table(_compute_scores(groups))] if len(groups) < len(directories) else [rows]
    parts = [render_table(header, body) for header, *body in tables]
    if groups:
        parts += [*_render_curves(groups), *_render_settings(groups)]
    page.write_page(page_path, title, subtitle, parts)
    return "\n\n".join(map(_format_text_table, tables))


def _compute_scores(groups: list[RunGroup]) -> list[GroupScore]:
    """A group that has logged nothing yet gets a row without a behavior."""
    rows = []
    for group in groups:
        for behavior in group.behaviors or [""]:
            results = group.get_results(behavior)
            scores = [result.score for result in results if result.score is not None]
            mean = float(compute_interquartile_mean(np.array(scores))) if scores else None
            interval = compute_confidence_interval(np.array(scores))
            rows.append(GroupScore(group.label, behavior, [result.steps for result in results], scores, mean, interval))
    return rows


def _build_score_table(group_scores: list[GroupScore]) -> list[list[str]]:
    rows = [["group", "behavior", "runs", "steps", "interquartile mean", "range", "95% interval"]]
    for group, behavior, steps, scores, mean, interval in group_scores:
        score_range = _format_range(scores if len(scores) > 1 else [], format_number)
        cells = [_format_range(steps, "{:,}".format), format_number(mean), score_range]
        rows.append([group, behavior, str(len(scores)), *cells, _format_range(interval or [], format_number)])
    return rows


def _format_range(values: Sequence[float], format_value: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(format_value, (min(values), max(values))))) if values else ""


def _render_curves(groups: list[RunGroup]) -> list[Html]:
    # Colors distinguish the groups, or the seeds of a single group.
    color_groups = groups if len(groups) > 1 else [RunGroup([run]) for run in groups[0].runs]
    lines: defaultdict[str, defaultdict[str, list[Line]]] = defaultdict(lambda: defaultdict(list))
    for color_index, group in enumerate(color_groups):
        for run in group.runs:
            for (behavior, tag), curve in run.curves.items():
                lines[behavior][tag].append(Line(run.label, color_index, curve))
    legend = [group.label for group in color_groups]
    return [page.render_curve_sections(lines[name], legend, f"{name}: " if len(lines) > 1 else "") for name in lines]


def _render_run_table(groups: list[RunGroup]) -> Html:
    rows = []
    for run in (run for group in groups for run in group.runs):
        for behavior, result in (run.results or {"": BehaviorResult()}).items():
            score = [format_number(result.score), format_number(result.standard_error), result.source]
            rows.append(
                [run.label, behavior, *score, f"{result.steps:,}", format_duration(run.seconds), run.stopped_by]
            )
    header = ["run", "behavior", "score", "standard error", "measured on", "steps", "time", "stopped by"]
    return render_table(header, rows)


def _render_settings(groups: list[RunGroup]) -> list[Html]:
    """The two trainers have no keys in common, so each has its own tables."""
    trainer_groups = defaultdict(list)
    for group in groups:
        trainer_groups[group.runs[0].trainer].append(group)
    return [
        part
        for trainer, members in trainer_groups.items()
        for part in _render_trainer_settings(members, f" ({trainer})" if len(trainer_groups) > 1 else "")
    ]


def _render_trainer_settings(groups: list[RunGroup], title_suffix: str) -> list[Html]:
    group_settings = [group.runs[0].settings for group in groups]
    differing, shared = [], []
    for key in dict.fromkeys(key for settings in group_settings for key in settings):
        values = [settings.get(key, "") for settings in group_settings]
        if all(value == values[0] for value in values):
            shared.append([key, values[0]])
        else:
            differing.append([key, *values])
    labels = [group.label for group in groups]
    return [
        render_section(f"Settings that differ{title_suffix}", render_table(["setting", *labels], differing)),
        render_section(f"Shared settings{title_suffix}", render_table(["setting", "value"], shared)),
    ]


def _format_text_table(rows: list[list[str]]) -> str:
    rows = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
