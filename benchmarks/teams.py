"""Train the centralized learners and self-play, as shipped, and print their scores.

Usage:
  teams.py [PATTERN...] [--seed N]
  teams.py --report

A PATTERN is matched against `<task>/<algorithm>`, as in 'spread/*'. Default: all.

Options:
  --seed N  One seed in place of the five that are reported.
  --report  Run nothing.
"""

import contextlib
import io
import sys
import tempfile
import time
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path

import scripted
from docopt import docopt
from result_store import ResultStore
from tasks import FIRST_SEED

import unigym

RESULTS = ResultStore("teams", "task", "algorithm", "seed")
EPISODE_COUNT = 500
PARTICLES = {
    "spread": ("mpe2.simple_spread_v4", scripted.act_spread),
    "listener": ("mpe2.simple_speaker_listener_v4", scripted.act_speaker_listener),
}
ALGORITHMS = ["ma_ppo", "poca", "ma_dpg", "ma_ddpg", "ma_td3", "vdn", "qmix"]
RUNS = [("spread", "ma_ppo"), *(("listener", name) for name in ALGORITHMS), ("connect_four", "ppo")]


def train_run(module: str, algorithm: str, seed: int, directory: str, **settings: object) -> tuple[Path, dict]:
    start_time = time.process_time()
    run, summary = unigym.train(
        backend="pettingzoo",
        gym={"id": module},
        algorithm=algorithm,
        seed=seed,
        base_dir=directory,
        threads=1,
        **settings,
    )
    return run, {"steps": summary["steps"], "seconds": round(time.process_time() - start_time)}


def score_particle_task(task: str, algorithm: str, seed: int, directory: str) -> dict:
    """The trained, the scripted and the random policy all play the same episodes."""
    module, script = PARTICLES[task]
    run, row = train_run(module, algorithm, seed, directory)
    env = import_module(module).parallel_env()
    policies = {agent: unigym.load(run, agent.rpartition("_")[0]) for agent in env.possible_agents}
    score = scripted.compute_score(
        env, lambda observations: {agent: policies[agent](observations[agent]) for agent in observations}, EPISODE_COUNT
    )
    baselines = next((each for each in RESULTS.load_rows().values() if each["task"] == task), None) or {
        "random": round(scripted.compute_score(env, None, EPISODE_COUNT), 2),
        "scripted": round(scripted.compute_score(env, script, EPISODE_COUNT), 2),
    }
    return row | {"score": round(float(score), 2), "random": baselines["random"], "scripted": baselines["scripted"]}


def score_connect_four(task: str, algorithm: str, seed: int, directory: str) -> dict:
    """The early snapshot is from a tenth of the way through."""
    checkpoints = {"steps": 36_000, "keep": 100, "seconds": 1e9}
    run, row = train_run("pettingzoo.classic.connect_four_v3", algorithm, seed, directory, checkpoints=checkpoints)
    early_checkpoint = min(run.glob("player/checkpoint-*.pt"), key=lambda path: int(path.stem.partition("-")[2]))
    for name, opponent in (("against_random", "random"), ("against_early", early_checkpoint)):
        games = unigym.play(run, against=[opponent], max_episode=2 * EPISODE_COUNT, seed=seed).summary["match"]
        row[name] = games["wins"] / sum(games.values())
    return row


def format_result(row: dict) -> str:
    if "score" not in row:
        return f"{row['against_random']:.1%} and {row['against_early']:.1%}"
    return f"{row['score']:.1f} ({(row['score'] - row['random']) / (row['scripted'] - row['random']):.0%})"


def format_report() -> str:
    lines = ["| task | algorithm | decisions | CPU seconds | by seed |", "|---|---|--:|--:|---|"]
    for run in RUNS:
        if rows := [row for key, row in RESULTS.load_rows().items() if key[:2] == run]:
            steps, seconds = (sorted(row[key] for row in rows)[len(rows) // 2] for key in ("steps", "seconds"))
            lines.append(
                f"| {run[0]} | `{run[1]}` | {steps / 1000:,.0f}k | {seconds} | {'; '.join(map(format_result, rows))} |"
            )
    return "\n".join(lines)


if __name__ == "__main__":
    options = docopt(__doc__)
    seeds = [int(options["--seed"])] if options["--seed"] else range(FIRST_SEED, FIRST_SEED + 5)
    for task, algorithm in [] if options["--report"] else RUNS:
        for seed in seeds if any(fnmatch(f"{task}/{algorithm}", each) for each in options["PATTERN"] or "*") else ():
            with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
                row = (score_particle_task if task in PARTICLES else score_connect_four)(
                    task, algorithm, seed, directory
                )
            print(task, algorithm, seed, row, file=sys.stderr)
            if seed >= FIRST_SEED:
                RESULTS.store_row({"task": task, "algorithm": algorithm, "seed": seed} | row)
    print(format_report())
