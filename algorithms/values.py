"""State values in the unit of the environment's rewards, from whichever critic an algorithm has."""

from torch import Tensor

from unigym.algorithms.base import Algorithm, OnPolicy
from unigym.algorithms.team_base import MemberPolicy
from unigym.buffers.reward_normalizer import RewardNormalizer
from unigym.core.batch import EncoderInput
from unigym.core.errors import UsageError
from unigym.nets.critics import Critics, QNetwork


def compute_state_values(algorithm: Algorithm, inputs: EncoderInput, mask: Tensor) -> Tensor:
    """Return the expected discounted return, (rows,), for one decision per row. A Q-function takes the greedy action.

    Entropy bonuses and the rewards of reward modules are included, since the critic learned them too.
    """
    settings = algorithm.settings
    scale = RewardNormalizer(algorithm.reward_statistics.cpu().numpy()).scale * (settings.reward_scale or 1)
    if isinstance(algorithm, OnPolicy):
        return algorithm.returns.denormalize(algorithm.predict_masked_values(inputs, mask)) * (1 / scale)
    actor, (features, _) = algorithm.actor, algorithm.encoder.step(inputs)
    if isinstance(actor, QNetwork) and not isinstance(algorithm, MemberPolicy):
        return actor.compute_greedy_value(features, mask) * (1 / scale)
    if critics := next((child for child in algorithm.children() if isinstance(child, Critics)), None):
        q_values = critics.of(features, actor.compute_greedy_action(features, mask)).mean(0)
        return (q_values.mean(1) if critics.quantile_count else q_values) * (1 / scale)
    raise UsageError("This model has no values: it was cloned, or its critic needs the observations of a whole team.")
