"""Prevents entropy collapse in an on-policy learner until it has seen an informative reward.

While all rewards are equal, advantages consist only of the critic's errors, and standardization makes them as large as
real ones. A small amount of the resulting policy drift explores better than a uniform policy. A large amount collapses
the entropy, after which a sparse reward is never found.
"""

from dataclasses import dataclass
from typing import Any

from unigym.buffers.storage import LinkedStorage
from unigym.core.arrays import Array, get_namespace, may_be_false, may_be_true

# The drop from the initial entropy at which recovery starts and ends, in nats per continuous action or branch.
_START_DROP, _END_DROP = 0.3, 0.05


@dataclass
class EntropyRecovery:
    """Replaces the advantages while the entropy is too low, until returns can first differ between trajectories.

    With a `TensorStorage`, the attributes become scalar tensors.
    """

    has_seen_reward: Any = False
    initial_entropy: Any = None
    is_active: Any = False

    def adjust_advantages(self, advantage: Array, rollout: LinkedStorage, indices: Array) -> Array:
        """Return `advantage`, or during a recovery each action's negative log-probability.

        Args:
            advantage: One value per row of `rollout`.
            indices: The rows that start a transition.
        """
        if not may_be_false(self.has_seen_reward):
            return advantage
        next_indices = rollout.next_indices[indices]
        rewards, terminal = rollout.reward[next_indices], rollout.terminal[next_indices]
        self.has_seen_reward |= (rewards.max() > rewards.min()) | (rewards.any() & terminal.any())
        surprisal = -rollout.log_prob[: len(advantage)]
        entropy = surprisal[indices].sum() / len(indices) / (rollout.spec.continuous + len(rollout.spec.branches))
        if self.initial_entropy is None:
            self.initial_entropy = entropy
        drop = self.initial_entropy - entropy
        self.is_active = ~self.has_seen_reward & ((drop > _START_DROP) | (drop > _END_DROP) & self.is_active)
        if not may_be_true(self.is_active):
            return advantage
        return get_namespace(advantage).where(self.is_active, surprisal, advantage)

    def state_dict(self) -> dict[str, Any]:
        return {name: value.item() if hasattr(value, "item") else value for name, value in vars(self).items()}
