"""The components of a self-contained HTML page. Plain strings are escaped, and `Html` strings are not."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

from unigym.core.files import open_atomic
from unigym.core.text import escape_markup, format_duration
from unigym.loggers.charts import COLOR_COUNT, Line, render_line_chart
from unigym.loggers.curves import EVALUATION_RETURN, RETURN, REWARD_PER_STEP

_RETURN_TITLES = {RETURN: "Training return", EVALUATION_RETURN: "Evaluation return"}


class Html(str):
    """Markup that is already escaped."""


def write_page(path: Path, title: str, subtitle: str, parts: Iterable[Html]) -> None:
    template = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    page = template.substitute(title=escape_markup(title), subtitle=escape_markup(subtitle), body="\n".join(parts))
    with open_atomic(path) as file:
        file.write(page.encode())


def render_section(title: str, *parts: Html) -> Html:
    """Return `parts` under a heading, or an empty string if all are empty."""
    return Html(f"<h2>{escape_markup(title)}</h2>{''.join(parts)}" if any(parts) else "")


def render_tiles(values: dict[str, str]) -> Html:
    tiles = "".join(
        f'<div class="tile">{escape_markup(name)}<b>{escape_markup(value)}</b></div>' for name, value in values.items()
    )
    return Html(f'<div class="grid">{tiles}</div>')


def render_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Html:
    def render_row(tag: str, cells: Sequence[object]) -> str:
        contents = (cell if isinstance(cell, Html) else escape_markup(cell) for cell in cells)
        return "<tr>" + "".join(f"<{tag}>{content}</{tag}>" for content in contents) + "</tr>"

    body = "".join(render_row("td", cells) for cells in rows)
    return Html(f'<div class="table"><table>{render_row("th", header)}{body}</table></div>' if rows else "")


def render_time_table(phase_seconds: dict[str, float]) -> Html:
    total_seconds = sum(phase_seconds.values()) or 1.0
    rows = []
    for phase, seconds in sorted(phase_seconds.items(), key=lambda item: -item[1]):
        bar = Html(f'<div class="bar c0"><div style="width:{seconds / total_seconds:.1%}"></div></div>')
        rows.append([phase, format_duration(seconds), f"{seconds / total_seconds:.0%}", bar])
    return render_table(["phase", "time", "fraction", ""], rows)


def render_legend(labels: Sequence[str]) -> Html:
    entries = "".join(
        f'<span><i class="c{index % COLOR_COUNT}"></i>{escape_markup(label)}</span>'
        for index, label in enumerate(labels)
    )
    return Html(f'<p class="legend">{entries}</p>')


def render_figures(charts: dict[str, str], css_class: str) -> Html:
    """`charts` holds SVG elements, by title."""
    figures = "".join(
        f"<figure><figcaption>{escape_markup(title)}</figcaption>{chart}</figure>" for title, chart in charts.items()
    )
    return Html(f'<div class="grid {css_class}">{figures}</div>' if charts else "")


def render_curve_sections(
    lines: dict[str, list[Line]], legend: list[str], title_prefix: str = "", after_returns: str = ""
) -> Html:
    """Return one chart per tag in `lines`: the returns, the markup `after_returns`, the losses and the others."""
    returns = {title: lines[tag] for tag, title in _RETURN_TITLES.items() if tag in lines}
    if RETURN not in lines and REWARD_PER_STEP in lines:  # no episode has ended
        returns["Reward per step"] = lines[REWARD_PER_STEP]
    losses = {tag: lines[tag] for tag in sorted(lines) if tag.startswith("loss/")}
    others = {tag: lines[tag] for tag in sorted(lines) if tag not in _RETURN_TITLES and tag not in losses}
    note = "The x-axis counts steps. On long curves, each point is the mean over an interval."
    introduction = Html(f"<p>{note}</p>{render_legend(legend)}" if lines else "")
    return_charts = _render_charts(returns, "large", 1040 if len(returns) == 1 else 510, 280)
    return Html(
        render_section(f"{title_prefix}Learning curves", introduction, return_charts)
        + after_returns
        + render_section(f"{title_prefix}Losses", _render_charts(losses, "small", 330, 190))
        + render_section(f"{title_prefix}Other metrics", _render_charts(others, "small", 330, 190))
    )


def _render_charts(charts: dict[str, list[Line]], css_class: str, width: int, height: int) -> Html:
    return render_figures(
        {title: render_line_chart(lines, width, height) for title, lines in charts.items()}, css_class
    )
