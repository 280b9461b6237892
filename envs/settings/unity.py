"""The `unity` group of settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from unigym.core.strict import StrictModel


class UnitySettings(StrictModel):
    build: str | None = None
    """Path of the build to launch (`env_path` in ML-Agents). If unset, the trainer waits for the editor."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Port of the first player (`base_port` in ML-Agents). By default any free port, or 5004 for the editor."""
    players: PositiveInt = 1
    """Number of instances of the build (`num_envs` in ML-Agents)."""
    areas: PositiveInt = 1
    """Training areas per player, if the scene has a Training Area Replicator (`num_areas` in ML-Agents)."""
    area_size: PositiveInt | Literal["all"] | None = None
    """Team size in a scene without agent groups. Teams are consecutive agents, in the order of being enabled."""
    graphics: bool | None = None
    """Show the player's window, by default only in inference. A scene with cameras runs with graphics regardless."""
    allow_blank_frames: bool = False
    """Continue if a camera's first frames have a single color, which usually means that nothing is rendered."""
    arguments: list[str] = Field(default_factory=list)
    """Command-line arguments for the build (`env_args` in ML-Agents)."""
    time_scale: PositiveFloat | None = None
    """Unity's `Time.timeScale`. By default 20 in training and 1 in inference."""
    width: PositiveInt | None = None
    """Window width in pixels. By default the window is 1280x720 with `graphics` or in inference, otherwise 84x84."""
    height: PositiveInt | None = None
    """Window height in pixels."""
    quality_level: NonNegativeInt = 5
    """Index of Unity's graphics quality level."""
    target_frame_rate: int = -1
    """Unity's `Application.targetFrameRate`."""
    capture_frame_rate: NonNegativeInt | None = None
    """Unity's `Time.captureFramerate`. By default 60 in training, and 0 (real time) in inference."""
    timeout: PositiveFloat = 60
    """Timeout in seconds for a build to connect or respond (`timeout_wait` in ML-Agents). The editor has none."""
    restarts: Annotated[int, Field(ge=-1)] = 10
    """Maximum restarts per player after a crash or timeout, or -1 for no limit."""
    raw_image_order: Literal["auto", "hwc", "chw"] = "auto"
    """Axis order of uncompressed images. `auto` infers it from the version of `com.unity.ml-agents`."""
    package_major_version: Annotated[int, Field(ge=2)] | None = None
    """Major version of `com.unity.ml-agents` to export buffer sensors for. By default that of the training scene."""
    side_channels: list[str] = Field(default_factory=list)
    """Custom `SideChannel` classes, each as `module:Class`."""

    @model_validator(mode="after")
    def _validate_ports(self) -> Self:
        if self.port and self.port + self.players > 2**16:
            raise ValueError(f"port={self.port} with players={self.players} requires ports above 65535")
        return self
