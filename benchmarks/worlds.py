"""POGEMA and Neural MMO: scores, and what the harness adds. The results are kept in worlds.jsonl.

    python benchmarks/worlds.py score WORLD PYTHON [SEED...]
    python benchmarks/worlds.py overhead WORLD PYTHON

WORLD is pogema or nmmo, and PYTHON is one that has it. All times are CPU seconds, the worker's included.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

SCORES = {"pogema": "ISR", "nmmo": "lifetime"}
UNSEEN = {"pogema": {}, "nmmo": {"map_seed": 2}}
EPISODE_COUNT = {"pogema": 200 * 8, "nmmo": 8 * 64}
DECISIONS = {"pogema": 40_000, "nmmo": 10_000}
PLAY_SEED = 5000


def store_result(**row):
    from result_store import ResultStore  # not at the top: the world's Python also runs this file

    print(row)
    ResultStore("worlds", "world", "seed").store_row(row)


def measure_score(world, python, *seeds):
    import unigym

    for seed in map(int, seeds or (101, 102, 103)):
        with tempfile.TemporaryDirectory() as runs:
            start_time = sum(os.times()[:4])
            directory, summary = unigym.train(
                world, backend="pettingzoo", gym={"python": python}, seed=seed, threads=1, base_dir=runs
            )
            seconds = sum(os.times()[:4]) - start_time
            gym = {"kwargs": UNSEEN[world], "copies": 1}
            play_summary = unigym.play(
                directory, gym=gym, seed=PLAY_SEED, max_episode=EPISODE_COUNT[world], threads=1
            ).summary
        result = play_summary["environment"][SCORES[world]]
        store_result(world=world, seed=seed, steps=summary["steps"], seconds=round(seconds), score=round(result, 3))


def measure_overhead(world, python):
    """Time random actions through the preset's worker, sensors and wrappers, alternating with the bare environment."""
    import psutil

    from unigym.envs.backend import EnvironmentRequest
    from unigym.loops.agent import Agent
    from unigym.loops.backends import open_environment
    from unigym.loops.collectors.local import LocalCollector
    from unigym.loops.runners import RandomRunner
    from unigym.loops.state import TrainerState
    from unigym.settings.config import Config
    from unigym.settings.layers import Layer

    gym = {"id": world, "python": python, "kwargs": UNSEEN[world]}
    run = Config([Layer("benchmark", {"backend": "pettingzoo", "gym": gym})]).run
    command = [python, __file__, "bare", world, json.dumps(run.gym.kwargs), str(run.gym.copies)]
    with closing(open_environment(EnvironmentRequest(run, "train", PLAY_SEED, Path()))) as env:
        (worker,) = psutil.Process().children()
        rng = np.random.default_rng(0)
        collector = LocalCollector(env, lambda name: Agent(RandomRunner(name, env.specs[name], rng)), TrainerState())
        collector.reset()
        costs = []
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as bare_process:
            for _ in range(5):
                print(DECISIONS[world], file=bare_process.stdin, flush=True)
                bare_cost = float(bare_process.stdout.readline())
                start_time, steps = time.process_time() + sum(worker.cpu_times()[:2]), collector.state.step_count
                while collector.state.step_count < steps + DECISIONS[world]:
                    collector.step_async()
                    collector.step_wait()
                seconds = time.process_time() + sum(worker.cpu_times()[:2]) - start_time
                costs.append((bare_cost, seconds / (collector.state.step_count - steps)))
        bare_cost, cost = (np.mean(costs, 0) * 1e6).tolist()
        result = env.collect_statistics()[SCORES[world]]
    measurements = {"bare_us": round(bare_cost, 1), "harness_us": round(cost, 1), "random_score": round(result, 3)}
    store_result(world=world, seed=PLAY_SEED, **measurements)


def time_bare_environment(world, kwargs, copies):
    """Under the world's Python: for each count that it reads, prints the cost of `step` and `reset` per decision."""
    kwargs, rng = json.loads(kwargs), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as maps:
        copies = [
            (iterate_pogema_steps if world == "pogema" else iterate_nmmo_steps)(dict(kwargs), rng, maps)
            for _ in range(int(copies))
        ]
        for copy in copies:
            next(copy)
        for count in sys.stdin:
            totals = np.zeros(2)
            while totals[1] < int(count):
                totals += np.sum([next(copy) for copy in copies], 0)
            print(totals[0] / totals[1], flush=True)


def iterate_pogema_steps(kwargs, rng, maps):
    import pogema

    env, done = pogema.pogema_v0(pogema.GridConfig(observation_type="POMAPF", **kwargs)), [True]
    while True:
        actions, start_time = rng.integers(5, size=kwargs["num_agents"]).tolist(), time.process_time()
        if all(done):
            env.reset()
            done = [False] * len(actions)
        _, _, terminated, truncated, _ = env.step(actions)
        yield time.process_time() - start_time, done.count(False)
        done = [any(flags) for flags in zip(terminated, truncated)]


def iterate_nmmo_steps(kwargs, rng, maps):
    import nmmo

    def sample_masked_action(masks):
        if isinstance(masks, dict):
            return {key: sample_masked_action(part) for key, part in masks.items()}
        return int((rng.random(len(masks)) * masks).argmax())

    bases, seed = tuple(getattr(nmmo.config, name) for name in kwargs.pop("config")), kwargs.pop("map_seed")
    env = nmmo.Env(type("Config", bases, {"PATH_CWD": maps, **kwargs})(), seed)
    observations, _ = env.reset()
    while True:
        actions = {agent: sample_masked_action(observations[agent]["ActionTargets"]) for agent in env.agents}
        start_time = time.process_time()
        observations = env.step(actions)[0]
        if not env.agents:
            observations, _ = env.reset()
        yield time.process_time() - start_time, len(actions)


if __name__ == "__main__":
    {"score": measure_score, "overhead": measure_overhead, "bare": time_bare_environment}[sys.argv[1]](*sys.argv[2:])
