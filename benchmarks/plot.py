"""A bar chart of the ratios."""

from pathlib import Path

import comparisons
from report import format_ratio, get_display_name
from tasks import Task

PANELS = {
    "hard": "Time to the peer's best score on hard tasks",
    "target": "Time to a target score",
    "equal": "Steps per second at equal settings",
}


def list_bars(tasks: list[Task], rows: list[dict], suite: str) -> list[tuple[str, comparisons.Estimate | None]]:
    return [
        (f"{task.title}, {cores} core{'s' * (cores > 1)}: {get_display_name(peer)}", ratio)
        for task, cores, runs in comparisons.group_runs(tasks, rows)
        if task.suite == suite
        for peer, ratio in comparisons.compare_runs(task, runs)
    ]


def draw_chart(tasks: list[Task], rows: list[dict], path: Path, suites: tuple[str, ...] = tuple(PANELS)) -> None:
    panels = {PANELS[suite]: bars for suite in suites if (bars := list_bars(tasks, rows, suite))}
    if not panels:
        return
    from matplotlib.figure import Figure  # imported here, so that runs do not need it

    heights = [len(bars) + 1 for bars in panels.values()]
    figure = Figure(figsize=(10, 1.2 + 0.26 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (title, bars) in zip(grid[:, 0], panels.items()):
        for index, (_, ratio) in enumerate(bars):
            value = ratio.value if ratio else 1
            axes.barh(index, value - 1, left=1, color="#2a7ab0")
            style = {"xytext": (5, 0), "textcoords": "offset points", "va": "center", "fontsize": 9}
            axes.annotate(format_ratio(ratio), (max(value, 1), index), **style)
        axes.set_yticks(range(len(bars)), [label for label, _ in bars], fontsize=9)
        axes.set(xscale="log", ylim=(len(bars) - 0.4, -0.6), xmargin=0.15)
        axes.set_title(title, loc="left", fontweight="bold")
        axes.axvline(1, color="gray", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
    ticks = [tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if axes.get_xlim()[0] <= tick <= axes.get_xlim()[1]]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.tick_params(which="minor", labelbottom=False)
    axes.set_xlabel("Speedup of unigym over the peer")
    figure.savefig(path, dpi=110)
