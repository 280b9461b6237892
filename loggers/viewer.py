"""Renders the first environment instance to a window or a video."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from unigym.core.environment import Environment
from unigym.core.errors import UsageError

_FRAME_RATE = 30


class Viewer:
    """Opens a window if `from_episode` is set, and renders from that episode count on. Records to `video_path`."""

    def __init__(self, from_episode: int | None, video_path: str | None) -> None:
        self.from_episode = from_episode
        self.window = None if self.from_episode is None else _Window()
        self.video = None
        if video_path:
            from unigym.loggers.video import VideoWriter

            self.video = VideoWriter(Path(video_path), _FRAME_RATE)

    def check_rendering(self, env: Environment) -> None:
        if (self.window or self.video) and env.render() is None:
            raise UsageError("The environment's render() returned None. It must support render_mode='rgb_array'.")

    def render_frame(self, env: Environment, episode_count: int) -> None:
        if not (self.window or self.video) or episode_count < (self.from_episode or 0):
            return
        frame: Any = env.render()
        if self.video:
            self.video.add_frame(frame)
        if self.window and not self.window.show_frame(frame):
            self.window.close()
            self.window = None

    def close(self) -> None:
        if self.window:
            self.window.close()
        if self.video:
            self.video.close()


class _Window:
    def __init__(self) -> None:
        if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"} & os.environ.keys():
            raise UsageError("--render-episode requires a display, and none is available. Use --record FILE instead.")
        try:
            import pygame
        except ImportError:
            raise UsageError("--render-episode requires pygame: pip install pygame-ce") from None
        self.pygame, self.screen, self.clock = pygame, None, pygame.time.Clock()

    def show_frame(self, frame: np.ndarray) -> bool:
        """Return whether the window is still open."""
        pygame: Any = self.pygame
        surface = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        self.screen = self.screen or pygame.display.set_mode(surface.get_size())
        pygame.display.get_surface().blit(surface, (0, 0))
        pygame.display.flip()
        self.clock.tick(_FRAME_RATE)
        return not pygame.event.get(pygame.QUIT)

    def close(self) -> None:
        self.pygame.display.quit()
