"""Uses the names that the documentation of commit d18ca85 mentions in prose, outside its code blocks."""

from pathlib import Path

import gymnasium
from unigym.algorithms import algorithms
from unigym.algorithms.a2c import A2CSettings
from unigym.algorithms.rewards import reward_modules
from unigym.algorithms.rewards.base import Likeness, Novelty
from unigym.core.settings import Structural
from unigym.loops.backends import backends

from my_parts import Hopeful, Lever


class WideSettings(A2CSettings):
    width: Structural[int] = 1


@algorithms.register("wide")
class Wide(Hopeful):
    Settings = WideSettings


@reward_modules.register("forceful")
class Forceful(Novelty):
    def forward(self, batch):
        return batch.action.continuous.square().sum(1)

    def update(self, batch):
        assert type(batch.seen) is type(batch.next_seen)
        return {"terminal_fraction": batch.terminal.float().mean(), "mask_sum": batch.mask.float().sum()}


@reward_modules.register("calm")
class Calm(Likeness):
    def forward(self, batch):
        return -batch.action.continuous.abs().sum(1)


@backends.register("scaled_lever")
class ScaledLever(Lever):
    def __init__(self, opening):
        super().__init__(opening)
        self.reward = opening.settings.backend_options["reward"]

    def row(self, reward, ended):
        return super().row(self.reward * ended, ended)


class EpisodeCounter(gymnasium.Wrapper):
    """Appends the number of each episode to `training.txt` or `evaluation.txt`."""

    def __init__(self, env):
        super().__init__(env)
        self.in_training, self.carried_over = True, 0

    def reset(self, *, seed=None, options=None):
        self.carried_over += 1
        with Path("training.txt" if self.in_training else "evaluation.txt").open("a") as file:
            print(self.carried_over, file=file)
        return super().reset(seed=seed, options=options)
