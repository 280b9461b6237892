"""The minibatch that algorithms and reward modules learn from.

With `memory`, a batch consists of windows of consecutive decisions, concatenated along the first axis. Only the encoder
unflattens them: an algorithm sees independent rows, where those that pad a short window have weight 0.
"""

from typing import NamedTuple

from torch import Tensor

ACTION_LOG_PROBS = ("continuous_log_probs", "discrete_log_probs")  # stored only with `per_action_loss`


class EncoderInput(NamedTuple):
    """The argument of an encoder.

    Attributes:
        obs: One tensor per sensor, of shape (rows, *sensor.shape) and the sensor's dtype. With `output_indices`, the
            windows are `n_step` decisions longer, so there are more rows than outputs.
        memory: float32 (windows, memory size). The recurrent state before each window; size 0 without `memory`.
        output_indices: int64 (windows, window length). The time steps whose features are returned, or None for all.
    """

    obs: tuple[Tensor, ...]
    memory: Tensor
    output_indices: Tensor | None = None


class Action(NamedTuple):
    """The actions of a batch. Either part may have 0 columns.

    Attributes:
        continuous: float32 (rows, spec.continuous), where -1 and 1 are the action bounds. Gaussian samples are stored
            unclipped, except in a reward module's batch.
        discrete: int64 (rows, len(spec.branches)). The action index within each branch.
    """

    continuous: Tensor
    discrete: Tensor


class Batch:
    """Tensors on the model's device with one row per decision. They are float32 (rows,) unless stated otherwise.

    An attribute exists only in the batches that it is marked for. `seen`, `action` and `mask` exist in all.

    Attributes:
        mask: bool (rows, sum(spec.branches)). True where a discrete action is allowed.
        weight: On-policy and off-policy. The loss weight: 0 for padding, otherwise 1 or the importance-sampling weight
            of prioritized replay.
        log_prob: On-policy. The log-probability of `action` under the behavior policy, in nats.
        advantage: On-policy. Standardized over the rollout.
        target: On-policy. The value target, normalized like the critic's output.
        is_recovering_entropy: On-policy, bool. Whether `advantage` comes from entropy recovery instead of rewards.
        reward: Off-policy. The discounted sum of up to `n_step` rewards, after `reward_scale` and `reward_clip`.
        discount: Off-policy. `gamma` to the power of the steps to `next_seen`; 0 after termination, but not truncation.
        next_mask: Off-policy. The `mask` of `next_seen`.
        is_demonstration: Off-policy and reward modules. 1 for demonstration rows, otherwise 0.
        terminal: Reward modules. 1 if `next_seen` is a terminal state, otherwise 0.
    """

    mask: Tensor
    weight: Tensor
    log_prob: Tensor
    advantage: Tensor
    target: Tensor
    is_recovering_entropy: Tensor
    reward: Tensor
    discount: Tensor
    next_mask: Tensor
    is_demonstration: Tensor
    terminal: Tensor

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors
        vars(self).update(tensors)

    @property
    def action(self) -> Action:
        return Action(self.tensors["continuous"], self.tensors["discrete"])

    @property
    def action_log_probs(self) -> Action:
        """The stored log-probability of each continuous dimension and branch. Requires `per_action_loss`."""
        return Action(*(self.tensors[name] for name in ACTION_LOG_PROBS))

    @property
    def seen(self) -> EncoderInput:
        """The observations in which `action` was taken."""
        return self._get_encoder_input("")

    @property
    def next_seen(self) -> EncoderInput:
        """The observations up to `n_step` decisions later, or one later for a reward module. Not on-policy."""
        return self._get_encoder_input("next_")

    def mean(self, losses: Tensor) -> Tensor:
        """Return the scalar mean of `losses * weight`, for `losses` of shape (..., rows)."""
        return (losses * self.weight).mean()

    def bellman(self, next_value: Tensor) -> Tensor:
        """Return the n-step TD target for `next_value`, the value of `next_seen`. Both have the shape (..., rows)."""
        return self.reward + self.discount * next_value

    def compute_importance_ratio(self, log_prob: Tensor) -> Tensor:
        """Return the importance ratio (rows,) of `log_prob` to the behavior policy: at most e**10, 1 for padding."""
        return ((log_prob - self.log_prob) * self.weight).clamp(max=10).exp()

    def _get_encoder_input(self, prefix: str) -> EncoderInput:
        obs = tuple(tensor for name, tensor in self.tensors.items() if name.startswith(prefix + "obs"))
        return EncoderInput(obs, self.tensors["memory"], self.tensors.get(prefix + "output_indices"))
