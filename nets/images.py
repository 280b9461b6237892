"""Image encoders. Each factory takes (channels, height, width) and a feature count, and returns a module."""

from collections.abc import Callable
from math import ceil

import torch
from torch import Tensor, nn

from unigym.core.errors import UsageError
from unigym.core.registry import Registry
from unigym.core.types import MIN_CAMERA_SIDE
from unigym.nets.layers import evaluation_mode

_PATCHES_PER_SIDE = 14

Shape = tuple[int, int, int]
image_encoders: Registry[Callable[[Shape, int], nn.Module]] = Registry("image encoder", {})


def build_image_encoder(name: str, shape: Shape, size: int) -> nn.Module:
    """Build the encoder `name` on the default device, and check it on one image, which also initializes lazy layers."""
    network = image_encoders[name](shape, size).to(torch.get_default_device())
    with torch.no_grad(), evaluation_mode(network):
        output_shape = tuple(network(torch.zeros(1, *shape)).shape)
    if output_shape != (1, size):
        raise UsageError(f"The image encoder {name!r} returns the shape {output_shape} for one image, not (1, {size}).")
    return network


def _build_with_head(shape: Shape, size: int, *layers: nn.Module, activation: nn.Module | None = None) -> nn.Module:
    body = nn.Sequential(*layers, nn.Flatten())
    with evaluation_mode(body):
        feature_count = body(torch.zeros(1, *shape)).shape[1]
    return body.extend([nn.Linear(feature_count, size), activation or nn.LeakyReLU(inplace=True)])


def _build_cnn(shape: Shape, size: int, *layer_specs: tuple[int, int, int]) -> nn.Module:
    """Each spec is (channels, kernel, stride). A kernel larger than its input becomes a padded 3x3 kernel."""
    channels, min_side = shape[0], min(shape[1:])
    layers: list[nn.Module] = []
    for out_channels, kernel, stride in layer_specs:
        kernel_fits = min_side >= kernel
        geometry = (kernel, stride) if kernel_fits else (3, 1, 1)
        layers += [nn.Conv2d(channels, out_channels, *geometry), nn.LeakyReLU(inplace=True)]
        channels, min_side = out_channels, (min_side - kernel) // stride + 1 if kernel_fits else min_side
    return _build_with_head(shape, size, *layers)


@image_encoders.register("simple")
def build_simple(shape: Shape, size: int) -> nn.Module:
    if min(shape[1:]) < 20:  # a grid observation: a stride would skip cells
        return _build_cnn(shape, size, (16, 3, 1), (32, 3, 1))
    return _build_cnn(shape, size, (16, 8, 4), (32, 4, 2))


class _ChannelsLast(nn.Module):
    """Images are channels-last in memory, so flattening this view copies neither it nor its gradient."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1)


@image_encoders.register("patches")
def build_patches(shape: Shape, size: int) -> nn.Module:
    """Embeds about 14x14 non-overlapping patches and merges them 2x2, so each pixel is read once at any resolution."""
    channels, height, width = shape
    if min(height, width) < MIN_CAMERA_SIDE:
        return build_simple(shape, size)
    patch_side = round((height * width) ** 0.5 / _PATCHES_PER_SIDE)
    row_padding, column_padding = (ceil(-side % (2 * patch_side) / 2) for side in (height, width))  # omit no pixel
    embedding = nn.Conv2d(channels, 16, patch_side, patch_side, (row_padding, column_padding))
    layers = embedding, nn.LeakyReLU(inplace=True), nn.Conv2d(16, 32, 2, 2), nn.LeakyReLU(inplace=True)
    return _build_with_head(shape, size, *layers, _ChannelsLast())


@image_encoders.register("nature_cnn")
def build_nature_cnn(shape: Shape, size: int) -> nn.Module:
    """Mnih et al. 2015."""
    return _build_cnn(shape, size, (32, 8, 4), (64, 4, 2), (64, 3, 1))


@image_encoders.register("match3")
def build_match3(shape: Shape, size: int) -> nn.Module:
    """For board games (Gudmundsson et al. 2018)."""
    return _build_cnn(shape, size, (35, 3, 1), (144, 3, 1))


@image_encoders.register("fully_connected")
def build_fully_connected(shape: Shape, size: int) -> nn.Module:
    return _build_with_head(shape, size)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, activation: Callable[[], nn.Module] = nn.LeakyReLU) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for _ in range(2):
            self.body.extend([activation(), nn.Conv2d(channels, channels, 3, padding=1)])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


@image_encoders.register("grid_resnet")
def build_grid_resnet(shape: Shape, size: int) -> nn.Module:
    """For grid observations. It omits pooling, which would discard cell positions."""
    return _build_with_head(shape, size, nn.Conv2d(shape[0], 16, 3, 2, 1), _ResidualBlock(16), nn.LeakyReLU())


def _build_impala_layers(channels: int, pool_padding: int, activation: Callable[[], nn.Module]) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for in_channels, out_channels in ((channels, 16), (16, 32), (32, 32)):
        layers += [nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.MaxPool2d(3, 2, pool_padding)]
        layers += [_ResidualBlock(out_channels, activation), _ResidualBlock(out_channels, activation)]
    return [*layers, activation()]


@image_encoders.register("resnet")
def build_resnet(shape: Shape, size: int) -> nn.Module:
    """The IMPALA encoder (Espeholt et al. 2018)."""
    return _build_with_head(shape, size, *_build_impala_layers(shape[0], 1, nn.LeakyReLU))


def build_mlagents_resnet(shape: Shape, size: int) -> nn.Module:
    """ML-Agents' variant of `resnet`, which has other activations and pools without padding."""
    return _build_with_head(shape, size, *_build_impala_layers(shape[0], 0, nn.SiLU), activation=nn.ReLU())
