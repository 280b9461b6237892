"""Adam and target networks, each a few operations on one flat parameter vector.

They replace `torch.optim`, which takes a second to import, keeps its step count where a captured update cannot advance
it, and runs its operations per parameter tensor. The moments are stored in parameter order, so reordering layers
invalidates checkpoints without an error.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from math import cos, pi
from typing import Any

import torch
from torch import Tensor, nn

from unigym.core.registry import is_defined_in
from unigym.core.settings import LearningRateSchedule, ModelSettings, Schedule
from unigym.nets.reductions import average_over_shards

_BETAS, _EPSILON = (0.9, 0.999), 3e-7  # the usual 1e-8, in the units of `second_moment`

FlatVector = tuple[list[nn.Parameter], Tensor]  # parameters, and the vector of which they are views


def apply_schedule(value: float, schedule: Schedule, progress: Tensor, final_value: float = 0) -> Tensor | float:
    return value + (final_value - value) * progress if schedule == "linear" else value


def _tabulate_schedule(schedule: LearningRateSchedule) -> list[float]:
    """Return learning rate factors at evenly spaced fractions of the budget, or none for a `Schedule`."""
    if schedule == "cosine":
        return [(1 + cos(pi * index / 100)) / 2 for index in range(101)]
    return [] if isinstance(schedule, str) else schedule


def flatten_parameters(parameters: Sequence[Tensor]) -> Tensor:
    """Move `parameters` into one vector, of which they become views."""
    flat = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([parameter.numel() for parameter in parameters])):
        parameter.data = part.view_as(parameter)
    return flat


def get_flat_vectors(module: nn.Module) -> list[FlatVector]:
    """Return the results of `flatten_parameters` that hold trainable parameters of `module`."""
    groups: dict[int, list[nn.Parameter]] = {}
    for weight in sorted(list_parameters([module]), key=lambda weight: weight.storage_offset()):
        groups.setdefault(weight.untyped_storage().data_ptr(), []).append(weight)
    trained_groups = [weights for weights in groups.values() if any(weight.requires_grad for weight in weights)]
    return [(weights, weights[0].new_empty(0).set_(weights[0].untyped_storage())) for weights in trained_groups]


def list_parameters(modules: Sequence[nn.Module]) -> list[nn.Parameter]:
    """Includes frozen parameters, so that the layout of the saved moments does not depend on which are frozen."""
    return [parameter for parameter in nn.ModuleList(modules).parameters() if parameter.numel()]


def compute_flat_gradient(loss: Tensor, parameters: Sequence[Tensor], **autograd_options: Any) -> Tensor:
    """Return the gradient of `loss` as one vector. It is zero for frozen parameters."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    grads = iter(torch.autograd.grad(loss, trained, materialize_grads=True, **autograd_options) if trained else ())
    return torch.cat([(next(grads) if p.requires_grad else torch.zeros_like(p)).flatten() for p in parameters])


def compute_policy_rate_factor(settings: ModelSettings, decision_count: Tensor) -> Tensor | float:
    """Return 0 during `critic_warmup_steps`, and then a value that rises to 1 over an equal duration."""
    warmup_steps = settings.critic_warmup_steps
    return (decision_count / warmup_steps - 1).clamp(0, 1) if warmup_steps else 1


class Adam(nn.Module):
    """Adam with gradient norm clipping, a learning rate schedule and decoupled weight decay.

    Args:
        modules: Their parameters move into the optimizer's flat vector.
        progress: A scalar from 0 to 1 that drives the schedule.
        flat_vector: One of `get_flat_vectors`, to optimize another optimizer's parameters instead of `modules`.

    Attributes:
        rate_factor: A scalar that multiplies the learning rate.
        decision_count: A scalar that drives `critic_warmup_steps`. With None, no critic setting applies.
        critic_weights: The parameters that take `critic_learning_rate`.
        gradient_norm: That of the last step, before clipping.
    """

    steps: Tensor
    first_moment: Tensor
    second_moment: Tensor
    rate_factor: Tensor | None = None
    decision_count: Tensor | None = None
    critic_weights: frozenset[nn.Parameter] = frozenset()
    gradient_norm: Tensor | None = None

    def __init__(
        self,
        modules: Sequence[nn.Module],
        settings: ModelSettings,
        progress: Tensor,
        flat_vector: FlatVector | None = None,
    ) -> None:
        super().__init__()
        self.nets, self.settings, self.progress = tuple(modules), settings, progress
        parameters = list_parameters(modules)
        self.weights, self.flat = flat_vector or (parameters, flatten_parameters(parameters))
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("first_moment", torch.zeros_like(self.flat))
        self.register_buffer("second_moment", torch.zeros_like(self.flat))
        factors = _tabulate_schedule(settings.learning_rate_schedule)
        self._schedule_factors, self._schedule_indices = torch.tensor(factors), torch.arange(float(len(factors)))

    def minimize(self, loss: Tensor) -> None:
        """Take one gradient step on the scalar `loss`."""
        self.step(compute_flat_gradient(loss, self.weights))

    def step(self, grad: Tensor) -> None:
        settings, (beta1, beta2) = self.settings, _BETAS
        grad = average_over_shards(grad)
        self.gradient_norm = gradient_norm = grad.dot(grad).sqrt()
        if settings.max_grad_norm:
            grad = grad * (settings.max_grad_norm / (gradient_norm + 1e-6)).clamp(max=1)
        # The offset keeps the moments of dead units from decaying into subnormal numbers, which are slow.
        grad = grad + 1e-15
        # The moments are decayed sums. Their (1 - beta) factors and the bias corrections are folded into the step size.
        self.first_moment.mul_(beta1).add_(grad)
        self.second_moment.mul_(beta2).addcmul_(grad, grad)
        self.steps.add_(1)
        learning_rate = self.compute_learning_rate()
        bias_correction = (1 - beta2**self.steps).sqrt() / (1 - beta1**self.steps)
        step_size = bias_correction * (learning_rate * (1 - beta1) / (1 - beta2) ** 0.5)
        delta = self.first_moment / (self.second_moment.sqrt() + _EPSILON) * step_size
        if settings.weight_decay:
            delta = delta + self.flat * self._create_mask(lambda p: p.dim() > 1) * (
                settings.weight_decay * learning_rate
            )
        if self.decision_count is not None and (settings.critic_learning_rate or settings.critic_warmup_steps):
            delta = delta * self._compute_rate_factors(self.decision_count)
        if not all(p.requires_grad for p in self.weights):  # the offset and old moments would move frozen parameters
            delta = delta * self._create_mask(lambda p: p.requires_grad)
        self.flat.sub_(delta)

    def compute_learning_rate(self) -> Tensor | float:
        """Return the current learning rate, before `critic_learning_rate` and `critic_warmup_steps` apply."""
        learning_rate: Tensor | float = self.settings.learning_rate
        if count := len(self._schedule_factors):
            # Linear interpolation, without indexing by a tensor.
            weights = (1 - (self.progress * (count - 1) - self._schedule_indices).abs()).relu()
            learning_rate = learning_rate * weights.dot(self._schedule_factors)
        elif self.settings.learning_rate_schedule == "linear":
            learning_rate = apply_schedule(self.settings.learning_rate, "linear", self.progress)
        return learning_rate if self.rate_factor is None else learning_rate * self.rate_factor

    def _compute_rate_factors(self, decision_count: Tensor) -> Tensor:
        settings, is_critic = self.settings, self._create_mask(lambda p: p in self.critic_weights)
        critic_factor = (settings.critic_learning_rate or settings.learning_rate) / settings.learning_rate
        return is_critic * critic_factor + (1 - is_critic) * compute_policy_rate_factor(settings, decision_count)

    def _create_mask(self, predicate: Callable[[nn.Parameter], bool]) -> Tensor:
        return torch.cat([self.flat.new_full((p.numel(),), predicate(p)) for p in self.weights])


class Target(nn.Module):
    """Target networks: `nets` holds copies of the optimizer's modules, in the same order and in eval mode."""

    def __init__(self, optimizer: Adam, tau: float) -> None:
        super().__init__()
        online_nets = nn.ModuleList(optimizer.nets)
        self.nets = deepcopy(online_nets).requires_grad_(False).eval()
        self.flat = flatten_parameters(list_parameters(list(self.nets)))
        self.online_flat, self.tau = optimizer.flat, tau
        # Running statistics, such as batch norm's. Built-in modules have only constant or shared buffers.
        state = self.nets.state_dict()
        self.copied_buffers = [
            (target, online, name)
            for (prefix, target), online in zip(self.nets.named_modules(), online_nets.modules())
            for name, _ in target.named_buffers(recurse=False)
            if f"{prefix}.{name}" in state and not is_defined_in(type(target), "unigym")
        ]

    def follow(self, tau: float | None = None) -> None:
        """Apply one Polyak update with the coefficient `tau` or `self.tau`, and copy the running statistics."""
        self.flat.lerp_(self.online_flat, tau or self.tau)
        for target, online, name in self.copied_buffers:
            target.get_buffer(name).copy_(online.get_buffer(name).detach())
