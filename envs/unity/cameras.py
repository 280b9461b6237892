"""Detects camera sensors that render nothing."""

from unigym.core.errors import UnigymError
from unigym.envs.unity.decoder import Decoder, Records

DISPLAY_HINT = "Graphics require a display: on a headless machine, start the command with `xvfb-run -a`."
MAX_BLANK_MESSAGES = 20


class GraphicsRequiredError(Exception):
    """A behavior's camera is blank, and its player was launched without graphics."""

    def __init__(self, behavior: str) -> None:
        self.behavior = behavior


class BlankFrameDetector:
    """A scene can start on a uniform color, so with graphics it runs on zero actions for up to `MAX_BLANK_MESSAGES`."""

    def __init__(self, behavior: str, decoder: Decoder, has_graphics: bool) -> None:
        self._behavior, self._decoder, self._has_graphics = behavior, decoder, has_graphics
        self._color_history: list[dict[str, bytes | None]] = []

    def is_rendering(self, records: Records) -> bool:
        colors = find_uniform_colors(self._decoder, records)
        if any(colors.values()) and not self._has_graphics:
            raise GraphicsRequiredError(self._behavior)
        self._color_history.append(colors)
        # One non-uniform camera suffices, since the others may face a wall.
        if not colors or None in colors.values() or colors != self._color_history[0]:
            return True
        if len(self._color_history) >= MAX_BLANK_MESSAGES:
            raise UnigymError(
                f"The camera {next(iter(colors))!r} of {self._behavior!r} sends blank frames although graphics are on."
                f" {DISPLAY_HINT} A server build cannot render. If the uniform color is intended,"
                " set unity.graphics and unity.allow_blank_frames."
            )
        return False


def find_uniform_colors(decoder: Decoder, records: Records) -> dict[str, bytes | None]:
    """Return, by camera name, the color of every pixel of every agent, or None if the pixels differ."""
    return {
        reader.sensor.name: images[0, 0, 0].tobytes() if (images == images[0, 0, 0]).all() else None
        for reader, images in zip(decoder.readers, records.obs)
        if reader.is_camera
    }
