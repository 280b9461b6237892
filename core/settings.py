"""Hyperparameters of one behavior's model. A field without a default takes it from the algorithm's YAML file."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from unigym.core.strict import StrictModel

Fraction = Annotated[float, Field(ge=0, le=1)]
LayerSizes = Annotated[list[Annotated[int, Field(ge=1, le=16384)]], Field(max_length=64)]
Warmup = Literal["no_op", "random", "policy"]
Schedule = Literal["constant", "linear"]
LearningRateSchedule = (
    Literal["constant", "linear", "cosine"] | Annotated[list[NonNegativeFloat], Field(min_length=2, max_length=1001)]
)
Indices = list[str] | str  # numbers are converted
T = TypeVar("T")
Structural = Annotated[T, "structural"]  # determines the architecture, so `--load` copies it from the checkpoint


class MemorySettings(StrictModel):
    size: Annotated[int, Field(ge=2, le=16384, multiple_of=2)] = 128
    """Size of the LSTM's hidden state plus its cell state."""
    window: Annotated[int, Field(ge=1, le=4096)] = 16
    """Sequence length for truncated backpropagation through time."""


class SelfPlaySettings(StrictModel):
    save_steps: PositiveInt = 10_000
    """Interval at which the learner's policy is added to the opponent pool, in its own decisions."""
    window: Annotated[int, Field(ge=1, le=1000)] = 10
    """Number of most recent snapshots in the opponent pool."""
    swap_steps: PositiveInt = 2000
    """Interval at which a new opponent is sampled, in the opponent's decisions."""
    latest: Fraction = 0.5
    """Probability that the opponent is the current policy instead of a snapshot."""
    team_change: PositiveInt = 10_000
    """Interval at which the learning team changes, in the learner's decisions."""
    blunders: Fraction = 0
    """Probability of a random opponent action, which exposes the learner to states that strong play avoids."""
    initial_elo: float = 1200
    """Initial Elo rating."""


class CloningSettings(StrictModel):
    warm_start: NonNegativeInt = 1000
    """Behavioral cloning updates before training starts."""
    strength: NonNegativeFloat = 1
    """Initial learning rate of the cloning update that follows each RL update, relative to `learning_rate`."""
    steps: NonNegativeInt = 50_000
    """Duration over which `strength` decays linearly to 0. With 0 it stays constant."""
    batch_size: PositiveInt | None = None
    """Minibatch size of a cloning update. By default the algorithm's."""


class MappingSettings(StrictModel):
    sensors: dict[str, str] = Field(default_factory=dict)
    """By sensor name, the saved sensor that it continues, or `new`."""
    observations: dict[str, Indices] = Field(default_factory=dict)
    """By sensor name, the saved index of each value in one frame, as in `0-3,new,new,4-7`."""
    continuous: Indices | None = None
    """The saved index of each continuous action, or `new`."""
    branches: Indices | None = None
    """The saved index of each discrete branch, or `new`."""
    actions: dict[str, Indices] = Field(default_factory=dict)
    """By branch index, the saved index of each of its actions, or `new`."""


class ModelSettings(StrictModel):
    gamma: Fraction
    """Discount factor."""
    learning_rate: PositiveFloat
    """Learning rate of Adam."""
    learning_rate_schedule: LearningRateSchedule = "constant"
    """`linear` and `cosine` decay to 0 over the step budget. A list holds factors at evenly spaced points of it."""
    critic_learning_rate: PositiveFloat | None = None
    """Learning rate of the critics, under the same schedule. By default `learning_rate`. Not for Q-networks."""
    critic_warmup_steps: NonNegativeInt = 0
    """Duration for which only the critics learn. The policy's learning rate then rises over an equal duration."""
    weight_decay: NonNegativeFloat = 0
    """Decoupled weight decay of the weight matrices, as in AdamW."""
    batch_size: PositiveInt
    """Minibatch size."""
    max_grad_norm: PositiveFloat | None = None
    """Clip the gradient to this L2 norm."""
    reward_scale: float = 1
    """Multiplier of extrinsic rewards for learning; 0 disables them. Logs show unscaled rewards."""
    reward_clip: PositiveFloat | None = None
    """Clip each scaled reward to this absolute value, for learning."""
    normalize_rewards: Structural[bool] = False
    """Rescale rewards for learning, and limit a single outlier. Ignored with `reward_scale` or reward modules."""
    visit_bonus: NonNegativeFloat = 0
    """Exploration bonus for rare observations, if they recur exactly. Ends at 60,000 steps, or off-policy 30,000."""
    hidden: Structural[LayerSizes]
    """Sizes of the hidden layers."""
    critic_hidden: Structural[LayerSizes | None] = None
    """Sizes of the critic's hidden layers. By default `hidden`, which a Q-network always takes."""
    activation: Structural[Literal["relu", "tanh", "silu"]]
    """Activation function of the hidden layers. A team's critic uses ReLU."""
    layer_norm: Structural[bool] = False
    """Apply layer normalization in the hidden layers of Q-networks."""
    normalize: Structural[bool]
    """Normalize observations by their running mean and standard deviation."""
    attenuate_sparse_inputs: Structural[bool] = False
    """With `normalize`, multiply each vector input by how often it changes, so that rare events do not dominate."""
    detect_observation_types: Structural[bool] = False
    """Encode a table of floats as a vector, and a grid of small integers as categories."""
    image_encoder: Structural[str] = "simple"
    """`simple`, `patches`, `nature_cnn`, `resnet`, `match3`, `fully_connected`, or a registered encoder."""
    encoder_size: Structural[Annotated[int, Field(ge=4, le=16384)]] = 128
    """Output size of each image or entity encoder."""
    goal_conditioning: Structural[Literal["hyper", "none"]] = "hyper"
    """`hyper` feeds goal sensors to a hypernetwork; `none` treats them as ordinary observations."""
    critic_only: Structural[list[str]] = Field(default_factory=list)
    """Vector sensors with privileged information, which the policy does not observe. By default one named `critic`."""
    feature_extractor: Structural[str | None] = None
    """A registered network that encodes all observations. In Python, also a class or a factory."""
    architecture: Structural[Literal["unigym", "mlagents"]] = "unigym"
    """The layout of the policy network. Loading an mlagents-learn checkpoint selects `mlagents`."""
    memory: Structural[MemorySettings | None] = None
    """Use a recurrent (LSTM) policy."""
    self_play: SelfPlaySettings | None = None
    """Train against snapshots of the opposing teams' policies."""
    demo: str | list[str] | None = None
    """Demonstrations or an offline dataset: Unity `.demo` files, Minari datasets, directories of them, or runs."""
    demo_episodes: PositiveInt = 20
    """Number of episodes to record when `demo` is a run."""
    cloning: CloningSettings | None = None
    """Add behavioral cloning updates on the demonstrations."""
    rewards: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    """Reward modules by name, each with its settings. `rewards: {rnd: true}` enables one, and `false` disables it."""
    warmup: Warmup
    """The actions during the warm-up, before learning starts. `load` selects `policy`, which skips epsilon's decay."""
    warmup_steps: NonNegativeInt
    """Length of the warm-up."""
    fill_in: bool = False
    """Warm up until one batch is stored, ignoring `warmup_steps`."""
    max_steps: PositiveInt | None = None
    """This behavior's step budget, after which it acts without learning, unless a teammate still learns."""
    load: str | None = None
    """A run (name or directory) or a checkpoint file, of unigym or mlagents-learn, to initialize the weights from."""
    load_mapping: MappingSettings | None = None
    """How the observations and actions correspond to those of `load`, where the default is wrong."""
    distillation_steps: NonNegativeInt = 5000
    """If the networks differ from those of `load`, the decisions that its policy takes and the new one is fitted to."""
    frozen: bool = False
    """Act with the weights of `load`, and do not train them."""

    @field_validator("learning_rate_schedule", mode="wrap")
    @classmethod
    def _check_schedule(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError:  # which has one error for each member of the union
            raise ValueError("input should be constant, linear, cosine, or 2 to 1001 non-negative factors") from None

    @model_validator(mode="after")
    def _check_architecture(self) -> Self:
        if self.feature_extractor and self.architecture == "mlagents":
            raise ValueError("feature_extractor requires architecture=unigym")
        return self

    @classmethod
    def get_structural_keys(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if "structural" in field.metadata]

    @property
    def window(self) -> int:
        """The training sequence length in decisions, which is 1 without `memory`."""
        return self.memory.window if self.memory else 1

    @property
    def has_normalized_rewards(self) -> bool:
        """`reward_scale` and the strengths of reward modules refer to the environment's own unit."""
        return self.normalize_rewards and self.reward_scale == 1 and not any(self.rewards.values())

    @property
    def effective_visit_bonus(self) -> float:
        """The bonus is relative to normalized rewards, and would only disturb a policy that has other guidance."""
        is_guided = self.load or self.demo or self.self_play
        return self.visit_bonus if self.has_normalized_rewards and not is_guided else 0

    @property
    def stores_action_log_probs(self) -> bool:
        """Whether the buffer needs the log-probability of each continuous dimension and branch."""
        return False

    def scale_rewards(self, rewards: Any) -> Any:
        """Apply `reward_scale` and `reward_clip` to an array or tensor. May return `rewards` itself."""
        rewards = rewards if self.reward_scale == 1 else rewards * self.reward_scale
        return rewards.clip(-self.reward_clip, self.reward_clip) if self.reward_clip else rewards


class OnPolicySettings(ModelSettings):
    rollout: PositiveInt
    """Rollout size per iteration, summed over all agents of the behavior."""
    min_horizon: PositiveInt = 8
    """Minimum rollout length per agent. With many agents, this enlarges `rollout`."""
    horizon: PositiveInt | None = None
    """Maximum trajectory length before the return is bootstrapped."""
    epochs: PositiveInt
    """Number of passes over each rollout."""
    gae_lambda: Fraction
    """Lambda of generalized advantage estimation: 0 is one-step TD, and 1 is Monte Carlo."""
    whole_trajectories: bool = False
    """Count only trajectories that have ended or reached `horizon` toward `rollout`; the rest join the next one."""
    entropy_recovery: bool = True
    """Restore the policy's entropy if it falls before any informative reward has been seen."""
    vtrace: bool = False
    """Apply V-trace off-policy correction for actions from an older policy. `workers` turns it on."""
    initial_std: PositiveFloat
    """Initial standard deviation of continuous actions, which are normalized to [-1, 1]."""


class PrioritizedSettings(StrictModel):
    alpha: Fraction = 0.6
    """Priority exponent; 0 is uniform sampling."""
    beta: Fraction = 0.4
    """Initial importance-sampling exponent, annealed to 1 over the step budget."""


class OffPolicySettings(ModelSettings):
    capacity: Annotated[int, Field(ge=16)] | None = None
    """Replay buffer size. By default 1,000,000, or what fits in a quarter of the process's memory limit."""
    save_replay: bool = True
    """Include the replay buffer in checkpoints."""
    steps_per_update: PositiveFloat
    """Decisions collected per gradient step: the inverse of the update-to-data ratio."""
    delay: PositiveInt
    """Interval between updates of the target networks, and of the actor if there is one."""
    tau: Annotated[float, Field(gt=0, le=1)]
    """Polyak averaging coefficient of the target networks; 1 is a hard update."""
    n_step: Annotated[int, Field(ge=1, le=1000)]
    """Number of rewards in the n-step TD target."""
    prioritized: PrioritizedSettings | None = None
    """Use prioritized experience replay. Demonstrations and offline data are sampled uniformly."""
    replay_buffer: str | None = None
    """A registered replay buffer. By default `uniform`, or `prioritized` if that group is enabled."""
    hindsight: Fraction = 0
    """Fraction of sampled transitions whose goal is relabeled, if the environment is goal-conditioned."""
    balance_critic_inputs: Structural[bool] = False
    """Scale the continuous actions at the critic's input to the total variance of the observations. Not for teams."""
    demo_share: Fraction = 0
    """Fraction of each batch that is sampled from the demonstrations."""
    pretrain: NonNegativeInt = 0
    """Updates on the demonstrations alone, before training starts."""
    noisy: Structural[bool] = False
    """Explore with NoisyNet layers in the acting network."""
    noise_correlation: Annotated[float, Field(ge=0, lt=1)] = 0
    """Autocorrelation of an agent's continuous action noise between consecutive decisions."""


class EpsilonGreedySettings(ModelSettings):
    dueling: Structural[bool]
    """Dueling architecture, with separate state-value and advantage outputs."""
    epsilon: Fraction
    """Final probability of a random action in epsilon-greedy exploration."""
    epsilon_steps: NonNegativeInt
    """Duration over which that probability decays from 1 to `epsilon`."""


class QSettings(EpsilonGreedySettings, OffPolicySettings):
    greedy_n_step: bool = False
    """End an n-step return before an exploratory action, as in Watkins's Q(lambda). Ignored with `memory`."""
    double: bool
    """Double Q-learning: the online network selects the next action, and the target network evaluates it."""


class DeterministicSettings(OffPolicySettings):
    action_noise: NonNegativeFloat
    """Standard deviation of the exploration noise, for actions normalized to [-1, 1]."""


class MaxEntropySettings(OffPolicySettings):
    initial_temperature: PositiveFloat
    """Initial entropy coefficient, which is then tuned automatically."""
    continuous_entropy: float
    """Target entropy per continuous action dimension."""
    discrete_entropy: Fraction
    """Target entropy of discrete actions, as a fraction of the maximum that the action mask allows."""
