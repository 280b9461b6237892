"""Show what demonstrations, logged data and curiosity each add, beside the baseline that lacks it.

Usage:
  effects.py [PATTERN...] [--seeds LIST] [--missing] [--data DIR]
  effects.py --report

A PATTERN is matched against `<study>/<environment>/<algorithm>`, as in 'offline/*' or '*/gail'. Default: all.

Options:
  --seeds LIST  Those to run, of the reported ones [default: 101,102,103,104,105].
  --missing     Skip runs that effects.jsonl already holds.
  --data DIR    Where the experts and their datasets are kept between calls. By default they are recreated.
  --report      Run nothing.
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

import gymnasium
import numpy as np
from docopt import docopt
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from result_store import ResultStore
from tasks import FIRST_SEED

import unigym

RESULTS = ResultStore("effects", "study", "env", "algorithm", "seed")
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)
PENDULUM, ACROBOT, CAR, POLE = "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "CartPole-v1"
CORRIDOR, DOOR_KEY = "sparse:Corridor", "minigrid:MiniGrid-DoorKey-8x8-v0"
EXPERTS = {PENDULUM: ("sac", -160), ACROBOT: ("ppo", -85), CAR: ("dqn", -110), POLE: ("ppo", 475)}

# For each episode: the probability of a random action, and whether the others are the opposite of the expert's.
DATA = {
    "expert": [(0, False)] * 20,
    "poor": [(epsilon, False) for epsilon in np.linspace(0.7, 1, 40)],
    "mixed": [(0.2, False)] * 20 + [(0.5, True)] * 40,
    "mostly falls": [(0.2, False)] * 5 + [(0.5, True)] * 600,  # on CartPole a bad episode is short
}
# study: (data, {environment: (budget, algorithms)}). The first two stop at a target; the rest spend their budget.
STUDIES = {
    "dqfd": ("expert", {CAR: (50_000, ["dqfd", "dqn"])}),
    "sparse": (
        None,
        {CORRIDOR: (100_000, ["icm", "rnd", "ppo", "ngu", "recurrent dddqn"]), DOOR_KEY: (400_000, ["rnd"])},
    ),
    "imitation": ("expert", {PENDULUM: (20_000, ["sqil", "gail"]), ACROBOT: (20_000, ["sqil", "gail"])}),
    "trex": ("poor", {PENDULUM: (80_000, ["trex"]), ACROBOT: (40_000, ["trex"])}),
    "offline": ("mixed", {PENDULUM: (10_000, ["cql", "td3_bc", "bc"])}),
    "offline-discrete": ("mostly falls", {POLE: (10_000, ["cql", "bc"])}),
}
BASELINES = {"dqn": {}, "ppo": {}, "recurrent dddqn": {"algorithm": "ngu", "rewards": {"ngu": None}}}


def call_silently(function, *arguments, **settings):
    with contextlib.redirect_stdout(io.StringIO()):
        return function(*arguments, **settings)


def play_episode(env: gymnasium.Env, policy, seed: int, epsilon: float = 0, is_inverted: bool = False) -> EpisodeBuffer:
    rng, observations, steps = np.random.default_rng(seed), [env.reset(seed=seed)[0]], []
    env.action_space.seed(seed)
    while not steps or not any(steps[-1][2:]):
        if rng.random() < epsilon:
            action = env.action_space.sample()
        else:
            action = policy(observations[-1])
            action = (getattr(env.action_space, "n", 1) - 1 - action) if is_inverted else action
        observation, *outcome, _ = env.step(action)
        observations.append(observation)
        steps.append((action, *outcome))
    columns = dict(zip(("actions", "rewards", "terminations", "truncations"), map(np.array, zip(*steps))))
    return EpisodeBuffer(observations=np.array(observations), infos={}, **columns)


def compute_score(name: str, policy, epsilon: float = 0) -> float:
    """The mean return over the same 30 episodes for every policy, none of which is in any dataset."""
    with gymnasium.make(name) as env:
        return round(
            np.mean([sum(play_episode(env, policy, 10**6 + index, epsilon).rewards) for index in range(30)]).item(), 1
        )


def prepare_dataset(root: Path, name: str, kind: str) -> tuple[Path, dict]:
    """Written by Minari's own code, and not by --record-demo."""
    directory, expert = root / f"{name}-{kind}", root / name / EXPERTS[name][0] / "expert"
    if not expert.exists():
        algorithm, target = EXPERTS[name]
        settings = {"algorithm": algorithm, "target_reward": target, "seed": 1, "threads": 1}
        call_silently(unigym.train, name, name="expert", base_dir=root, **settings)
    if not directory.exists():
        policy = unigym.load(expert)
        with gymnasium.make(name) as env:
            episodes = [play_episode(env, policy, seed, *options) for seed, options in enumerate(DATA[kind])]
            directory.mkdir()
            MinariStorage.new(directory / "data", env.observation_space, env.action_space).update_episodes(episodes)
        returns = [float(sum(each.rewards)) for each in episodes]
        baselines = {"random": compute_score(name, None, 1), "expert": compute_score(name, policy)}
        baselines |= {"data_mean": round(sum(returns) / len(returns), 1), "data_best": round(max(returns), 1)}
        (directory / "baselines.json").write_text(json.dumps(baselines))
    return directory, json.loads((directory / "baselines.json").read_text())


def measure_run(root: Path, study: str, name: str, algorithm: str, seed: int, **overrides) -> dict:
    kind, (budget, _) = STUDIES[study][0], STUDIES[study][1][name]
    settings, baselines = {"algorithm": algorithm, "seed": seed, "threads": 1} | BASELINES.get(algorithm, {}), {}
    if kind and algorithm not in BASELINES:
        settings["demo"], baselines = prepare_dataset(root, name, kind)
    settings |= {"total_steps": budget} if budget and algorithm != "bc" else {}
    if name == CORRIDOR:
        settings |= {"target_reward": 1, "evaluation": {"episodes": 1, "confirm": 0}}
    elif name == DOOR_KEY:
        settings |= {"target_reward": 0.9, "gym": {"sensors": {"image": None}}, "presets": False}
        settings |= {"evaluation": {"episodes": 10, "interval": 10_000, "stochastic": True}}
    elif study != "dqfd":  # the true reward chooses neither when to stop nor which weights to keep
        settings |= {"target_reward": None, "evaluation": {"episodes": 0}}
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as base:
        directory, summary = call_silently(unigym.train, name, base_dir=base, **settings | overrides)
        row = {"steps": summary["steps"], "seconds": round(time.process_time() - start_time, 1)}
        if study in ("dqfd", "sparse"):
            return row | {"reached": summary["stopped_by"] == "target"}
        final_checkpoint = directory / "agent" / f"checkpoint-{summary['steps']}.pt"
        return row | {"score": compute_score(name, unigym.load(final_checkpoint))} | baselines


def format_cell(row: dict) -> str:
    if "score" in row:
        return f"{row['score']:.0f}"
    return f"{row['steps'] / 1000:,.0f}k" if row["reached"] else "never"


def format_report() -> str:
    baselines = ("random", "expert", "data_mean", "data_best")
    lines, rows = [["study", "environment", "algorithm", "each seed", *baselines], ["---"] * 8], RESULTS.load_rows()
    for study, env, algorithm in dict.fromkeys(run[:3] for run in list_runs() if run in rows):
        seed_rows = [row for key, row in sorted(rows.items()) if key[:3] == (study, env, algorithm)]
        baseline_cells = (f"{seed_rows[0][key]:.0f}" if key in seed_rows[0] else "" for key in baselines)
        lines.append([study, env, algorithm, ", ".join(map(format_cell, seed_rows)), *baseline_cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def list_runs() -> list[tuple]:
    plans = [(study, env, names) for study, (_, envs) in STUDIES.items() for env, (_, names) in envs.items()]
    return [(study, env, name, seed) for study, env, names in plans for name in names for seed in SEEDS]


if __name__ == "__main__":
    options = docopt(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        for run in [] if options["--report"] else list_runs():
            is_selected = any(fnmatch("/".join(run[:3]), pattern) for pattern in options["PATTERN"] or ["*"])
            is_selected &= str(run[3]) in options["--seeds"].split(",")
            if is_selected and not (options["--missing"] and run in RESULTS.load_rows()):
                row = dict(zip(RESULTS.fields, run))
                row |= measure_run(Path(options["--data"] or temporary).resolve(), *run)
                print(row, file=sys.stderr, flush=True)
                RESULTS.store_row(row)
    print(format_report())
