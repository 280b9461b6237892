"""Algorithms that expose what each data-parallel rank computes. Workers import this module to unpickle them."""

import os
import signal

import torch

from unigym.algorithms.ppo import PPO


class RankProbe(PPO):
    """Reports each rank's noise, and a Python number that changes outside `update`."""

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.coefficient = 1.0

    def update(self, batch, *_):
        self.optimizer.minimize(self.optimizer.weights[-1].sum())
        return {"error": torch.rand(len(batch.weight)), "coefficient": torch.tensor(self.coefficient)}


class FaultyWorker(RankProbe):
    """Applies `fault` on every rank but 0."""

    def __init__(self, spec, settings):
        super().__init__(spec, settings)
        self.trainer_pid, self.fault = os.getpid(), None

    def update(self, batch):
        if os.getpid() != self.trainer_pid and self.fault == "exception":
            raise ValueError("a bug in the update")
        if os.getpid() != self.trainer_pid and self.fault == "suspension":
            os.kill(os.getpid(), signal.SIGSTOP)
        return super().update(batch)
