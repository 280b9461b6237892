"""Asymmetric self-play: each role of the trained run against the other role's policy from a tenth of the way through.

Usage:
  asymmetric.py [--seed N] [--workers N]
  asymmetric.py --report

Options:
  --seed N     One seed in place of the five that are reported.
  --workers N  Rollout workers [default: 0].
  --report     Run nothing.
"""

import contextlib
import io
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from docopt import docopt
from gymnasium import spaces
from result_store import ResultStore
from tasks import FIRST_SEED

import unigym

RESULTS = ResultStore("asymmetric", "workers", "seed")
TOTAL_STEPS, EPISODE_COUNT = 100_000, 2000
ROLES = ("runner", "guard")
MOVES = ((0, 1), (0, -1), (1, 0), (-1, 0), (0, 0))


class Intrusion:
    """On a 5x5 grid, a runner must reach either of two exits within 10 moves, without meeting the guard.

    Both move at once, from random cells. Only the guard may stand still, and only the runner observes the time.
    """

    possible_agents = ROLES
    size, max_step = 5, 10

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (8 + (agent == "runner"),))

    def action_space(self, agent):
        return spaces.Discrete(4 + (agent == "guard"))

    def reset(self, seed=None, options=None):
        cells = [divmod(index, self.size) for index in random.Random(seed).sample(range(self.size**2), 4)]
        self.runner, self.guard, *self.exits = cells
        self.agents, self.step_count = list(ROLES), 0
        return self.get_observations(), {}

    def step(self, actions):
        previous = self.runner, self.guard
        self.runner, self.guard = (self.move_agent(cell, actions[role]) for cell, role in zip(previous, ROLES))
        self.step_count += 1
        is_caught = self.runner == self.guard or (self.guard, self.runner) == previous
        has_escaped = self.runner in self.exits and not is_caught
        is_done = is_caught or has_escaped or self.step_count == self.max_step
        reward = is_done * (1 if has_escaped else -1)
        self.agents = [] if is_done else self.agents
        flags = dict.fromkeys(ROLES, is_done), dict.fromkeys(ROLES, False)
        return self.get_observations(), {"runner": reward, "guard": -reward}, *flags, {}

    def move_agent(self, cell, action):
        return tuple(min(max(position + change, 0), self.size - 1) for position, change in zip(cell, MOVES[action]))

    def get_observations(self):
        """Each observes its own cell, and the offsets to its opponent and to the exits."""

        def observe(own, other, *extra):
            offsets = [target - position for cell in (other, *self.exits) for target, position in zip(cell, own)]
            return np.float32([*own, *offsets, *extra]) / (self.size - 1)

        clock = self.step_count / self.max_step
        return {"runner": observe(self.runner, self.guard, clock), "guard": observe(self.guard, self.runner)}


def measure_win_rates(run: Path, opponent: Path, seed: int) -> list[float]:
    """Return that of each role. A game has no draw, so it follows from the mean return."""
    settings = {"base_dir": run.parents[2], "max_episode": EPISODE_COUNT, "seed": seed}
    behaviors = unigym.play(run, against=[opponent], **settings).summary["behaviors"]
    returns = {name.partition("?")[0]: entry["mean_return"] for name, entry in behaviors.items()}
    return [round((returns[role] + 1) / 2, 3) for role in ROLES]


def score_seed(seed: int, worker_count: int, directory: Path) -> dict:
    start_time = time.process_time()
    settings = {"backend": "pettingzoo", "gym": {"id": "asymmetric:Intrusion"}, "self_play": True, "threads": 1}
    run, _ = unigym.train(
        **settings, seed=seed, workers=worker_count, base_dir=directory, total_steps=TOTAL_STEPS // 10
    )
    early = shutil.copytree(run, run.with_name("early"))
    unigym.train(resume=True, name=run.name, base_dir=directory, total_steps=TOTAL_STEPS)
    seconds = round(time.process_time() - start_time)
    return {
        "seconds": seconds,
        "early": measure_win_rates(early, early, seed),
        "final": measure_win_rates(run, early, seed),
    }


def format_report() -> str:
    lines = ["| workers | role | early policy's wins | final policy's wins |", "|--:|---|---|---|"]
    rows = list(RESULTS.load_rows().values())
    for worker_count in sorted({row["workers"] for row in rows}):
        for index, role in enumerate(ROLES):
            own_rows = [row for row in rows if row["workers"] == worker_count]
            rates = ("; ".join(f"{row[key][index]:.0%}" for row in own_rows) for key in ("early", "final"))
            lines.append(f"| {worker_count} | {role} | {' | '.join(rates)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    options = docopt(__doc__)
    seeds = [int(options["--seed"])] if options["--seed"] else range(FIRST_SEED, FIRST_SEED + 5)
    for seed in [] if options["--report"] else seeds:
        with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
            row = {"workers": int(options["--workers"]), "seed": seed}
            row |= score_seed(seed, row["workers"], Path(directory))
        print(row, file=sys.stderr)
        if seed >= FIRST_SEED:
            RESULTS.store_row(row)
    print(format_report())
