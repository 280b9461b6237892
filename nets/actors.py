"""Policy networks and their exploration strategies."""

from math import log

import torch
from torch import Tensor, nn

from unigym.core.batch import Action
from unigym.core.settings import DeterministicSettings, ModelSettings, OffPolicySettings
from unigym.core.types import Spec
from unigym.nets.distributions import Branches, Gaussian, HybridDistribution, MultiCategorical
from unigym.nets.layers import MLP, Dense
from unigym.nets.mlagents import ACTION_SCALE, get_actor_sizes
from unigym.nets.privileged import PolicyMLP

_SATURATION_WEIGHT = 1e-3


class Actor(nn.Module):
    """Maps features, (rows, size), and an action mask, (rows, sum of branch sizes), to actions.

    Continuous actions may exceed [-1, 1]; they are clipped before they reach the environment.
    """

    is_stochastic = True  # whether `explore` samples the learned policy, rather than adding noise to it

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.continuous_size, self.branches = spec.continuous, Branches(spec.branches)

    def compute_greedy_action(self, features: Tensor, mask: Tensor) -> Action:
        raise NotImplementedError

    def explore(self, features: Tensor, mask: Tensor, noise: Tensor) -> tuple[Action, Tensor | None]:
        """Return an exploratory action and, if the update needs it, its log-probability, (rows,).

        Args:
            noise: Standard normal samples, (rows, continuous).
        """
        raise NotImplementedError


class GaussianActor(Actor):
    """The policy of policy gradient methods, with a learned, state-independent standard deviation."""

    def __init__(self, input_size: int, spec: Spec, settings: ModelSettings, initial_std: float) -> None:
        super().__init__(spec)
        self.body: MLP = PolicyMLP(input_size, spec, settings, get_actor_sizes(spec, settings))
        self.mean = Dense(self.body.size, self.continuous_size, gain=0.01)
        self.logits = Dense(self.body.size, self.branches.size, gain=0.01)
        self.log_std = nn.Parameter(torch.full((self.continuous_size,), log(initial_std)))
        # Dividing the weights instead would triple the head's effective learning rate.
        self.divides_mean = settings.architecture == "mlagents" and self.continuous_size > 0

    def forward(self, features: Tensor, mask: Tensor) -> HybridDistribution:
        return self.compute_distribution(self.body(features), mask)

    def compute_distribution(self, hidden: Tensor, mask: Tensor) -> HybridDistribution:
        """Return the action distribution, given the output of `body`."""
        mean = self.mean(hidden)
        continuous = Gaussian(mean / ACTION_SCALE if self.divides_mean else mean, self.log_std.clone())
        return HybridDistribution(continuous, MultiCategorical(self.logits(hidden), mask, self.branches))

    def compute_greedy_action(self, features: Tensor, mask: Tensor) -> Action:
        policy = self(features, mask)
        return Action(policy.continuous.mean, policy.discrete.mode())

    def explore(self, features: Tensor, mask: Tensor, noise: Tensor) -> tuple[Action, Tensor]:
        policy, action = self.sample_action(features, mask, noise)
        return action, policy.log_prob(action)

    def sample_action(self, features: Tensor, mask: Tensor, noise: Tensor) -> tuple[HybridDistribution, Action]:
        """Return the action distribution and a sample of it, given standard normal `noise`."""
        policy = self(features, mask)
        return policy, Action(policy.continuous.sample(noise), policy.discrete.sample())


class SquashedActor(Actor):
    """The policy of maximum-entropy methods: the tanh of a Gaussian with a state-dependent standard deviation."""

    def __init__(self, input_size: int, spec: Spec, settings: OffPolicySettings) -> None:
        super().__init__(spec)
        self.clamps_log_std = settings.architecture == "mlagents"
        self.body = PolicyMLP(input_size, spec, settings, get_actor_sizes(spec, settings), noisy=settings.noisy)
        self.mean, self.log_std_head = (Dense(self.body.size, self.continuous_size, gain=0.1) for _ in range(2))
        self.logits = Dense(self.body.size, self.branches.size, gain=0.1)

    def forward(self, features: Tensor, mask: Tensor) -> HybridDistribution:
        hidden = self.body(features)
        log_std = self.log_std_head(hidden)
        log_std = log_std.clamp(-20, 2) if self.clamps_log_std else 6 * (log_std + 1).sigmoid() - 5  # in (-5, 1)
        continuous = Gaussian(self.mean(hidden), log_std)
        return HybridDistribution(continuous, MultiCategorical(self.logits(hidden), mask, self.branches))

    def compute_greedy_action(self, features: Tensor, mask: Tensor) -> Action:
        policy = self(features, mask)
        return Action(policy.continuous.mean.tanh(), policy.discrete.mode())

    def explore(self, features: Tensor, mask: Tensor, noise: Tensor) -> tuple[Action, None]:
        policy = self(features, mask)
        return Action(policy.continuous.sample(noise).tanh(), policy.discrete.sample()), None


class DeterministicActor(Actor):
    """The policy of deterministic policy gradient methods. The Gumbel-softmax makes discrete actions differentiable."""

    is_stochastic = False

    def __init__(self, input_size: int, spec: Spec, settings: DeterministicSettings) -> None:
        super().__init__(spec)
        self.noise_std = settings.action_noise
        self.body = PolicyMLP(input_size, spec, settings, settings.hidden, noisy=settings.noisy)
        self.mean = Dense(self.body.size, self.continuous_size, gain=0.1)
        self.logits = Dense(self.body.size, self.branches.size, gain=0.1)

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, MultiCategorical]:
        hidden = self.body(features)
        return self.mean(hidden).tanh(), MultiCategorical(self.logits(hidden), mask, self.branches)

    def sample_differentiable_action(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return continuous and one-hot actions, and an L2 penalty, (rows,), against tanh and softmax saturation."""
        hidden = self.body(features)
        mean, logits = self.mean(hidden), self.logits(hidden)
        saturation_penalty = _SATURATION_WEIGHT * (mean.square().sum(1) + logits.square().sum(1))
        return mean.tanh(), MultiCategorical(logits, mask, self.branches).sample_relaxed(), saturation_penalty

    def compute_greedy_action(self, features: Tensor, mask: Tensor) -> Action:
        continuous, categorical = self(features, mask)
        return Action(continuous, categorical.mode())

    def explore(self, features: Tensor, mask: Tensor, noise: Tensor) -> tuple[Action, None]:
        continuous, categorical = self(features, mask)
        return Action((continuous + self.noise_std * noise).clamp(-1, 1), categorical.sample()), None
