import sys

import numpy as np
import pytest
from PIL import Image, ImageSequence

from unigym.core.errors import UnigymError, UsageError
from unigym.loggers import video
from unigym.loggers.video import VideoWriter

imageio = pytest.importorskip("imageio.v2")


def record_video(path, gray_levels, fps=25):
    writer, frame = VideoWriter(path, fps), np.empty((33, 47, 3), np.uint8)
    for gray_level in gray_levels:
        frame[:] = gray_level
        writer.add_frame(frame)
    writer.close()


@pytest.mark.parametrize(("name", "size"), [("a.mp4", (34, 48)), ("new directory/a.GIF", (33, 47))])
def test_frames_of_odd_size_round_trip(tmp_path, name, size):
    record_video(tmp_path / name, [20, 120, 220])
    frames = np.array(imageio.mimread(tmp_path / name))
    assert frames.shape[:3] == (3, *size)
    np.testing.assert_allclose(frames[..., :3].mean((1, 2, 3)), [20, 120, 220], atol=4)


def test_long_gif_is_subsampled_evenly_and_keeps_its_duration(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(video, "MAX_GIF_BYTES", 5 * 33 * 47 * 3)
    record_video(tmp_path / "a.gif", range(16))
    with Image.open(tmp_path / "a.gif") as gif:
        frames = [(f.convert("L").getpixel((0, 0)), f.info["duration"]) for f in ImageSequence.Iterator(gif)]
    assert frames == [(0, 160), (4, 160), (8, 160), (12, 160)]
    assert "one frame in 4" in caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.gif"])
def test_no_frames_write_no_file(tmp_path, name, caplog):
    record_video(tmp_path / name, [])
    assert not list(tmp_path.iterdir())
    assert "No frame" in caplog.text


def test_changing_frame_size_is_rejected(tmp_path):
    writer = VideoWriter(tmp_path / "a.gif", 25)
    writer.add_frame(np.zeros((4, 4, 3), np.uint8))
    with pytest.raises(UnigymError, match="changed size"):
        writer.add_frame(np.zeros((4, 6, 3), np.uint8))


def test_invalid_paths_and_missing_encoder_are_rejected_at_construction(tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"\.mp4 or \.gif"):
        VideoWriter(tmp_path / "a.avi", 25)
    (tmp_path / "old.mp4").write_text("existing")
    with pytest.raises(UsageError, match="already exists"):
        VideoWriter(tmp_path / "old.mp4", 25)
    with pytest.raises(UsageError, match="Cannot record"):
        VideoWriter(tmp_path / "old.mp4" / "a.mp4", 25)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(UsageError, match=r"imageio\[ffmpeg\]"):
        VideoWriter(tmp_path / "a.mp4", 25)
