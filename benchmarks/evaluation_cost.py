"""The share of a run's time that evaluation takes, and how its scores compare with 2,000 further episodes.

Usage:
  evaluation_cost.py
"""

import tempfile

from tasks import FIRST_SEED

import unigym

TASKS = [
    ("Blackjack-v1", "ppo", 100_000),
    ("CartPole-v1", "ppo", 100_000),
    ("Hopper-v5", "ppo", 100_000),
    ("Pendulum-v1", "sac", 15_000),
]


def measure_task(env_id: str, algorithm: str, step_count: int, directory: str) -> str:
    settings = {"total_steps": step_count, "target_reward": None, "seed": FIRST_SEED, "threads": 1}
    run, summary = unigym.train(env_id, algorithm=algorithm, base_dir=directory, quiet=True, **settings)
    result, seconds = summary["behaviors"]["agent"], summary["time"]
    fraction = seconds["evaluation"] / (summary["seconds"] - seconds["start-up"])
    true_return = f"{unigym.evaluate(run, episodes=2000, seed=0).mean_return:.3f}" if "Blackjack" in env_id else ""
    score = f"{result['mean_return']:.3g} +/- {result['standard_error']:.2g} ({result['episode_count']})"
    cells = [
        env_id,
        algorithm,
        f"{step_count:,}",
        f"{fraction:.1%}",
        score,
        f"{result['best_return']:.3g}",
        true_return,
    ]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(
        "| task | algorithm | steps | evaluation | last | best | best, 2,000 episodes |\n|---|---|--:|--:|--:|--:|--:|"
    )
    for task in TASKS:
        with tempfile.TemporaryDirectory() as base_directory:
            print(measure_task(*task, base_directory), flush=True)
