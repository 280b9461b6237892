"""Action selection for one behavior: greedy, sampled, exploring or random."""

from abc import ABC, abstractmethod
from math import isfinite
from typing import Any

import numpy as np
import torch

from unigym.algorithms.model import Model
from unigym.capture import ArrayFunction, ArrayOutputs, Arrays
from unigym.capture.tracing import Tensors
from unigym.core.batch import ACTION_LOG_PROBS, EncoderInput
from unigym.core.errors import DivergenceError
from unigym.core.settings import OffPolicySettings, QSettings
from unigym.core.types import Actions, Rows, Spec, grow_for_slots
from unigym.loops.progress import BehaviorProgress
from unigym.nets.layers import evaluation_mode

_EXACT_BATCH_SIZE_COUNT = 4  # further batch sizes are padded to a power of two, so that few graphs are captured


def sample_random_actions(spec: Spec, rows: Rows, rng: np.random.Generator) -> Actions:
    """Sample uniformly from the allowed actions."""
    continuous = rng.uniform(-1, 1, (rows.size, spec.continuous)).astype(np.float32)
    return Actions(continuous, _argmax_branches(spec, rows.mask + rng.random(rows.mask.shape)))


def get_no_op_values(spec: Spec) -> np.ndarray:
    """Return the continuous action that is zero in the environment's units, or nearest to it within the bounds."""
    zeros = [-(high + low) / (high - low or 1) for low, high in spec.bounds] or [0] * spec.continuous
    return np.clip(zeros, -1, 1).astype(np.float32)


def get_no_op_actions(spec: Spec, rows: Rows) -> Actions:
    """Return `get_no_op_values`, and the first allowed action of each branch."""
    return Actions(np.tile(get_no_op_values(spec), (rows.size, 1)), _argmax_branches(spec, rows.mask))


def _argmax_branches(spec: Spec, scores: np.ndarray) -> np.ndarray:
    discrete = np.empty((len(scores), len(spec.branches)), np.int64)
    for branch, size in enumerate(spec.branches):
        discrete[:, branch], scores = scores[:, :size].argmax(1), scores[:, size:]
    return discrete


class Runner(ABC):
    """Selects actions, and holds what each agent carries between decisions.

    Attributes:
        recurrent_state: Arrays of shape (slots, size), by name: the LSTM's `memory` and the exploration `noise`.
    """

    def __init__(self, behavior: str, spec: Spec) -> None:
        self.behavior, self.spec = behavior, spec
        self.recurrent_state: Arrays = {}

    @abstractmethod
    def compute_actions(self, rows: Rows) -> ArrayOutputs:
        """Return unclipped `continuous` and `discrete` actions, and any other outputs. Valid until the next call."""

    def clip_actions(self, outputs: ArrayOutputs) -> Actions:
        """Return the actions in `outputs` as the environment takes them."""
        continuous = outputs["continuous"]
        if continuous.size:
            if not isfinite(np.vdot(continuous, continuous)):
                raise DivergenceError(self.behavior)
            continuous = np.minimum(np.maximum(continuous, -1), 1)
        return Actions(continuous, outputs["discrete"].copy())

    def reset_recurrent_state(self, rows: Rows) -> None:
        """Zero the state of the agents that start an episode."""
        for name, table in self.recurrent_state.items():
            table = self.recurrent_state[name] = grow_for_slots(table, rows.slot)
            table[rows.slot[rows.first]] = 0

    def get_memory(self, rows: Rows) -> np.ndarray | None:
        return self.recurrent_state["memory"][rows.slot] if "memory" in self.recurrent_state else None

    def state_dict(self) -> dict[str, Any]:
        return {"recurrent_state": self.recurrent_state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.recurrent_state.keys() & state["recurrent_state"].keys():
            self.recurrent_state[name] = np.asarray(state["recurrent_state"][name]).copy()


class RandomRunner(Runner):
    def __init__(self, behavior: str, spec: Spec, rng: np.random.Generator) -> None:
        super().__init__(behavior, spec)
        self.rng = rng

    def compute_actions(self, rows: Rows) -> ArrayOutputs:
        return sample_random_actions(self.spec, rows, self.rng)._asdict()

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]


class NoOpRunner(Runner):
    def compute_actions(self, rows: Rows) -> ArrayOutputs:
        return get_no_op_actions(self.spec, rows)._asdict()


class PolicyRunner(Runner):
    """Takes a model's greedy actions."""

    def __init__(self, model: Model) -> None:
        super().__init__(model.behavior, model.spec)
        self.model = model
        self._functions: dict[int, ArrayFunction] = model.create_function_cache()  # by batch size
        self._batch_sizes: set[int] = set()  # saved, since padding changes how many random numbers are drawn
        self._input_names = [f"obs{index}" for index in range(len(model.spec.sensors))]
        if size := model.memory_size:
            self.recurrent_state["memory"] = np.zeros((1, size), np.float32)

    def compute_actions(self, rows: Rows) -> ArrayOutputs:
        row_count = batch_size = rows.size
        inputs = dict(zip(self._input_names, rows.obs), mask=rows.mask)
        for name, table in self.recurrent_state.items():
            inputs[name] = table[rows.slot]
        if row_count not in self._batch_sizes and len(self._batch_sizes) >= _EXACT_BATCH_SIZE_COUNT:
            batch_size = 1 << (row_count - 1).bit_length()
            inputs = {name: array.take(np.arange(batch_size), 0, mode="clip") for name, array in inputs.items()}
        if batch_size not in self._functions:
            self._batch_sizes.add(batch_size)
            self._functions[batch_size] = self.model.capture(self._run_policy)
        outputs = self._functions[batch_size](inputs)
        if batch_size != row_count:
            outputs = {name: array[:row_count] for name, array in outputs.items()}
        for name, table in self.recurrent_state.items():
            table[rows.slot] = outputs[name]
        return outputs

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"batch_sizes": sorted(self._batch_sizes)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._batch_sizes = set(state.get("batch_sizes", ()))

    def select_action(self, features: torch.Tensor, inputs: Tensors) -> Tensors:
        """Return the named outputs for `features` of shape (rows, size). This method is captured."""
        actor = self.model.algorithm.actor
        with evaluation_mode(actor):
            return actor.compute_greedy_action(features, inputs["mask"])._asdict()

    @torch.no_grad()
    def _run_policy(self, inputs: Tensors) -> Tensors:
        observations = tuple(inputs[name] for name in self._input_names)
        encoder, actor = self.model.algorithm.encoder, self.model.algorithm.actor
        with evaluation_mode(encoder), evaluation_mode(actor, keep_noise=True):
            features, memory = encoder.step(EncoderInput(observations, inputs.get("memory", inputs["mask"])))
            return self.select_action(features, inputs) | ({"memory": memory} if "memory" in inputs else {})


class SamplingRunner(PolicyRunner):
    """Samples from a stochastic policy, so that games between two fixed policies differ."""

    def select_action(self, features: torch.Tensor, inputs: Tensors) -> Tensors:
        actor = self.model.algorithm.actor
        if not actor.is_stochastic:
            return super().select_action(features, inputs)
        noise = torch.randn(len(features), self.spec.continuous, device=features.device)
        return actor.explore(features, inputs["mask"], noise)[0]._asdict()


class ExplorationRunner(PolicyRunner):
    """Takes warm-up actions, and then explores as the algorithm's actor does."""

    def __init__(self, model: Model, progress: BehaviorProgress, rng: np.random.Generator) -> None:
        super().__init__(model)
        self.progress, self.rng = progress, rng
        settings = model.settings
        self._noise_correlation = settings.noise_correlation if isinstance(settings, OffPolicySettings) else 0
        self._marks_greedy_actions = isinstance(settings, QSettings) and settings.greedy_n_step and not settings.memory
        if self._noise_correlation:
            self.recurrent_state["noise"] = np.zeros((1, self.spec.continuous), np.float32)

    def compute_actions(self, rows: Rows) -> ArrayOutputs:
        if self.progress.is_warming_up and self.progress.select_warmup_actions:
            return self.progress.select_warmup_actions(rows)
        if not self.progress.is_warming_up or self.model.settings.warmup == "policy":
            return super().compute_actions(rows)
        spec = self.spec
        if self.model.settings.warmup == "random":
            return sample_random_actions(spec, rows, self.rng)._asdict()
        return get_no_op_actions(spec, rows)._asdict()

    def select_action(self, features: torch.Tensor, inputs: Tensors) -> Tensors:
        noise, outputs = torch.randn(len(features), self.spec.continuous, device=features.device), {}
        if correlation := self._noise_correlation:
            outputs["noise"] = noise = correlation * inputs["noise"] + (1 - correlation**2) ** 0.5 * noise
        actor = self.model.algorithm.actor
        if self.model.settings.stores_action_log_probs:
            policy, action = actor.sample_action(features, inputs["mask"], noise)  # type: ignore[operator]
            outputs |= dict(zip(ACTION_LOG_PROBS, policy.compute_action_log_probs(action)))
            log_prob = policy.log_prob(action)
        else:
            action, log_prob = actor.explore(features, inputs["mask"], noise)
        if self._marks_greedy_actions:
            differences = (action.discrete - super().select_action(features, inputs)["discrete"]).float()
            outputs["is_greedy"] = (1 - differences.square().sum(1)).relu()
        return action._asdict() | outputs | ({} if log_prob is None else {"log_prob": log_prob})
