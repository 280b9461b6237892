"""The phases of a run. An `env_loop.py` beside a build may define a `Loop` that replaces any of them."""

from typing import NamedTuple

from unigym.loops.trainer import Trainer


class InteractionCounts(NamedTuple):
    steps: int
    episodes: int


class RunHandle:
    """The part of the trainer that a user's `Loop` sees, as `self.run`."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.step = trainer.step

    @property
    def stopped_by(self) -> str | None:
        return self._trainer.state.stopped_by

    @property
    def interaction(self) -> InteractionCounts:
        return InteractionCounts(self._trainer.state.step_count, self._trainer.state.episode_count)

    @property
    def is_warming_up(self) -> bool:
        return self._trainer.learners.is_warming_up


class Loop:
    def __init__(self, run: RunHandle) -> None:
        self.run = run

    def warm_up(self) -> None:
        while self.run.is_warming_up and not self.run.stopped_by:
            self.run.step()

    def train(self) -> None:
        while not self.run.stopped_by:
            self.run.step()

    def inference(self) -> None:
        while not self.run.stopped_by:
            self.run.step()


def run_training_phases(trainer: Trainer, loop_class: type[Loop]) -> None:
    loop = loop_class(RunHandle(trainer))
    loop.warm_up()
    if not trainer.state.stopped_by:
        trainer.learners.end_warm_up()
    loop.train()
