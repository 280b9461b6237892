"""Translates one behavior's section of a trainer file, with mlagents-learn's defaults."""

from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unigym.core.errors import UsageError, suggest_name
from unigym.core.settings import Fraction, Schedule
from unigym.core.strict import StrictModel
from unigym.settings.layers import Layer, merge_values, validate_layers
from unigym.settings.mlagents.networks import LenientModel, NetworkSettings
from unigym.settings.mlagents.signals import BehavioralCloningSettings, LearnedRewardSignal, RewardSignals

IGNORED = "is ignored, as it is by mlagents-learn"


class SelfPlaySettings(LenientModel):
    save_steps: PositiveInt = 20_000
    team_change: PositiveInt | None = None
    swap_steps: PositiveInt = 2000
    window: Annotated[int, Field(ge=1, le=1000)] = 10
    play_against_latest_model_ratio: Fraction = 0.5
    initial_elo: float = 1200

    def get_team_change(self) -> int:
        return self.team_change or 5 * self.save_steps

    def to_settings(self) -> dict[str, Any]:
        unchanged = self.model_dump(include={"save_steps", "swap_steps", "window", "initial_elo"})
        return unchanged | {"team_change": self.get_team_change(), "latest": self.play_against_latest_model_ratio}


class POCAHyperparameters(StrictModel):
    batch_size: PositiveInt = 1024
    buffer_size: PositiveInt = 10240
    learning_rate: PositiveFloat = 3e-4
    beta: NonNegativeFloat = 5e-3
    epsilon: PositiveFloat = 0.2
    lambd: Fraction = 0.95
    num_epoch: PositiveInt = 3
    learning_rate_schedule: Schedule = "linear"
    beta_schedule: Schedule | None = None
    epsilon_schedule: Schedule | None = None

    def get_derived_values(self) -> dict[str, Any]:
        return {key: getattr(self, key) or self.learning_rate_schedule for key in ("beta_schedule", "epsilon_schedule")}


class PPOHyperparameters(POCAHyperparameters):
    shared_critic: bool = False


class SACHyperparameters(StrictModel):
    batch_size: PositiveInt = 128
    buffer_size: Annotated[int, Field(ge=16)] = 50_000
    learning_rate: PositiveFloat = 3e-4
    learning_rate_schedule: Schedule = "constant"
    buffer_init_steps: NonNegativeInt = 0
    tau: Annotated[float, Field(gt=0, le=1)] = 0.005
    steps_per_update: PositiveFloat = 1
    save_replay_buffer: bool = False
    init_entcoef: PositiveFloat = 1
    reward_signal_steps_per_update: PositiveFloat | None = None

    def get_derived_values(self) -> dict[str, Any]:
        return {"reward_signal_steps_per_update": self.reward_signal_steps_per_update or self.steps_per_update}


class TrainerSettings(StrictModel):
    trainer_type: str
    hyperparameters: POCAHyperparameters | SACHyperparameters
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)
    reward_signals: RewardSignals = Field(default_factory=RewardSignals)
    max_steps: PositiveInt = 500_000
    time_horizon: PositiveInt = 64
    summary_freq: PositiveInt = 50_000
    checkpoint_interval: PositiveInt = 500_000
    keep_checkpoints: int = 5
    even_checkpoints: bool = False
    init_path: str | None = None
    threaded: bool = False
    framework: str | None = None
    self_play: SelfPlaySettings | None = None
    behavioral_cloning: BehavioralCloningSettings | None = None

    def to_settings(self) -> dict[str, Any]:
        """Return the model settings, including those that mlagents-learn hard-codes to other values than unigym's."""
        values = self.hyperparameters.model_dump(include={"batch_size", "learning_rate", "learning_rate_schedule"})
        values |= self.reward_signals.to_settings() | {"max_grad_norm": None}
        values |= {"max_steps": self.max_steps} | self.network_settings.to_settings()
        values["self_play"] = self.self_play and self.self_play.to_settings()
        if "behavioral_cloning" in self.model_fields_set:  # null overrides default_settings
            values |= {"cloning": self.behavioral_cloning and self.behavioral_cloning.to_settings(), "demo": None}
        if demos := self.get_demo_paths():
            values["demo"] = demos
        return values | ({"load": _translate_init_path(self.init_path)} if self.init_path else {})

    def get_checkpoint_interval(self) -> int:
        if self.even_checkpoints and self.keep_checkpoints > 0:
            return max(self.max_steps // self.keep_checkpoints, 1)
        return self.checkpoint_interval

    def get_derived_values(self, trainer_type: str | None) -> dict[str, Any]:
        """Return the keys whose defaults depend on other keys, for a behavior that inherits from this section.

        mlagents-learn resolves them in `default_settings` before it merges a behavior's section.
        """
        values: dict[str, Any] = {"checkpoint_interval": self.get_checkpoint_interval()}
        if trainer_type is None or (trainer_type == "sac") == (self.trainer_type == "sac"):
            values["hyperparameters"] = self.hyperparameters.get_derived_values()
        if self.self_play:
            values["self_play"] = {"team_change": self.self_play.get_team_change()}
        values["reward_signals"] = {
            name: {"network_settings": {"hidden_units": signal.get_hidden_units()}}
            for name, signal in self.reward_signals
            if isinstance(signal, LearnedRewardSignal)
        }
        return values

    def get_demo_paths(self) -> list[str]:
        sections = self.reward_signals.gail, self.behavioral_cloning
        return list(dict.fromkeys(section.demo_path.replace("\\", "/") for section in sections if section))

    def iterate_ignored_keys(self) -> Iterator[tuple[str, str]]:
        """Yield (key, warning) for each setting that has no effect."""
        network, extrinsic = self.network_settings, self.reward_signals.extrinsic
        for prefix, section in (*self, ("network_settings.memory", network.memory)):
            if isinstance(section, LenientModel):
                yield from ((f"{prefix}.{key}", IGNORED) for key in section.model_extra or ())
        yield from self.reward_signals.iterate_ignored_keys()
        if self.behavioral_cloning:
            yield from self.behavioral_cloning.iterate_ignored_keys()
        if len(self.get_demo_paths()) > 1:
            yield "behavioral_cloning.demo_path", "is merged with gail's demo_path: both objectives use both files"
        if extrinsic and extrinsic.network_settings.model_dump(exclude_defaults=True):
            yield "reward_signals.extrinsic.network_settings", IGNORED
        if self.framework:
            yield "framework", IGNORED
        if self.threaded:
            yield "threaded", "has no effect: long updates run on a background thread anyway"
        if network.deterministic:
            yield "network_settings.deterministic", "has no effect: training samples actions, and --inference is greedy"


class POCATrainerSettings(TrainerSettings):
    hyperparameters: POCAHyperparameters = Field(default_factory=POCAHyperparameters)

    def to_settings(self) -> dict[str, Any]:
        hyperparameters = self.hyperparameters
        schedules = hyperparameters.get_derived_values()
        return super().to_settings() | {
            "rollout": hyperparameters.buffer_size,
            "min_horizon": 1,
            "target_kl": None,
            "visit_bonus": 0,
            "whole_trajectories": True,
            "per_action_loss": True,
            "horizon": self.time_horizon,
            "epochs": hyperparameters.num_epoch,
            "gae_lambda": hyperparameters.lambd,
            "clip": hyperparameters.epsilon,
            "clip_schedule": schedules["epsilon_schedule"],
            "final_clip": 0.1,
            "entropy_weight": hyperparameters.beta,
            "entropy_schedule": schedules["beta_schedule"],
            "value_weight": 0.5,
            "initial_std": 1 / 3,  # ML-Agents uses 1, and then divides actions by 3
        }


class PPOTrainerSettings(POCATrainerSettings):
    hyperparameters: PPOHyperparameters = Field(default_factory=PPOHyperparameters)

    def to_settings(self) -> dict[str, Any]:
        is_shared = self.hyperparameters.shared_critic
        return super().to_settings() | {"shared_critic": is_shared, "shared_encoder": is_shared}


class SACTrainerSettings(TrainerSettings):
    hyperparameters: SACHyperparameters = Field(default_factory=SACHyperparameters)

    def to_settings(self) -> dict[str, Any]:
        hyperparameters = self.hyperparameters
        values = super().to_settings()
        interval = (hyperparameters.reward_signal_steps_per_update or 0) / hyperparameters.steps_per_update
        for module in values["rewards"].values():
            module["every"] = max(round(interval), 1)
        return values | {
            "capacity": hyperparameters.buffer_size,
            "save_replay": hyperparameters.save_replay_buffer,
            "warmup_steps": max(hyperparameters.buffer_init_steps, hyperparameters.batch_size),
            "steps_per_update": hyperparameters.steps_per_update,
            "tau": hyperparameters.tau,
            "normalize_rewards": False,  # init_entcoef is in the unit of the rewards
            "delay": 1,
            "n_step": 1,
            "initial_temperature": hyperparameters.init_entcoef,
            "continuous_entropy": -1,
            "discrete_entropy": 0.2,
        }

    def iterate_ignored_keys(self) -> Iterator[tuple[str, str]]:
        yield from super().iterate_ignored_keys()
        if "time_horizon" in self.model_fields_set:
            yield "time_horizon", "has no effect on SAC, which learns from single transitions"


TRAINER_TYPES: dict[str, type[TrainerSettings]] = {
    "ppo": PPOTrainerSettings,
    "sac": SACTrainerSettings,
    "poca": POCATrainerSettings,
}


def _translate_init_path(init_path: str) -> str:
    """Map a nonexistent `<run>/<behavior>/checkpoint.pt` to that run, since unigym names checkpoints differently."""
    path = PureWindowsPath(init_path)  # accepts both path separators
    return path.parts[-3] if path.match("*/*/checkpoint.pt") and not Path(init_path).exists() else init_path


def parse_trainer_settings(layers: Sequence[Layer], default_type: str) -> TrainerSettings:
    """Validate `layers`, which are `default_settings` and then the behavior's section."""
    layers = [Layer(layers[-1].source, {"trainer_type": default_type}), *layers]
    for layer in layers:
        if str(name := layer.values.get("trainer_type", default_type)) not in TRAINER_TYPES:
            raise UsageError(f"{layer.source}: trainer_type is {name!r}. {suggest_name(str(name), TRAINER_TYPES)}")
    trainer_type = merge_values(*(layer.values for layer in layers))["trainer_type"]
    return validate_layers(TRAINER_TYPES[trainer_type], layers)
