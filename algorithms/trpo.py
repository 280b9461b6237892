"""Trust region policy optimization (Schulman et al. 2015, arXiv:1502.05477).

The policy takes one natural gradient step per rollout. Its line search branches on tensors, so that step runs eagerly;
the critic's minibatches are captured. Deviations:
- Standardized GAE advantages instead of Monte Carlo returns. Only the critic, trained by Adam, updates the encoder.
- The Fisher matrix is damped, and the log-ratio is capped at 10.
- Entropy recovery (`entropy_recovery`, see entropy_recovery.py) can replace the advantages until the first reward.
"""

from collections.abc import Callable

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from unigym.algorithms.base import Metrics, OnPolicy, compute_value_loss
from unigym.core.batch import Batch, EncoderInput
from unigym.core.settings import OnPolicySettings
from unigym.core.types import Spec
from unigym.nets.actors import GaussianActor
from unigym.nets.critics import ValueNetwork
from unigym.nets.layers import evaluation_mode
from unigym.nets.optimizer import compute_flat_gradient, compute_policy_rate_factor, flatten_parameters, list_parameters

_MAX_BACKTRACKS, _BACKTRACK_FACTOR = 10, 0.8


class TRPOSettings(OnPolicySettings):
    max_kl: PositiveFloat
    """Maximum mean KL divergence of one policy step, in nats (`target_kl` in SB3)."""
    solver_steps: PositiveInt
    """Conjugate gradient iterations (`cg_max_steps` in SB3)."""
    damping: NonNegativeFloat
    """Added to the Fisher matrix's diagonal (`cg_damping` in SB3)."""
    fisher_stride: PositiveInt
    """The Fisher matrix is estimated on every n-th row (`sub_sampling_factor` in SB3)."""


def compute_surrogate_loss(ratio: Tensor, advantage: Tensor, weight: Tensor) -> Tensor:
    """Return the negative of the objective in equation 14, a scalar."""
    return -(ratio * advantage * weight).mean()


def solve_conjugate_gradient(multiply: Callable[[Tensor], Tensor], b: Tensor, max_iterations: int) -> Tensor:
    """Solve `multiply(x) = b` approximately, where `multiply` applies a symmetric positive definite matrix."""
    x, residual, direction = torch.zeros_like(b), b, b
    for _ in range(max_iterations):
        squared_residual = residual.dot(residual)
        if squared_residual < 1e-12:
            break
        product = multiply(direction)
        step_size = squared_residual / direction.dot(product)
        x, residual = x + step_size * direction, residual - step_size * product
        direction = residual + residual.dot(residual) / squared_residual * direction
    return x


class TRPO(OnPolicy):
    Settings = TRPOSettings
    settings: TRPOSettings

    def __init__(self, spec: Spec, settings: TRPOSettings) -> None:
        super().__init__(spec, settings)
        self.actor = GaussianActor(self.encoder.size, spec, settings, settings.initial_std)
        self.critic = ValueNetwork(self.encoder.size, settings)
        self.actor_weights = list_parameters([self.actor])
        self.actor_flat = flatten_parameters(self.actor_weights)
        self.optimizer = self.adam(self.encoder, self.critic)

    def predict_values(self, inputs: EncoderInput) -> Tensor:
        return self.critic(self.encoder(inputs))

    def update_on_rollout(self, rollout: Batch) -> Metrics:
        settings = self.settings
        if not (rate_factor := compute_policy_rate_factor(settings, self.steps)):
            return {}
        with torch.no_grad(), evaluation_mode(self.encoder):
            features = self.encoder(rollout.seen)
            old_policy = self.actor(features, rollout.mask)

        def compute_loss_and_kl() -> tuple[Tensor, Tensor]:
            policy = self.actor(features, rollout.mask)
            ratio = rollout.compute_importance_ratio(policy.log_prob(rollout.action))
            loss = compute_surrogate_loss(ratio, rollout.advantage, rollout.weight)
            return loss, rollout.mean(old_policy.kl_divergence(policy))

        # Appendix C: the direction is the inverse Fisher matrix times the gradient, scaled to meet `max_kl`.
        initial_loss = compute_loss_and_kl()[0]
        grad = compute_flat_gradient(-initial_loss, self.actor_weights)
        subsample = (x[:: settings.fisher_stride] for x in (features, rollout.mask, rollout.weight))
        direction = solve_conjugate_gradient(self._build_fisher_product(*subsample), grad, settings.solver_steps)
        full_step = direction * (2 * settings.max_kl / (direction.dot(grad) + 1e-12)).sqrt() * rate_factor

        initial_weights = self.actor_flat.clone()
        with torch.no_grad():
            for backtrack_count in range(_MAX_BACKTRACKS):
                self.actor_flat.copy_(initial_weights + _BACKTRACK_FACTOR**backtrack_count * full_step)
                loss, kl = compute_loss_and_kl()
                if loss < initial_loss and kl <= settings.max_kl:
                    return {"loss/actor": loss, "policy/kl": kl, "policy/entropy": old_policy.entropy()}
        self.actor_flat.copy_(initial_weights)
        return {}

    def update(self, batch: Batch) -> Metrics:
        loss = batch.mean(compute_value_loss(self.predict_values(batch.seen), batch.target))
        self.optimizer.minimize(loss)
        return {"loss/critic": loss}

    def _build_fisher_product(self, features: Tensor, mask: Tensor, weight: Tensor) -> Callable[[Tensor], Tensor]:
        with torch.no_grad():
            old_policy = self.actor(features, mask)
        kl = (old_policy.kl_divergence(self.actor(features, mask)) * weight).mean()
        weights, damping = self.actor_weights, self.settings.damping
        kl_grad = compute_flat_gradient(kl, weights, create_graph=True)
        return lambda x: compute_flat_gradient(kl_grad.dot(x), weights, retain_graph=True) + damping * x
