"""Parallelized Q-network (Gallici et al. 2024, arXiv:2407.04811): Q(lambda) without replay or a target network.

The state value is max Q, so the learner's value target is Peng's Q(lambda) return with `gae_lambda`. Deviations:
- Targets are standardized by running statistics.
- Layer normalization has no affine parameters, and follows only the hidden layers, not those of the encoder.
- Adam instead of RAdam.
- The Q-value of a multi-discrete action is the mean of one term per branch.
"""

from typing import Literal

from torch import Tensor

from unigym.algorithms.base import Metrics, OnPolicy, compute_value_loss
from unigym.core.batch import Batch, EncoderInput
from unigym.core.settings import EpsilonGreedySettings, OnPolicySettings
from unigym.core.types import Spec
from unigym.nets.critics import QNetwork


class PQNSettings(EpsilonGreedySettings, OnPolicySettings):
    # These act on the probabilities or advantages of a policy gradient, which PQN does not have.
    visit_bonus: Literal[0] = 0  # type: ignore[assignment]
    entropy_recovery: Literal[False] = False
    vtrace: Literal[False] = False


class PQN(OnPolicy):
    Settings = PQNSettings
    actions = ("discrete",)
    settings: PQNSettings
    actor: QNetwork

    def __init__(self, spec: Spec, settings: PQNSettings) -> None:
        super().__init__(spec, settings)
        self.actor = QNetwork(self.encoder.size, spec, settings, self.steps)
        self.optimizer = self.adam(self.encoder, self.actor)
        self._action_count = sum(spec.branches)

    def predict_values(self, inputs: EncoderInput) -> Tensor:
        return self.predict_masked_values(inputs, self.steps.new_ones(1, self._action_count))

    def predict_masked_values(self, inputs: EncoderInput, mask: Tensor) -> Tensor:
        return self.actor.compute_greedy_value(self.encoder(inputs), mask)

    def update(self, batch: Batch) -> Metrics:
        q_value = self.actor.of(self.encoder(batch.seen), batch.action).mean((1, 2))
        loss = compute_value_loss(q_value, batch.target)
        self.optimizer.minimize(batch.mean(loss))
        return {"loss/critic": loss}
