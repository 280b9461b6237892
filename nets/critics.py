"""State-value and action-value networks.

The Q-value of a multi-discrete action is the mean of one term per branch. The output size is then the sum of the
branch sizes rather than their product, and the maximum and the expectation are computed per branch.
"""

import torch
from torch import Tensor, nn

from unigym.core.batch import Action, Batch
from unigym.core.settings import EpsilonGreedySettings, ModelSettings, OffPolicySettings, QSettings
from unigym.core.types import Spec
from unigym.nets.actors import Actor
from unigym.nets.distributions import Branches
from unigym.nets.layers import MLP
from unigym.nets.optimizer import Target
from unigym.nets.privileged import PolicyMLP


class ValueNetwork(MLP):
    """Maps features to state values, (rows,)."""

    def __init__(self, input_size: int, settings: ModelSettings, hidden_sizes: list[int] | None = None) -> None:
        hidden_sizes = settings.critic_hidden or settings.hidden if hidden_sizes is None else hidden_sizes
        super().__init__(input_size, hidden_sizes, 1, settings.activation)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features).squeeze(1)


class Critics(nn.Module):
    """An ensemble of Q-functions. Returns (critics, rows), or with `quantile_count` (critics, rows, quantiles)."""

    def __init__(
        self,
        input_size: int,
        spec: Spec,
        settings: OffPolicySettings,
        ensemble_size: int,
        quantile_count: int | None = None,
    ) -> None:
        super().__init__()
        self.branches, self.quantile_count = Branches(spec.branches), quantile_count
        # Among many observations, unscaled actions barely move the hidden units. The critic is then nearly linear in
        # them, so the actor saturates: it misses even a quadratic control cost.
        is_scaled = settings.balance_critic_inputs and input_size > spec.continuous > 0
        self.action_gain = (input_size / spec.continuous) ** 0.5 if is_scaled else 1
        self.net = MLP(
            input_size + spec.continuous,
            settings.critic_hidden or settings.hidden,
            (self.branches.size + 1) * (quantile_count or 1),
            settings.activation,
            ensemble_size=ensemble_size,
            layer_norm=settings.layer_norm,
        )

    def forward(self, features: Tensor, continuous: Tensor, discrete_probs: Tensor) -> Tensor:
        """Return Q-values in expectation over `discrete_probs`, (rows, branches, width), which may be one-hot."""
        values = self._run_network(features, continuous)
        if self.branches.count:
            # Dueling decomposition: the last output is the state value, and the others are advantages.
            weights = (discrete_probs.flatten(1) - 1 / self.branches.width) / self.branches.count
            weights = torch.cat([weights, torch.ones_like(weights[:, :1])], 1)
            values = (values.unflatten(2, (-1, self.branches.size + 1)) * weights.unsqueeze(1)).sum(3)
        return values if self.quantile_count else values.squeeze(2)

    def of(self, features: Tensor, action: Action) -> Tensor:
        """Return the Q-values of `action`, as `QNetwork.of` does."""
        return self(features, action.continuous, self.branches.one_hot(action.discrete))

    def compute_branch_values(self, features: Tensor, continuous: Tensor) -> Tensor:
        """Return each discrete action's term, (critics, rows, branches, width), or without branches (..., 1, 1)."""
        values = self._run_network(features, continuous)
        if not self.branches.count:
            return values.unsqueeze(3)
        advantages, state_value = values.split([self.branches.size, 1], 2)
        advantages = advantages.unflatten(2, (self.branches.count, -1))
        return advantages + (state_value.unsqueeze(3) - advantages.mean(3, keepdim=True))

    def _run_network(self, features: Tensor, continuous: Tensor) -> Tensor:
        scaled_actions = continuous if self.action_gain == 1 else continuous * self.action_gain
        return self.net(torch.cat([features, scaled_actions], 1))


class QNetwork(Actor):
    """Maps features to (rows, branches, width, atoms), and acts epsilon-greedily on the mean of the atoms.

    Args:
        steps: The algorithm's decision counter, which drives the epsilon schedule.
        atom_count: Outputs per action: 1, or the number of quantiles or categories.
    """

    is_stochastic = False

    def __init__(
        self, input_size: int, spec: Spec, settings: EpsilonGreedySettings, steps: Tensor, atom_count: int = 1
    ) -> None:
        super().__init__(spec)
        self.settings, self.steps, self.atom_count = settings, steps, atom_count
        size = self.branches.count * (self.branches.width + settings.dueling) * atom_count
        noisy = isinstance(settings, QSettings) and settings.noisy
        self.net = PolicyMLP(
            input_size, spec, settings, settings.hidden, size, layer_norm=settings.layer_norm, noisy=noisy
        )

    def forward(self, features: Tensor) -> Tensor:
        width = self.branches.width
        outputs = self.net(features).reshape(-1, self.branches.count, width + self.settings.dueling, self.atom_count)
        if not self.settings.dueling:
            return outputs
        advantage, value = outputs.split([width, 1], 2)
        return advantage + (value - advantage.mean(2, keepdim=True))

    def compute_q_values(self, outputs: Tensor) -> Tensor:
        """Reduce the result of `forward` to expected returns, (rows, branches, width)."""
        return outputs.mean(3)

    def of(self, features: Tensor, action: Action) -> Tensor:
        """Return the atoms of `action`, (rows, branches, atoms)."""
        return self._gather_atoms(self(features), action.discrete)

    def compute_next_atoms(self, encoder: nn.Module, target: Target, batch: Batch) -> Tensor:
        """Return the target network's atoms for the greedy unmasked next action, (rows, branches, atoms).

        `target` holds copies of `encoder` and of this network. With `double`, the online network selects the action.
        """
        target_encoder, target_network = target.nets
        outputs = target_network(target_encoder(batch.next_seen))
        is_double = isinstance(self.settings, QSettings) and self.settings.double
        selection_outputs = self(encoder(batch.next_seen)) if is_double else outputs
        return self._gather_atoms(outputs, self._select_greedy(selection_outputs, batch.next_mask))

    def compute_greedy_value(self, features: Tensor, mask: Tensor) -> Tensor:
        """Return the Q-value of the best unmasked action, (rows,)."""
        outputs = self(features)
        is_greedy = self.branches.one_hot(self._select_greedy(outputs, mask))
        return (self.compute_q_values(outputs) * is_greedy).sum(2).mean(1)

    def compute_greedy_action(self, features: Tensor, mask: Tensor) -> Action:
        return Action(features[:, :0], self._select_greedy(self(features), mask))

    def compute_epsilon(self) -> Tensor:
        """Return the current probability of a random action."""
        settings = self.settings
        initial_epsilon = 0 if settings.warmup == "policy" else 1  # a trained policy starts at the final value
        return (initial_epsilon - self.steps / max(settings.epsilon_steps, 1)).clamp(min=settings.epsilon)

    def explore(self, features: Tensor, mask: Tensor, noise: Tensor) -> tuple[Action, None]:
        epsilon = self.compute_epsilon()
        q_values = self.compute_q_values(self(features))
        scores = torch.where(torch.rand_like(q_values[:, :, :1]) < epsilon, torch.rand_like(q_values), q_values)
        return Action(noise, (scores + self.branches.penalty(mask)).argmax(2)), None

    def _select_greedy(self, outputs: Tensor, mask: Tensor) -> Tensor:
        return (self.compute_q_values(outputs) + self.branches.penalty(mask)).argmax(2)

    def _gather_atoms(self, outputs: Tensor, discrete: Tensor) -> Tensor:
        return outputs.gather(2, discrete[:, :, None, None].expand(-1, -1, 1, self.atom_count)).squeeze(2)
