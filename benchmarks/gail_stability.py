"""How far `gail` on `ppo` ends below its best checkpoint, on Pendulum with the reward hidden.

python benchmarks/gail_stability.py DATA_DIRECTORY [SEED ...]
"""

import sys
import tempfile
from pathlib import Path

from effects import PENDULUM, compute_score, prepare_dataset
from tasks import FIRST_SEED

import unigym

STEP_COUNT, CHECKPOINT_COUNT = 200_000, 8

if __name__ == "__main__":
    demo, baselines = prepare_dataset(Path(sys.argv[1]).resolve(), PENDULUM, "expert")
    settings = {"rewards": {"gail": True}, "reward_scale": 0, "demo": demo, "total_steps": STEP_COUNT}
    settings |= {"checkpoints": {"steps": STEP_COUNT // CHECKPOINT_COUNT, "keep": 100}, "evaluation": {"episodes": 0}}
    for seed in map(int, sys.argv[2:] or range(FIRST_SEED, FIRST_SEED + 5)):
        with tempfile.TemporaryDirectory() as base:
            run, _ = unigym.train(
                PENDULUM, seed=seed, threads=1, base_dir=base, quiet=True, target_reward=None, **settings
            )
            paths = sorted(run.glob("agent/checkpoint-*.pt"), key=lambda path: int(path.stem.partition("-")[2]))
            scores = [compute_score(PENDULUM, unigym.load(path)) for path in paths]
        print(f"seed {seed}: best {max(scores)}, last {scores[-1]}, all {scores}; {baselines}", flush=True)
