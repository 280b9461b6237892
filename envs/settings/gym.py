"""The `gym` group of settings."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from unigym.core.strict import StrictModel


class SensorSettings(StrictModel):
    kind: Literal["vector", "image", "entities"] = "vector"
    """An image is (height, width, channels). Entities are (count, features), where all-zero rows are padding."""
    source: str | None = None
    """Observation key to read, as `outer.inner`. Defaults to the sensor's name."""
    shape: list[PositiveInt] | None = None
    """Shape to which the source is reshaped before the other transforms."""
    own: str | None = None
    """Observation key of the agent's id, matched against column 0. A vector is that row; entities are the others."""
    position: list[NonNegativeInt] | None = None
    """With `own`: the columns that are made relative to the agent's row. Entities are sorted by L1 distance."""
    size: PositiveInt | None = None
    """Maximum number of entities, or the side length in pixels of an image's center crop."""
    columns: list[NonNegativeInt] | None = None
    """Indices to select along the last axis."""
    one_hot: list[int] | None = None
    """Categories for a one-hot encoding of each element."""


class GridMemorySettings(StrictModel):
    view: str
    """Egocentric image sensor that is written to the map."""
    position: str
    """Sensor with the agent's (row, column)."""
    goal: str | None = None
    """Sensor with the goal's (row, column). It is made relative, and marked in the crop or on its nearest edge."""
    overlays: list[str] = Field(default_factory=list)
    """Image sensors of moving objects, which are added to the crop but not stored in the map."""
    radius: Annotated[int, Field(ge=1, le=128)] = 7
    """Radius of the observed crop, in cells."""
    reach: Annotated[int, Field(ge=1, le=512)] = 16
    """Distance in cells from the map's center beyond which it is recentered. Cells that leave it are discarded."""


class GymSettings(StrictModel):
    id: str | None = None
    """A Gymnasium id, or `module:Id` for an environment that `module` registers or defines."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the environment's constructor."""
    wrappers: list[str | dict[str, dict[str, Any] | None]] = Field(default_factory=list)
    """Wrappers, innermost first: a name in `gymnasium.wrappers` or `module:Class`, with optional keyword arguments."""
    copies: Annotated[int, Field(ge=1, le=65536)] = 1
    """Number of training environments (`n_envs` in SB3). Each algorithm's default config overrides it."""
    processes: NonNegativeInt | Literal["auto"] = 0
    """Number of subprocesses that run the copies. `auto` chooses it from a measured step time."""
    native_vector: bool | Literal["auto"] = "auto"
    """Use the id's `vector_entry_point`. `auto` does so where that is known to be equivalent and faster."""
    buffers: Literal["auto", "host", "device"] = "auto"
    """Where a simulator of tensors has its experience stored. `auto` is `device` if it runs on a GPU."""
    python: str | None = None
    """Path of the Python interpreter that runs the environment."""
    restarts: NonNegativeInt = 3
    """Maximum number of subprocess restarts in a run."""
    seed: NonNegativeInt | None = None
    """Seed of the environment. Defaults to the run's seed."""
    unbounded_action: PositiveFloat = 10
    """Magnitude that replaces an infinite bound of a `Box` action space."""
    mask: str = "action_mask"
    """Key of the action mask in a `Dict` observation or in `info`."""
    sensors: dict[str, SensorSettings | None] = Field(default_factory=dict)
    """Sensors to extract from the observation, by name. By default each leaf space is one sensor."""
    grid_memory: GridMemorySettings | None = None
    """Accumulate each agent's local views in a map, and observe a larger crop of it."""
    atari: bool = False
    """Standard Atari preprocessing: no-op starts, frame skip 4, 84x84 grayscale."""
