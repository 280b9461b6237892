"""Translates a trainer file's `reward_signals` and `behavioral_cloning`, with mlagents-learn's defaults."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from unigym.core.settings import Fraction
from unigym.core.strict import StrictModel
from unigym.settings.mlagents.networks import LenientModel, NetworkSettings

# `strength` scales a raw error in ML-Agents and a standardized one here. This maps the usual 0.02 to unigym's default.
_INTRINSIC_STRENGTH_SCALE = 0.15


class RewardSignal(StrictModel):
    gamma: Fraction = 0.99
    strength: float = 1
    network_settings: NetworkSettings = Field(default_factory=NetworkSettings)


class LearnedRewardSignal(RewardSignal):
    learning_rate: PositiveFloat = 3e-4
    encoding_size: Annotated[int, Field(ge=1, le=16384)] | None = None  # the deprecated name of `hidden_units`

    def get_hidden_units(self) -> int:
        encoding_size = None if "network_settings" in self.model_fields_set else self.encoding_size
        return encoding_size or self.network_settings.hidden_units

    def to_settings(self) -> dict[str, Any]:
        network, width = self.network_settings, self.get_hidden_units()
        architecture = {"hidden": [width] * max(network.num_layers, 1), "image_encoder": network.vis_encode_type}
        return self.model_dump(include={"strength", "learning_rate"}) | architecture | {"normalize": network.normalize}


class Curiosity(LearnedRewardSignal):
    def to_settings(self) -> dict[str, Any]:
        return super().to_settings() | {"strength": _INTRINSIC_STRENGTH_SCALE * self.strength}


class RND(Curiosity):
    learning_rate: PositiveFloat = 1e-4


class GAIL(LearnedRewardSignal):
    demo_path: str
    use_actions: bool = False
    use_vail: bool = False

    def to_settings(self) -> dict[str, Any]:
        return super().to_settings() | {"use_actions": self.use_actions}


class RewardSignals(StrictModel):
    extrinsic: RewardSignal | None = None
    curiosity: Curiosity | None = None
    rnd: RND | None = None
    gail: GAIL | None = None

    def get_enabled_signals(self) -> dict[str, Any]:
        return {name: signal for name, signal in self if signal} or {"extrinsic": RewardSignal()}

    def to_settings(self) -> dict[str, Any]:
        signals = self.get_enabled_signals()
        gamma, extrinsic = next(iter(signals.values())).gamma, signals.pop("extrinsic", None)
        modules = {"icm" if name == "curiosity" else name: signal.to_settings() for name, signal in signals.items()}
        return {"gamma": gamma, "reward_scale": extrinsic.strength if extrinsic else 0, "rewards": modules}

    def iterate_ignored_keys(self) -> Iterator[tuple[str, str]]:
        gamma = self.to_settings()["gamma"]
        for name, signal in self.get_enabled_signals().items():
            if signal.gamma != gamma:
                yield f"reward_signals.{name}.gamma", f"has no effect: all rewards share one critic, with gamma={gamma}"
            if name != "extrinsic" and signal.network_settings.memory:
                yield (
                    f"reward_signals.{name}.network_settings.memory",
                    "has no effect: reward modules are not recurrent",
                )
        if self.gail and self.gail.use_vail:
            yield "reward_signals.gail.use_vail", "has no effect: a gradient penalty regularizes the discriminator"


class BehavioralCloningSettings(LenientModel):
    demo_path: str
    steps: NonNegativeInt = 0
    strength: NonNegativeFloat = 1
    samples_per_update: NonNegativeInt = 0
    num_epoch: PositiveInt | None = None
    batch_size: PositiveInt | None = None

    def to_settings(self) -> dict[str, Any]:
        return self.model_dump(include={"steps", "strength", "batch_size"}) | {"warm_start": 0}

    def iterate_ignored_keys(self) -> Iterator[tuple[str, str]]:
        for key in ("samples_per_update", "num_epoch"):
            if getattr(self, key):
                yield f"behavioral_cloning.{key}", "has no effect: one cloning update follows each RL update"
