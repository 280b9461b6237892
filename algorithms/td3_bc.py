"""TD3 with a behavioral cloning loss (Fujimoto and Gu 2021, arXiv:2106.06860).

Deviations: those of `td3`, except that returns are 1-step. The cloning loss of discrete actions is their cross-entropy.
"""

from pydantic import NonNegativeFloat
from torch import Tensor

from unigym.algorithms.base import Metrics, Offline
from unigym.algorithms.td3 import TD3, TD3Settings
from unigym.core.batch import Batch
from unigym.nets.imitation import compute_imitation_loss
from unigym.nets.reductions import average_over_shards


class TD3BCSettings(TD3Settings):
    value_weight: NonNegativeFloat
    """Coefficient of the normalized Q-value against the cloning loss (alpha in the paper)."""


def compute_td3_bc_loss(actor_loss: Tensor, cloning_loss: Tensor, value_weight: float) -> Tensor:
    """Return the negative of the TD3+BC objective, (rows,). Equation 5 normalizes TD3's `actor_loss`."""
    return value_weight / (average_over_shards(actor_loss.detach().abs().mean()) + 1e-6) * actor_loss + cloning_loss


class TD3BC(TD3, Offline):
    Settings = TD3BCSettings
    settings: TD3BCSettings

    def update_actor(self, features: Tensor, batch: Batch, actor_loss: Tensor) -> Metrics:
        action_count = self.actor.continuous_size + self.actor.branches.count
        cloning_loss = compute_imitation_loss(self.actor, features, batch.mask, batch.action) / action_count
        loss = compute_td3_bc_loss(actor_loss, cloning_loss, self.settings.value_weight)
        self.actor_optimizer.minimize(batch.mean(loss))
        return {"loss/actor": actor_loss, "loss/cloning": cloning_loss}
