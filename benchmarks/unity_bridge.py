"""The bridge on the ball mock: stepping against mlagents-envs, and Stable-Baselines3 learning through it.

python benchmarks/unity_bridge.py steps [AGENTS]     # mlagents-envs runs under the interpreter that peers.py selects
python benchmarks/unity_bridge.py sb3 [AGENTS]       # requires stable-baselines3 beside unigym
"""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))

STEP_COUNT, WARMUP_STEP_COUNT, REPEAT_COUNT, SEED = 150, 20, 5, 101
PAUSE_MESSAGE = "paused"
TARGET_RETURN, MAX_DECISIONS = 80, 400_000


def open_bridge(build):
    """Return a function that makes one decision per agent, and one that closes the scene."""
    import unigym

    env = unigym.make_vector_env(build, seed=SEED)
    env.reset()
    return env.step, env.close


def open_mlagents(build):
    from mlagents_envs.base_env import ActionTuple
    from mlagents_envs.environment import UnityEnvironment

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = UnityEnvironment(build, base_port=port, seed=SEED, no_graphics=True)
    env.reset()
    (behavior,) = env.behavior_specs

    def step(actions):
        env.set_actions(behavior, ActionTuple(actions))
        env.step()
        while not len(env.get_steps(behavior)[0]):  # only terminal steps
            env.step()

    return step, env.close


def run_steps(library, build, agent_count):
    """Runs in a subprocess, which pauses for a measurement before and after `STEP_COUNT` steps."""
    step, close = {"unigym": open_bridge, "mlagents": open_mlagents}[library](build)
    actions = np.random.default_rng(SEED).uniform(-1, 1, (WARMUP_STEP_COUNT + STEP_COUNT, int(agent_count), 2))
    for batches in np.split(actions.astype(np.float32), [WARMUP_STEP_COUNT]):
        for batch in batches:
            step(batch)
        print(PAUSE_MESSAGE, flush=True)
        input()
    close()


def time_steps(library, build, agent_count):
    """Return the wall seconds, and the CPU seconds of the library and of the player."""
    import peers
    import psutil

    command, readings = [peers.get_python(library), __file__, "run", library, build, str(agent_count)], []
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if line.strip() == PAUSE_MESSAGE:
                player_seconds = sum(sum(child.cpu_times()[:2]) for child in process.children(recursive=True))
                readings.append([time.perf_counter(), sum(process.cpu_times()[:2]), player_seconds])
                print(file=process.stdin, flush=True)
    return np.subtract(readings[1], readings[0])


def compare_steps(build, agent_count):
    seconds = {"unigym": [], "mlagents": []}
    for library in [*seconds] * REPEAT_COUNT:
        seconds[library].append(time_steps(library, build, agent_count))
    print("| library | wall, µs a decision | library's CPU, µs | player's CPU, µs |\n|---|--:|--:|--:|")
    for library, repeats in seconds.items():
        costs = np.median(repeats, 0) / (STEP_COUNT * agent_count) * 1e6
        print("|", library, *(f"| {cost:.1f}" for cost in costs), "|")


def train_sb3(build, agent_count):
    """Train as docs/bridge.md shows, until the mean return of the last 20 episodes reaches `TARGET_RETURN`."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecMonitor

    import unigym
    from unigym.bridge.sb3 import SB3VecEnv

    if agent_count == 1:
        model = PPO("MlpPolicy", unigym.make_env(build), seed=SEED, stats_window_size=20)
    else:
        env = VecMonitor(SB3VecEnv(unigym.make_vector_env(build)))
        model = PPO("MlpPolicy", env, n_steps=256, batch_size=256, seed=SEED, stats_window_size=20)
    mean_return, start_time = 0, time.perf_counter()
    while mean_return < TARGET_RETURN and model.num_timesteps < MAX_DECISIONS:
        model.learn(10_000, reset_num_timesteps=False)
        mean_return = statistics.fmean(episode["r"] for episode in model.ep_info_buffer)
        print(
            f"{model.num_timesteps:,} decisions, {time.perf_counter() - start_time:.0f} s: {mean_return:.1f}",
            flush=True,
        )
    model.get_env().close()


if __name__ == "__main__":
    if sys.argv[1] == "run":
        run_steps(*sys.argv[2:])
    else:
        import mock_unity

        run, default_count = {"steps": (compare_steps, 512), "sb3": (train_sb3, 12)}[sys.argv[1]]
        agent_count = int(sys.argv[2]) if sys.argv[2:] else default_count
        with tempfile.TemporaryDirectory() as directory:
            run(str(mock_unity.create_build(directory, "ball", agents=agent_count)), agent_count)
