"""Base classes. An algorithm is a set of networks and an update on a `Batch`; it never sees an environment or a logger.

Each algorithm's module docstring lists its deviations from its paper. These apply to all of them: the hyperparameters
are those in `configs/`, observations are standardized (`normalize`), rewards are rescaled (`normalize_rewards`), and
action masks and memory are supported.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unigym.buffers.reward_normalizer import STATISTIC_COUNT
from unigym.core.batch import Batch, EncoderInput
from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.nets.actors import Actor
from unigym.nets.encoder import Encoder
from unigym.nets.extractors import create_encoder
from unigym.nets.normalizer import Normalizer
from unigym.nets.optimizer import Adam, list_parameters
from unigym.nets.temperature import Temperature

Metrics = dict[str, Tensor]  # each is logged as its mean


def compute_td_target(reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Return the n-step target. `reward` and `discount` broadcast against `next_value`, (..., rows)."""
    return reward + discount * next_value


def compute_td_loss(td_errors: Tensor, weight: Tensor) -> Tensor:
    """Return the mean square of `td_errors`, (..., rows), under the importance weights `weight`, (rows,)."""
    return (td_errors.square() * weight).mean()


def estimate_kl(ratio: Tensor) -> Tensor:
    """Return Schulman's non-negative estimator of KL(behavior policy, policy), elementwise and without gradient."""
    ratio = ratio.detach()
    return ratio - 1 - (ratio + 1e-12).log()


def compute_explained_fraction(q_values: Tensor, target: Tensor) -> Tensor:
    """Return 1 - MSE / Var[`target`], a scalar of at least -1. `target` is (rows,), and `q_values` is (..., rows)."""
    variance = (target - target.mean()).square().mean()
    return (1 - (q_values.detach() - target).square().mean() / (variance + 1e-12)).clamp(min=-1)


def compute_value_loss(value: Tensor, target: Tensor) -> Tensor:
    """Return the elementwise squared error."""
    return (value - target).square()


class Algorithm(nn.Module):
    """A behavior's networks and optimizers. A user's subclass runs eagerly, unless it sets `capturable = True`.

    Built-in and capturable algorithms are captured and replayed, so they keep all their state in tensors that they
    change in place, and never branch on a tensor.

    Attributes:
        Settings: The class of `settings`.
        actions: The supported action types.
        steps: Decisions since the warm-up, a scalar that the learner sets before each iteration.
        progress: The fraction of the step budget that is spent, set with `steps`.
        reward_statistics: The state of the learner's `RewardNormalizer`.
    """

    Settings: ClassVar[type[ModelSettings]]
    actions: ClassVar[tuple[str, ...]] = ("continuous", "discrete", "hybrid")
    is_offline: ClassVar[bool] = False
    is_centralized: ClassVar[bool] = False

    settings: ModelSettings
    actor: Actor
    reward_statistics: Tensor

    def __init__(self, spec: Spec, settings: ModelSettings, encoder: Any = None) -> None:
        super().__init__()
        self.settings = settings
        self.encoder: Encoder = encoder or create_encoder(spec, settings)
        self.steps, self.progress = torch.zeros(()), torch.zeros(())
        statistics = torch.zeros(STATISTIC_COUNT, dtype=torch.float64, device="cpu")
        self.register_buffer("reward_statistics", statistics, persistent=settings.normalize_rewards)

    @classmethod
    def create_for_behavior(cls, spec: Spec, settings: ModelSettings) -> "Algorithm":
        """Create the module that one behavior's checkpoint holds."""
        return cls(spec, settings)

    def adam(self, *modules: nn.Module) -> Adam:
        """Create an optimizer for `modules`, with the learning rate and gradient clipping of `settings`."""
        optimizer = Adam(modules, self.settings, self.progress)
        policy_modules = [module for module in self.modules() if isinstance(module, Actor | Temperature)]
        policy_weights = list_parameters([self.encoder, *policy_modules])
        optimizer.critic_weights = frozenset(optimizer.weights).difference(policy_weights)
        optimizer.decision_count = self.steps
        return optimizer


class OnPolicy(Algorithm):
    """Learns from each rollout, with advantages computed from its critic, and then discards it.

    A subclass may define `update_on_rollout(rollout: Batch) -> Metrics`, which runs eagerly before the minibatches.
    """

    recenters_clipping: ClassVar[bool] = False  # with `vtrace`, minibatches hold the results of `compute_log_probs`

    def __init__(self, spec: Spec, settings: ModelSettings, encoder: Any = None) -> None:
        super().__init__(spec, settings, encoder)
        self.returns = Normalizer()  # the critic predicts standardized returns, whatever the reward scale
        self.learning_rate_factor = torch.ones(())  # with `target_kl`, the learner adapts it to the metric `policy/kl`

    def adam(self, *modules: nn.Module) -> Adam:
        optimizer = super().adam(*modules)
        optimizer.rate_factor = self.learning_rate_factor if getattr(self.settings, "target_kl", None) else None
        return optimizer

    def predict_values(self, inputs: EncoderInput) -> Tensor:
        """Return standardized state values: (rows,), or for a team (rows, members)."""
        raise NotImplementedError

    def predict_masked_values(self, inputs: EncoderInput, mask: Tensor) -> Tensor:
        """Return `predict_values`. An algorithm whose values depend on the action `mask` overrides this."""
        return self.predict_values(inputs)

    def compute_log_probs(self, batch: Batch) -> dict[str, Tensor]:
        """Return the current policy's values for the storage's log-probability columns. V-trace needs `log_prob`."""
        return {"log_prob": self.actor(self.encoder(batch.seen), batch.mask).log_prob(batch.action)}

    def update(self, batch: Batch) -> Metrics:
        """Take one gradient step on a minibatch, which has `advantage`, `target` and `log_prob`."""
        raise NotImplementedError


class OffPolicy(Algorithm):
    """Learns from a replay buffer."""

    def update(self, batch: Batch, delayed: bool) -> Metrics:
        """Take one gradient step. The metric `error`, (rows,), sets the replay priorities.

        Args:
            delayed: True once per `settings.delay` calls, when the actor and the target networks are updated.
        """
        raise NotImplementedError

    def fit(self, optimizer: Adam, batch: Batch, errors: Tensor) -> Metrics:
        """Take one gradient step on the squares of the TD `errors`, (critics, rows)."""
        loss = compute_td_loss(errors, batch.weight)
        optimizer.minimize(loss)
        return {"loss/critic": loss, "error": errors[0].abs()}


class Offline(OffPolicy):
    """Learns from the `demo` dataset alone. Steps count gradient steps, and the environment only evaluates."""

    is_offline = True

    def __init__(self, spec: Spec, settings: ModelSettings) -> None:
        super().__init__(spec, settings)
        self.dataset_size = torch.ones(())  # in transitions; set by the learner
