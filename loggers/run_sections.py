"""The sections of report.html that come from a run's summary: findings, scores, actions and observations."""

from typing import Any

from unigym.core.text import escape_markup, format_number
from unigym.loggers.charts import render_histogram
from unigym.loggers.page import Html, render_figures, render_legend, render_section, render_table

_OPTIONAL_SCORE_COLUMNS = {
    "standard_error": "standard error",
    "episode_count": "episodes",
    "stochastic_return": "return with sampled actions",
}
_HISTOGRAM_SERIES = {"initial": "at the start", "recent": "at the end"}
_MAX_EXPANDED_ROW_COUNT = 12


def render_findings(findings: list[dict[str, Any]] | None) -> Html:
    """`findings` is None if the run was not diagnosed."""
    if findings is None:
        return Html()
    cards = "".join(
        f'<div class="finding"><b>{escape_markup(finding["code"].replace("_", " ").capitalize())}</b>'
        f"<span>{escape_markup(finding['behavior'])}, step {finding['step']:,}</span>"
        f"<p>{escape_markup(finding['message'])}</p></div>"
        for finding in findings
    )
    no_findings = "<p>None: no check of the environment or the training found a problem.</p>"
    return render_section("Findings", Html(f'<div class="findings">{cards}</div>' if findings else no_findings))


def render_scores(behaviors: dict[str, dict[str, Any]], last_evaluations: dict[str, float]) -> Html:
    known = {key for results in behaviors.values() for key, value in results.items() if value is not None}
    optional = {key: title for key, title in _OPTIONAL_SCORE_COLUMNS.items() if key in known}
    columns = {"mean_return": "mean return", **optional, "best_return": "best return"}
    rows = [
        [name, *(format_number(results.get(key)) for key in columns), format_number(last_evaluations.get(name))]
        for name, results in behaviors.items()
    ]
    return render_table(["behavior", *columns.values(), "last evaluation"], rows)


def render_distributions(distributions: dict[str, dict[str, Any]]) -> Html:
    """Return each behavior's action histograms and observation ranges."""
    sections = []
    for behavior, entry in distributions.items():
        prefix = f"{behavior}: " if len(distributions) > 1 else ""
        sections.append(render_section(f"{prefix}What the policy does", _render_actions(entry["actions"])))
        sections.append(render_section(f"{prefix}What it observes", _render_observations(entry["observations"])))
    return Html("".join(sections))


def _render_actions(actions: list[dict[str, Any]]) -> Html:
    charts = {}
    for action in actions:
        bin_count = len(action["recent"])
        labels = [str(index) for index in range(bin_count)]
        if action["bounds"]:
            low, high = action["bounds"]
            labels = [f"{low + (high - low) * (index + 0.5) / bin_count:.3g}" for index in range(bin_count)]
        series = {title: action[key] for key, title in _HISTOGRAM_SERIES.items()}
        charts[action["name"]] = render_histogram(series, labels, 330, 170)
    note = "<p>How often each action was taken in training, exploration included.</p>"
    return Html(note + render_legend([*_HISTOGRAM_SERIES.values()]) + render_figures(charts, "small") if charts else "")


def _render_observations(observations: list[dict[str, Any]]) -> Html:
    rows = [
        [
            entry["sensor"],
            "all" if entry["index"] is None else entry["index"],
            format_number(entry["min"]),
            format_number(entry["max"]),
            "constant" if entry["min"] == entry["max"] else "",
        ]
        for entry in observations
    ]
    table = render_table(["sensor", "index", "minimum", "maximum", ""], rows)
    if len(rows) > _MAX_EXPANDED_ROW_COUNT:
        table = Html(f"<details><summary>{len(rows)} ranges</summary>{table}</details>")
    note = "<p>The range in a sample of the steps, for the first 64 elements of each sensor.</p>"
    return Html(note + table if rows else "")
