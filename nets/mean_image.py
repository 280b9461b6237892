"""Standardization of camera images by a running mean image."""

import torch
from torch import Tensor, nn

from unigym.core.types import Sensor
from unigym.nets.normalizer import Normalizer

_MIN_STD_FRACTION = 0.1  # of the mean image's own standard deviation


class MeanImageNormalizer(Normalizer):
    """Has one mean per pixel and one scale for all, so a static background becomes 0 and moving objects dominate.

    A scale per pixel would amplify the pixels that rarely change.
    """

    def update(self, x: Tensor) -> None:
        super().update(x)
        _, mean, variance = self.moments
        std = variance.mean().sqrt().maximum(_MIN_STD_FRACTION * mean.std())
        self.scale.copy_(1 / torch.where(std > 1e-8 + 1e-6 * mean.abs().max(), std, 1))


class MeanImageScaler(nn.Module):
    """An `ObservationScaler` for a camera: maps (rows, height, width, channels) to standardized channels-first floats.

    Stacked frames share the statistics of the newest one, since the others are zero at the start of an episode.
    """

    def __init__(self, sensor: Sensor) -> None:
        super().__init__()
        self.sensor = sensor
        self.normalizer = MeanImageNormalizer((*sensor.shape[:2], sensor.shape[2] // sensor.frames))

    def forward(self, x: Tensor) -> Tensor:
        mean, scale = (
            torch.cat([part] * self.sensor.frames, 2) for part in (self.normalizer.mean, self.normalizer.scale)
        )
        # In place if possible, because each pass over a batch of images costs as much as a layer.
        x = x.float().sub_(mean * 255).mul_(scale / 255) if x.dtype == torch.uint8 else (x - mean).mul_(scale)
        return x.permute(0, 3, 1, 2)

    def update(self, x: Tensor) -> None:
        newest_frames = x[..., -self.normalizer.mean.shape[2] :]
        if len(x):
            self.normalizer.update(newest_frames / 255 if x.dtype == torch.uint8 else newest_frames)
