"""Encodes rendered frames as an MP4 or a GIF."""

import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from unigym.core.errors import UnigymError, UsageError
from unigym.loggers.terminal import log

MAX_GIF_BYTES = 128 << 20  # a GIF is encoded in one call, so its frames are buffered in memory
MAX_GIF_FPS = 50  # browsers play faster GIFs at a reduced rate


class VideoWriter:
    """Takes uint8 frames of one shape, (height, width, 3 or 4). The file is complete after `close`."""

    def __init__(self, path: Path, fps: float) -> None:
        suffix = path.suffix.lower()
        if suffix not in (".mp4", ".gif"):
            raise UsageError(f"Cannot record to {path}: the name must end in .mp4 or .gif.")
        if path.exists():
            raise UsageError(f"{path} already exists. Delete it, or pass another path to --record.")
        if not find_spec("imageio") or (suffix == ".mp4" and not find_spec("imageio_ffmpeg")):
            raise UsageError(f'Recording {path.name} requires imageio with ffmpeg: pip install "imageio[ffmpeg]"')
        try:  # fail before the run, not after it
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            path.unlink()
        except OSError as error:
            raise UsageError(f"Cannot record to {path}: {error.strerror}.") from None
        self._path = path
        self._encoder = _Mp4Encoder(path, fps) if suffix == ".mp4" else _GifEncoder(path, fps)
        self._shape: tuple[int, ...] | None = None

    def add_frame(self, frame: np.ndarray) -> None:
        if self._shape not in (None, frame.shape):
            raise UnigymError(
                f"Cannot record {self._path}: the frames changed size, from {self._shape} to {frame.shape}."
            )
        self._shape = frame.shape
        try:
            self._encoder.add_frame(frame[..., :3] if frame.ndim == 3 else frame)
        except OSError as error:
            raise self._create_write_error(error) from None

    def close(self) -> None:
        if self._shape is None:
            log.warning("No frame was rendered, so there is no %s.", self._path)
        try:
            self._encoder.close()
        except OSError as error:
            raise self._create_write_error(error) from None

    def _create_write_error(self, error: OSError) -> UnigymError:
        reason = error.strerror or "the encoder stopped"
        return UnigymError(f"Cannot write {self._path}: {reason}. Check the free disk space.")


class _Mp4Encoder:
    def __init__(self, path: Path, fps: float) -> None:
        import imageio.v2 as imageio

        # Without macro_block_size, imageio would rescale frames to a multiple of 16.
        self._writer: Any = imageio.get_writer(path.absolute(), fps=fps, macro_block_size=1)

    def add_frame(self, frame: np.ndarray) -> None:
        # H.264 with 4:2:0 chroma, which video players expect, requires an even width and height.
        padding = [(0, size % 2 if axis < 2 else 0) for axis, size in enumerate(frame.shape)]
        self._writer.append_data(np.pad(frame, padding, mode="edge"))

    def close(self) -> None:
        self._writer.close()


class _GifEncoder:
    """Keeps every `stride`-th frame. The stride doubles at `MAX_GIF_BYTES`, so the GIF covers the whole run."""

    def __init__(self, path: Path, fps: float) -> None:
        self._path, self._fps = path, fps
        self._stride = math.ceil(fps / MAX_GIF_FPS)
        self._frames: list[np.ndarray] = []
        self._frame_count = 0
        self._is_subsampled = False

    def add_frame(self, frame: np.ndarray) -> None:
        if self._frame_count % self._stride == 0:
            self._frames.append(frame.copy())  # renderers reuse their buffer
        self._frame_count += 1
        if len(self._frames) > max(MAX_GIF_BYTES // frame.nbytes, 1):
            del self._frames[1::2]
            self._stride *= 2
            self._is_subsampled = True

    def close(self) -> None:
        import imageio.v3 as imageio

        frames, self._frames = self._frames, []
        if not frames:
            return
        if self._is_subsampled:
            log.warning("%s shows one frame in %d, to fit in memory. An MP4 keeps them all.", self._path, self._stride)
        # A frame's delay is a 16-bit count of hundredths of a second.
        milliseconds = 10 * min(round(100 * self._stride / self._fps), 0xFFFF)
        imageio.imwrite(self._path, frames, plugin="pillow", is_batch=True, duration=milliseconds, loop=0)
