"""The tables, in Markdown."""

from statistics import median

import comparisons
from comparisons import Comparison, Estimate, Runs
from tasks import Task, get_family

NAMES = {"sb3": "SB3", "sbx": "SBX", "mlagents": "mlagents-learn", "mlagents-retuned": "mlagents-learn retuned"}
HEADINGS = {
    "hard": "Hard tasks\n\nSeconds from process start, less evaluation, to the best score that the peer reached.",
    "target": "Time to a target score\n\nMedian seconds from process start, less evaluation. "
    "In brackets, the seeds that reached the target. `>` marks a median that was a miss.",
    "equal": "Equal settings\n\nSteps per second, once start-up and compilation are over.",
    "defaults": "Defaults on unseen tasks\n\nMedian seconds to first reach SB3's median final score, from process "
    "start, and median final scores after the same number of steps.",
    "memory": "Peak memory\n\nResident megabytes, child processes included.",
}
MAX_DRIFT = 1.3


def get_display_name(trainer: str) -> str:
    return NAMES.get(trainer, trainer)


def format_ratio(ratio: Estimate | None) -> str:
    return "miss" if ratio is None else f"{'> ' * ratio.is_lower_bound}{ratio.value:.{1 if ratio.value >= 10 else 2}f}x"


def format_seconds(rows: list[dict], score: float | None = None) -> str:
    time, reached = (
        comparisons.compute_time_to_target(rows, score),
        sum(comparisons.find_target_time(row, score)[1] for row in rows),
    )
    return f"{'> ' * time.is_lower_bound}{time.value:.1f} ({reached}/{len(rows)})"


def format_ratios(results: list[Comparison]) -> dict:
    return {"ratio": "<br>".join(f"**{format_ratio(each.ratio)}** {get_display_name(each.peer)}" for each in results)}


def format_times(runs: Runs, score: float | None = None) -> dict:
    return {get_display_name(trainer): format_seconds(rows, score) for trainer, rows in runs.items()}


def format_hard_cells(task: Task, runs: Runs) -> tuple[dict, dict, dict]:
    (peer,) = task.baselines
    if not {"unigym", peer} <= set(runs):
        return {}, {}, {}
    score, own_rows = comparisons.compute_peer_score(task, runs[peer]), runs["unigym"]
    final_score, seconds = comparisons.compute_final_score(own_rows), median(row["seconds"] for row in own_rows)
    times = {"peer's best score": f"{score:.0f}"} | {
        name: f"{comparisons.compute_time_to_target(rows, score).value:.0f}"
        for name, rows in (("peer, s", runs[peer]), ("unigym, s", own_rows))
    }
    last_score = {"unigym's last score": f"{final_score:.0f} after {seconds:.0f} s"}
    return times, format_ratios(comparisons.compare_runs(task, runs)), last_score


def format_target_cells(task: Task, runs: Runs) -> tuple[dict, dict]:
    return format_times(runs), format_ratios(comparisons.compare_runs(task, runs))


def format_equal_cells(task: Task, runs: Runs) -> tuple[dict, dict]:
    def format_cell(rows: list[dict]) -> str:
        is_uneven = any(not 1 / MAX_DRIFT < row["drift"] < MAX_DRIFT for row in rows)
        return f"{comparisons.compute_throughput(rows):,.0f}" + " (uneven)" * is_uneven

    return {get_display_name(trainer): format_cell(rows) for trainer, rows in runs.items()}, format_ratios(
        comparisons.compare_runs(task, runs)
    )


def format_defaults_cells(task: Task, runs: Runs) -> tuple[dict, dict]:
    measured = {}
    derived = format_ratios(comparisons.compare_runs(task, runs))
    if "sb3" in runs:
        score = comparisons.compute_final_score(runs["sb3"])
        measured = format_times(runs, score)
        if "unigym" in runs:
            # Where a task has a maximum score, its last 1% is noise.
            derived["ratio to within 1%"] = format_ratio(
                comparisons.compute_speedup(runs, "sb3", score - abs(score) / 100)
            )
    final_scores = {
        f"final score, {get_display_name(trainer)}": f"{comparisons.compute_final_score(rows):.2f}"
        for trainer, rows in runs.items()
    }
    return measured, derived | final_scores


def format_memory_cells(task: Task, runs: Runs) -> tuple[dict, dict]:
    peaks = {trainer: comparisons.compute_peak_memory(rows) for trainer, rows in runs.items()}
    derived = format_ratios(comparisons.compare_runs(task, runs))
    if {"unigym", "unigym-long"} <= set(peaks):
        growth = peaks["unigym-long"] / peaks["unigym"] - 1
        derived["unigym, ten times as long"] = f"{peaks['unigym-long']:.0f} ({growth:+.0%})"
    return {
        get_display_name(trainer): f"{peak:.0f}" for trainer, peak in peaks.items() if trainer != "unigym-long"
    }, derived


def format_table(lines: list[tuple[dict, ...]]) -> str:
    """Each line has the same groups of cells, and the columns of a group stay adjacent."""
    columns = list(dict.fromkeys(column for group in zip(*lines) for cells in group for column in cells))
    merged = [{column: cell for cells in line for column, cell in cells.items()} for line in lines]
    separator = ["---", *["--:"] * (len(columns) - 1)]
    body = [[str(line.get(column, "")) for column in columns] for line in merged]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [columns, separator, *body])


def format_report(tasks: list[Task], rows: list[dict]) -> str:
    sections, versions = [], {}
    for suite, cells in {
        "hard": format_hard_cells,
        "target": format_target_cells,
        "equal": format_equal_cells,
        "defaults": format_defaults_cells,
        "memory": format_memory_cells,
    }.items():
        lines = []
        for task, cores, runs in comparisons.group_runs([task for task in tasks if task.suite == suite], rows):
            runs = {trainer: runs[trainer] for trainer in task.trainers if trainer in runs}
            lines.append(({"task": task.title, "cores": cores}, *cells(task, runs)))
            for trainer, each in runs.items():
                versions[get_display_name(get_family(trainer))] = each[-1]["versions"]
        if lines:
            sections.append(f"## {HEADINGS[suite]}\n\n{format_table(lines)}")
    if versions:
        listed = [
            f"- {trainer}: {', '.join(map(' '.join, packages.items()))}" for trainer, packages in versions.items()
        ]
        sections.append("## Versions\n\n" + "\n".join(listed))
    return "\n\n".join(sections)
