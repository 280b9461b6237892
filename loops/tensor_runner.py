"""Exploration on a batch of tensors, with the recurrent state on their device."""

import numpy as np
import torch

from unigym.algorithms.model import Model
from unigym.capture.tracing import Tensors
from unigym.core.arrays import to_numpy
from unigym.core.tensor_environment import TensorStep
from unigym.core.types import Rows
from unigym.loops.progress import BehaviorProgress
from unigym.loops.runners import ExplorationRunner, get_no_op_values


def _read_rows(step: TensorStep) -> Rows:
    reward, first, mask, *obs = map(to_numpy, (step.reward, step.is_first, step.mask, *step.obs))
    return Rows(np.arange(len(first)), tuple(obs), reward, first, np.zeros_like(first), mask)


class TensorRunner(ExplorationRunner):
    def __init__(self, model: Model, progress: BehaviorProgress, rng: np.random.Generator) -> None:
        super().__init__(model, progress, rng)
        self._state = {
            name: torch.as_tensor(zeros, device=model.device) for name, zeros in self.recurrent_state.items()
        }
        self._no_op_values = torch.as_tensor(get_no_op_values(self.spec), device=model.device)
        self._policy = model.capture(self._run_policy).function

    def compute_outputs(self, step: TensorStep) -> Tensors:
        """Return what `compute_actions` does, as new tensors."""
        if self.progress.is_warming_up and (select_actions := self.progress.select_warmup_actions):
            actions = select_actions(_read_rows(step))
            return {name: torch.tensor(array, device=self.model.device) for name, array in actions.items()}
        if self.progress.is_warming_up and self.model.settings.warmup != "policy":
            return self._select_warmup_actions(step.mask)
        inputs = dict(zip(self._input_names, step.obs), mask=step.mask)
        inputs |= {name: state * ~step.is_first.unsqueeze(1) for name, state in self._state.items()}
        outputs = {name: tensor.clone() for name, tensor in self._policy(inputs).items()}
        self._state = {name: outputs[name] for name in self._state}
        return outputs

    def _select_warmup_actions(self, mask: torch.Tensor) -> Tensors:
        continuous, scores = self._no_op_values.expand(len(mask), -1), mask.float()
        if self.model.settings.warmup == "random":
            continuous, scores = 2 * torch.rand_like(continuous) - 1, scores + torch.rand_like(scores)
        branches = [part.argmax(1, keepdim=True) for part in scores.split(list(self.spec.branches), 1)]
        return {"continuous": continuous, "discrete": torch.cat([mask[:, :0].long(), *branches], 1)}
