"""Medians and ratios of stored runs. A run that misses its target counts as infinitely slow."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from tasks import Task, get_family

Runs = dict[str, list[dict]]  # Rows by trainer.


class Estimate(NamedTuple):
    value: float
    is_lower_bound: bool = False  # The true value is unknown, but no lower.


class Comparison(NamedTuple):
    peer: str
    ratio: Estimate | None  # None where unigym missed.


def group_runs(tasks: list[Task], rows: list[dict]) -> Iterator[tuple[Task, int, Runs]]:
    """Only runs on the same number of cores are compared."""
    for task in tasks:
        by_cores = defaultdict(lambda: defaultdict(list))
        for row in rows:
            if row["task"] == task.name and row["trainer"] in task.trainers:
                by_cores[row["cores"]][row["trainer"]].append(row)
        for cores in sorted(by_cores):
            yield task, cores, dict(by_cores[cores])


def find_target_time(row: dict, score: float | None) -> tuple[float, bool]:
    """Return when a run first reached `score` (by default its task's target) or else stopped, and whether it did."""
    if score is None:
        return row["seconds"], row["reached"]
    return next(
        ((seconds, True) for _, seconds, each in row.get("curve", []) if each >= score), (row["seconds"], False)
    )


def compute_time_to_target(rows: list[dict], score: float | None = None) -> Estimate:
    """If misses determine the median, return the lower bound that their stop times give."""
    target_times = [find_target_time(row, score) for row in rows]
    exact = median(seconds if reached else math.inf for seconds, reached in target_times)
    if math.isfinite(exact):
        return Estimate(exact)
    return Estimate(median(seconds for seconds, _ in target_times), is_lower_bound=True)


def compute_throughput(rows: list[dict]) -> float:
    return median(row["steps"] / row["seconds"] for row in rows)


def compute_final_score(rows: list[dict]) -> float:
    return median(-math.inf if row["score"] is None else row["score"] for row in rows)


def compute_peer_score(task: Task, rows: list[dict]) -> float | None:
    """Return the score that unigym must reach, in the suites where a peer's runs set it."""
    if task.suite == "hard":
        return median(max(score for *_, score in row["curve"]) for row in rows)
    return compute_final_score(rows) if task.suite == "defaults" else None


def compute_peak_memory(rows: list[dict]) -> float:
    return median(row["peak_mb"] for row in rows)


def compute_speedup(runs: Runs, peer: str, score: float | None = None) -> Estimate | None:
    own_time, peer_time = (compute_time_to_target(runs[trainer], score) for trainer in ("unigym", peer))
    return None if own_time.is_lower_bound else Estimate(peer_time.value / own_time.value, peer_time.is_lower_bound)


def compare_runs(task: Task, runs: Runs) -> list[Comparison]:
    """Return a ratio for each baseline that has all its runs. Above 1 is in unigym's favor."""
    peers = [trainer for trainer in task.trainers if get_family(trainer) != "unigym"]
    comparisons = []
    for peer in task.baselines:
        if not {"unigym", *(peers if peer == "faster" else [peer])} <= set(runs):
            continue
        if peer == "faster":
            peer = min(peers, key=lambda each: compute_time_to_target(runs[each]))
        if task.suite == "equal":
            ratio = Estimate(compute_throughput(runs["unigym"]) / compute_throughput(runs[peer]))
        elif task.suite == "memory":
            ratio = Estimate(compute_peak_memory(runs[peer]) / compute_peak_memory(runs["unigym"]))
        else:
            ratio = compute_speedup(runs, peer, compute_peer_score(task, runs[peer]))
        comparisons.append(Comparison(peer, ratio))
    return comparisons
