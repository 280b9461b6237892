"""Training return and CPU seconds of each image encoder, after a fixed budget on a goal that is seen only in pixels.

python benchmarks/encoders.py ALGORITHM SEED ENCODER...
"""

import sys
import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np

import unigym

SIDE, CELL_SIDE, CELL_COUNT = 84, 7, 6
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
STEP_COUNT = 14_000


class FindGoal(gym.Env):
    """An agent and a goal on a textured floor. The camera is fixed, or it follows the agent."""

    observation_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)
    action_space = gym.spaces.Discrete(len(MOVES))
    floor = np.random.default_rng(0).integers(60, 140, (32, 32, 3), np.uint8).repeat(4, 0).repeat(4, 1)

    def __init__(self, is_following: bool) -> None:
        self.is_following = is_following

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        cells = self.np_random.choice(CELL_COUNT**2, 2, replace=False)
        self.agent, self.goal = np.stack(np.divmod(cells, CELL_COUNT), 1)
        return self.render_camera(), {}

    def step(self, action):
        self.agent = (self.agent + MOVES[action]).clip(0, CELL_COUNT - 1)
        is_reached = bool((self.agent == self.goal).all())
        return self.render_camera(), 1.0 if is_reached else -0.03, is_reached, False, {}

    def render_camera(self) -> np.ndarray:
        world = self.floor.copy()
        for cell, color in ((self.goal, (40, 220, 40)), (self.agent, (220, 40, 40))):
            row, column = 40 + CELL_SIDE * cell
            world[row : row + 5, column : column + 5] = color
        row, column = CELL_SIDE * self.agent if self.is_following else (18, 18)
        return world[row : row + SIDE, column : column + SIDE]


def measure_learning(algorithm: str, seed: int, is_following: bool, **settings) -> str:
    start_time = time.process_time()
    with tempfile.TemporaryDirectory() as directory:
        _, summary = unigym.train(
            partial(FindGoal, is_following),
            algorithm=algorithm,
            seed=seed,
            base_dir=directory,
            quiet=True,
            **{"threads": 1, "max_step": 25, "total_steps": STEP_COUNT} | settings,
            evaluation={"episodes": 0},
        )
    seconds, score = time.process_time() - start_time, summary["behaviors"]["agent"]["mean_return"]
    return f"return {score:.2f}, {seconds:.0f} s"


if __name__ == "__main__":
    for encoder in sys.argv[3:]:
        for camera in ("fixed", "following"):
            print(
                encoder,
                camera,
                measure_learning(sys.argv[1], int(sys.argv[2]), camera != "fixed", image_encoder=encoder),
            )
