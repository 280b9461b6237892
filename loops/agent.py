"""Connects a behavior's runner, which acts, to its writer, which stores."""

from dataclasses import dataclass

import numpy as np

from unigym.buffers.base import Buffer, TransitionWriter
from unigym.capture import ArrayOutputs
from unigym.core.types import Actions, Rows, Step
from unigym.loops.progress import BehaviorProgress
from unigym.loops.runners import Runner


@dataclass
class Agent:
    """Acts for all instances of one behavior. Without a `writer`, as in inference, nothing is stored."""

    runner: Runner
    writer: TransitionWriter | None = None

    def observe(self, step: Step) -> None:
        """Process ended rows first, since a slot may end one episode and start the next in the same step."""
        ended, deciding = step
        runner, writer = self.runner, self.writer
        if ended.size and writer:
            writer.add(ended, runner.get_memory(ended), ended=True)
        if deciding.size:
            runner.reset_recurrent_state(deciding)
            if writer:
                writer.add(deciding, runner.get_memory(deciding), ended=False)

    def act(self, rows: Rows) -> Actions:
        """Return the actions for the deciding `rows` of the last observed step."""
        outputs = self.runner.compute_actions(rows)
        if self.writer:
            self.writer.write_actions(rows, outputs)
        return self.runner.clip_actions(outputs)


@dataclass
class BudgetWriter:
    """Counts a behavior's decisions, and writes them to `buffer` until its budget is used up."""

    buffer: Buffer
    progress: BehaviorProgress

    def add(self, rows: Rows, memory: np.ndarray | None, *, ended: bool) -> None:
        if not self.progress.is_finished:
            self.buffer.add(rows, memory, ended=ended)

    def write_actions(self, rows: Rows, outputs: ArrayOutputs) -> None:
        if not self.progress.is_finished:
            self.buffer.write_actions(rows, outputs)
            self.progress.step_count += rows.size
