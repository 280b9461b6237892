"""The behavioral cloning loss, for any actor."""

from torch import Tensor

from unigym.core.batch import Action
from unigym.nets.actors import Actor, DeterministicActor
from unigym.nets.critics import QNetwork
from unigym.nets.distributions import MultiCategorical


def compute_cloning_loss(continuous: Tensor, categorical: MultiCategorical, expert_action: Action) -> Tensor:
    """Return the squared error of the continuous actions plus the cross-entropy of the discrete ones, (rows,)."""
    return (continuous - expert_action.continuous).square().sum(1) - categorical.log_prob(expert_action.discrete)


def compute_policy_outputs(actor: Actor, features: Tensor, mask: Tensor) -> tuple[Tensor, MultiCategorical]:
    """Return the greedy continuous action and the distribution of the discrete ones. Q-values count as logits."""
    if isinstance(actor, QNetwork):
        logits = actor.compute_q_values(actor(features)).flatten(1)
        continuous, categorical = features[:, :0], MultiCategorical(logits, mask, actor.branches)
    elif isinstance(actor, DeterministicActor):
        continuous, categorical = actor(features, mask)
    else:
        continuous, categorical = actor.compute_greedy_action(features, mask).continuous, actor(features, mask).discrete
    return continuous, categorical


def compute_imitation_loss(actor: Actor, features: Tensor, mask: Tensor, expert_action: Action) -> Tensor:
    """Return the cloning loss of the result of `compute_policy_outputs`."""
    return compute_cloning_loss(*compute_policy_outputs(actor, features, mask), expert_action)
