"""One policy for many bodies.

python benchmarks/bodies.py 101 102 103    train these seeds, add them to bodies.jsonl and print its table
python benchmarks/bodies.py overhead       CPU time for a step with no learning, beside the bare environment's
"""

import shutil
import sys
import tempfile
from pathlib import Path
from time import process_time

import gymnasium
import numpy as np
from result_store import ResultStore

import unigym
from unigym.envs.bodies.environment import Bodies

RESULTS = ResultStore("bodies", "seed")
EPISODE_COUNT, ENV_COUNT, STEP_COUNT = 10, 32, 4800
SETUP_STEP_COUNT = 4800  # these include the capture and the diagnosis of the initial sample


def compute_returns(policy):
    """Return each body's mean return, the held-out one last, from fixed initial states."""
    means = {}
    for env in (Bodies(), Bodies(play="held_out")):
        for name in env.tasks:
            total = 0
            for seed in range(EPISODE_COUNT):
                (observation, _), end_flags = env.reset(seed=seed, options={"task": name}), ()
                while not any(end_flags):
                    observation, reward, *end_flags, _ = env.step(policy(observation))
                    total += reward
            means[name] = round(total / EPISODE_COUNT, 1)
    return means


def train_seed(seed):
    with tempfile.TemporaryDirectory() as directory:
        start_time = process_time()
        result = unigym.train("bodies", seed=seed, threads=1, base_dir=directory)
        row = {"seed": seed, "steps": result.summary["steps"], "cpu_seconds": round(process_time() - start_time)}
        row["returns"] = compute_returns(unigym.load(result.folder))
    RESULTS.store_row(row)


def print_table():
    space, rows = Bodies().action_space, RESULTS.load_rows().values()
    space.seed(0)
    columns = {
        "still": compute_returns(lambda _: np.zeros(space.shape)),
        "random": compute_returns(lambda _: space.sample()),
    }
    columns |= {f"seed {row['seed']}": row["returns"] for row in rows}
    print("| body |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for name in columns["still"]:
        print(f"| {name} |", " | ".join(f"{column[name]:.0f}" for column in columns.values()), "|")


def time_bare_environment(directory):
    """Time the same number of copies, with equally many steps for each body, and an untrained policy's actions."""
    envs = [Bodies(folder=directory) for _ in range(ENV_COUNT)]
    tasks = [{"task": env.tasks[copy % len(env.tasks)]} for copy, env in enumerate(envs)]
    noise = np.random.default_rng(0).normal(0, 0.6, (STEP_COUNT // ENV_COUNT, ENV_COUNT, *envs[0].action_space.shape))
    actions = noise.clip(-1, 1).astype(np.float32)
    for env, task in zip(envs, tasks):
        env.reset(seed=0, options=task)
    start_time = process_time()
    for row in actions:
        for env, task, action in zip(envs, tasks, row):
            if any(env.step(action)[2:4]):
                env.reset(options=task)
    return (process_time() - start_time) / STEP_COUNT


def time_harness(directory):
    """Exploring, storing and logging with a rollout that never fills, timed by one copy after `SETUP_STEP_COUNT`.

    Each environment uses one body, as in `time_bare_environment`, since the bodies' steps differ in cost.
    """
    envs, timestamps = [], []

    class TimedBodies(Bodies):
        def step(self, action):
            timestamps.append(process_time())
            return super().step(action)

    def bodies():  # its name selects the preset
        env = (Bodies if envs else TimedBodies)(folder=directory)
        env.tasks = [env.tasks[len(envs) % len(env.tasks)]]
        envs.append(env)
        return env

    with tempfile.TemporaryDirectory() as runs:
        total_steps = SETUP_STEP_COUNT + STEP_COUNT
        settings = {"rollout": 2 * total_steps, "evaluation": {"episodes": 0}, "gym": {"copies": ENV_COUNT}}
        unigym.train(bodies, presets=True, seed=1, threads=1, base_dir=runs, total_steps=total_steps, **settings)
    return np.diff(timestamps[SETUP_STEP_COUNT // ENV_COUNT :]).mean() / ENV_COUNT


def print_overhead():
    lines = []
    with tempfile.TemporaryDirectory() as gymnasium_directory:
        for name in ("ant", "half_cheetah", "hopper", "walker2d"):
            shutil.copy(Path(gymnasium.__file__).parent / "envs/mujoco/assets" / f"{name}.xml", gymnasium_directory)
        for name, directory in {"shipped": None, "Gymnasium's": gymnasium_directory}.items():
            bare_cost, harness_cost = 1e6 * np.min(
                [(time_bare_environment(directory), time_harness(directory)) for _ in range(5)], 0
            )
            lines.append(f"| {name} | {bare_cost:.0f} | {harness_cost:.0f} | {harness_cost / bare_cost - 1:.0%} |")
    print("| bodies | alone, us | in the harness, us | added |", "|---|--:|--:|--:|", *lines, sep="\n")


if __name__ == "__main__":
    if sys.argv[1:] == ["overhead"]:
        print_overhead()
    else:
        for seed in sys.argv[1:]:
            train_seed(int(seed))
        print_table()
