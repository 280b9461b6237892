"""The networks that A2C and PPO have in common."""

from copy import deepcopy

from torch import Tensor

from unigym.algorithms.base import OnPolicy
from unigym.core.batch import Batch, EncoderInput
from unigym.core.settings import OnPolicySettings, Structural
from unigym.core.types import Spec
from unigym.nets.actors import GaussianActor
from unigym.nets.critics import ValueNetwork
from unigym.nets.distributions import HybridDistribution
from unigym.nets.tokens import TokenActor, TokenEncoder, TokenValueNetwork
from unigym.nets.transformer import TransformerSettings


class ActorCriticSettings(OnPolicySettings):
    shared_critic: Structural[bool] = False
    """The critic is a linear head on the actor's hidden layers (`shared_critic` in ML-Agents)."""
    shared_encoder: Structural[bool] = True
    """The critic uses the actor's encoder, as it always does with memory (`share_features_extractor` in SB3)."""
    transformer: Structural[TransformerSettings | None] = None
    """A transformer for entity observations whose tokens each have their own actions; `true` enables it."""


def compute_actor_critic_loss(
    policy_loss: Tensor, value_loss: Tensor, entropy: Tensor, value_weight: float, entropy_weight: Tensor | float
) -> Tensor:
    """Return the total loss (equation 9 of the PPO paper), in the shape of its terms."""
    return policy_loss + value_weight * value_loss - entropy_weight * entropy


class ActorCritic(OnPolicy):
    """Builds `actor`, `critic` and one `optimizer` for both. A subclass implements `update`."""

    settings: ActorCriticSettings
    actor: GaussianActor

    def __init__(self, spec: Spec, settings: ActorCriticSettings) -> None:
        transformer = settings.transformer
        super().__init__(spec, settings, TokenEncoder(spec, settings, transformer) if transformer else None)
        actor_class, critic_class = (TokenActor, TokenValueNetwork) if transformer else (GaussianActor, ValueNetwork)
        self.actor = actor_class(self.encoder.size, spec, settings, settings.initial_std)
        if settings.shared_critic:
            self.critic = critic_class(self.actor.body.size, settings, hidden_sizes=[])
        else:
            self.critic = critic_class(self.encoder.size, settings)
        shares_encoder = settings.shared_critic or settings.shared_encoder or settings.memory
        self.critic_encoder = self.encoder if shares_encoder else deepcopy(self.encoder)
        self.optimizer = self.adam(self.encoder, self.actor, self.critic_encoder, self.critic)

    def predict_values(self, inputs: EncoderInput) -> Tensor:
        features = self.critic_encoder(inputs)
        return self.critic(self.actor.body(features) if self.settings.shared_critic else features)

    def policy_and_value(self, batch: Batch) -> tuple[HybridDistribution, Tensor]:
        """Return the action distribution and the standardized values, (rows,), with one pass through shared layers."""
        features = self.encoder(batch.seen)
        hidden = self.actor.body(features)
        policy = self.actor.compute_distribution(hidden, batch.mask)
        if self.critic_encoder is not self.encoder:
            return policy, self.predict_values(batch.seen)
        return policy, self.critic(hidden if self.settings.shared_critic else features)
