"""The `patches` encoder and its mean image."""

from dataclasses import replace

import numpy as np
import probes
import pytest
import torch
from export_checks import assert_export_matches_policy
from gymnasium import spaces
from helpers import read_latest_checkpoint, train

from unigym.algorithms.model import Model
from unigym.core.batch import EncoderInput
from unigym.core.types import Sensor, Spec
from unigym.loops.transfer.models import adapt_model
from unigym.nets.images import build_image_encoder
from unigym.nets.mean_image import MeanImageScaler
from unigym.nets.transfer.correspondence import Correspondence
from unigym.settings.config import Config
from unigym.settings.layers import Layer

CAMERA, GRID = Sensor("camera", "image", (58, 70, 2), "uint8"), Sensor("grid", "image", (6, 5, 2), "uint8")


class CameraCue(probes.Probe):
    """The cue is the position of one faint pixel, on a static background of high contrast."""

    observation_space = spaces.Box(0, 255, (56, 56, 1), np.uint8)
    background = np.random.default_rng(0).integers(200, size=(56, 56, 1), dtype=np.uint8)

    def get_observation(self):
        image = self.background.copy()
        image[55, 55 * self.cue] += 50
        return image


def sample_images(sensor, count=8):
    return torch.randint(256, (count, *sensor.shape), dtype=torch.uint8)


def resolve_settings(sensors, **settings):
    return Config([Layer("test", settings)]).get_behavior_config("agent", Spec(sensors, 1)).settings


def create_model(sensors):
    torch.manual_seed(0)
    model = Model("agent", Spec(sensors, 1, (3,)), "ppo", resolve_settings(sensors, encoder_size=8), "cpu")
    model.algorithm.encoder.update_normalizers(lambda index, _: sample_images(sensors[index]))
    return model


@pytest.mark.parametrize("size", [(56, 56), (64, 84), (84, 84), (97, 131), (60, 400)])
def test_every_pixel_affects_the_features(size):
    image = torch.rand(1, 1, *size, requires_grad=True)
    build_image_encoder("patches", (1, *size), 8)(image).sum().backward()
    assert image.grad.all()


def test_scaler_subtracts_the_mean_image_of_the_newest_frames():
    sensor = replace(CAMERA, shape=(58, 70, 6), frames=3)
    images, scaler = sample_images(sensor), MeanImageScaler(sensor)
    images[:4, ..., :4] = 0  # the start of an episode
    for part in (*images.split(5), images[:0]):
        scaler.update(part)
    floats = images / 255
    mean = floats[..., 4:].mean(0)
    expected = ((floats - mean.repeat(1, 1, 3)) / (floats[..., 4:] - mean).std(correction=0)).permute(0, 3, 1, 2)
    torch.testing.assert_close(scaler(images), expected)
    torch.testing.assert_close(scaler(floats), expected)


@pytest.mark.parametrize("is_uniform", [False, True])
def test_static_scene_does_not_amplify_the_first_change(is_uniform):
    scaler = MeanImageScaler(CAMERA)
    scaler.update((sample_images(CAMERA, 1) * (not is_uniform)).repeat(4, 1, 1, 1))
    assert scaler(sample_images(CAMERA)).abs().max() < 40


@pytest.mark.parametrize(
    ("sensors", "settings", "expected"),
    [
        ((CAMERA, GRID), {}, "patches"),
        ((GRID,), {}, "simple"),
        ((replace(CAMERA, category_count=3),), {}, "simple"),
        ((CAMERA,), {"presets": "textbook"}, "simple"),
    ],
)
def test_is_the_default_for_large_images(sensors, settings, expected):
    assert resolve_settings(sensors, **settings).image_encoder == expected


@pytest.mark.parametrize("camera", [CAMERA, replace(CAMERA, dtype="float32", frames=2)])
def test_export_matches_policy(camera, tmp_path):
    assert_export_matches_policy(create_model((camera, GRID)), tmp_path)


def test_added_channel_does_not_change_the_features():
    saved, camera = create_model((CAMERA,)), replace(CAMERA, shape=(58, 70, 3))
    model, _ = adapt_model(saved, Correspondence(saved.spec, replace(saved.spec, sensors=(camera,))), saved.settings)
    images, memory = sample_images(camera), torch.zeros(8, 0)
    expected = saved.algorithm.encoder(EncoderInput((images[..., :2],), memory))
    torch.testing.assert_close(model.algorithm.encoder(EncoderInput((images,), memory)), expected)


def test_weights_load_at_another_resolution():
    saved, camera = create_model((CAMERA,)), replace(CAMERA, shape=(84, 84, 2))
    model, _ = adapt_model(saved, Correspondence(saved.spec, replace(saved.spec, sensors=(camera,))), saved.settings)
    assert model.algorithm.encoder(EncoderInput((sample_images(camera),), torch.zeros(8, 0))).isfinite().all()


@pytest.mark.slow
def test_learns_from_one_faint_pixel():
    evaluation = {"episodes": 16, "confirm": 32, "interval": 256}
    run_directory, summary = train(
        CameraCue, rollout=256, batch_size=64, target_reward=1, total_steps=3000, evaluation=evaluation
    )
    assert summary["stopped_by"] == "target"
    assert read_latest_checkpoint(run_directory)["settings"]["image_encoder"] == "patches"
