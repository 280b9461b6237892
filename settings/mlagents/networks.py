"""Translates a trainer file's `network_settings`, with mlagents-learn's defaults."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from unigym.core.strict import StrictModel


class LenientModel(StrictModel):
    """A section in which mlagents-learn ignores unknown keys."""

    model_config = ConfigDict(extra="allow")


class MemorySettings(LenientModel):
    sequence_length: Annotated[int, Field(ge=1, le=4096)] = 64
    memory_size: Annotated[int, Field(ge=2, le=16384, multiple_of=2)] = 128


class NetworkSettings(LenientModel):
    normalize: bool = False
    hidden_units: Annotated[int, Field(ge=1, le=16384)] = 128
    num_layers: Annotated[int, Field(ge=0, le=64)] = 2
    vis_encode_type: Literal["simple", "nature_cnn", "resnet", "match3", "fully_connected"] = "simple"
    goal_conditioning_type: Literal["hyper", "none"] = "hyper"
    deterministic: bool = False
    memory: MemorySettings | None = None

    def to_settings(self) -> dict[str, Any]:
        return {
            "normalize": self.normalize,
            "hidden": [self.hidden_units] * max(self.num_layers, 1),
            "critic_hidden": None,
            "attenuate_sparse_inputs": False,
            "activation": "silu",
            "layer_norm": False,
            "image_encoder": self.vis_encode_type,
            "encoder_size": max(self.hidden_units, 4),
            "goal_conditioning": self.goal_conditioning_type,
            "memory": self.memory and {"size": self.memory.memory_size, "window": self.memory.sequence_length},
        }
