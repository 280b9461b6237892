from unigym.algorithms.rewards import reward_modules
from unigym.algorithms.rewards.base import Reward


@reward_modules.register("gentle")
class Gentle(Reward):
    """Charges for forceful actions."""

    def forward(self, batch):
        return -batch.action.continuous.square().sum(1)
