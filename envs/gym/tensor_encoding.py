"""`batch_encoding` and `ActionDecoder.decode_batch` for tensors, which stay on their device."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unigym.core.batch import Action
from unigym.core.errors import UnigymError
from unigym.core.types import Sensor
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.observations import ImageConverter, ObservationEncoder, OneHotConverter
from unigym.envs.gym.spaces import get_space_kind, get_space_start


def _build_converter(convert: Any, device: torch.device) -> Callable[[Tensor], Tensor]:
    if isinstance(convert, OneHotConverter):
        sources, values = (torch.as_tensor(array, device=device) for array in (convert.source_indices, convert.values))
        return lambda x: x.reshape(len(x), len(convert.low))[:, sources] == values
    if isinstance(convert, ImageConverter):

        def convert_images(x: Tensor) -> Tensor:
            images = x.permute(convert.batch_axes)
            images = images.reshape(*images.shape[:3], -1)
            return images if convert.scale == 1 else images / convert.scale

        return convert_images
    return lambda x: x.reshape(len(x), -1)


class TensorCodec:
    """Converts the observations, masks and actions of `env_count` environments. It checks shapes, but not values.

    Attributes:
        decode_action: Returns a batch in the layout of the action space.
    """

    def __init__(self, encoder: ObservationEncoder, env_count: int, device: torch.device) -> None:
        self.env_count, self.device = env_count, device
        self._fields = [(path, sensor, _build_converter(convert, device)) for path, sensor, convert in encoder.fields]
        decoder = encoder.action_decoder
        self.default_mask = torch.ones(env_count, decoder.mask_size, dtype=torch.bool, device=device)
        self._mask_columns = torch.as_tensor(decoder.permute_mask(np.arange(decoder.mask_size)), device=device)
        self._continuous_count = self._branch_count = 0
        self.decode_action = self._build_decoder(decoder, decoder.space)

    def encode_observations(self, batch: Any) -> tuple[Tensor, ...]:
        """Return a new tensor per sensor, since the environment may reuse its own."""
        return tuple(self._encode_sensor(batch, *field) for field in self._fields)

    def encode_masks(self, masks: Any, is_present: Any = None) -> Tensor:
        if masks is None or not self.default_mask.numel():
            return self.default_mask
        if prod(getattr(masks, "shape", ())) != self.default_mask.numel():
            raise UnigymError(
                f"Buffers on the device need action masks as one tensor of shape {tuple(self.default_mask.shape)}. "
                "For other forms, use --set gym.buffers=host."
            )
        encoded = self.convert_column(masks, torch.bool).reshape(self.env_count, -1)[:, self._mask_columns]
        return encoded if is_present is None else encoded | ~self.convert_column(is_present, torch.bool).unsqueeze(1)

    def convert_column(self, values: Any, dtype: torch.dtype) -> Tensor:
        return torch.as_tensor(values, device=self.device).detach().to(dtype, copy=True)

    def _encode_sensor(self, value: Any, path: tuple[Any, ...], sensor: Sensor, convert: Any) -> Tensor:
        try:
            for key in path:
                value = value[key]
            converted = convert(torch.as_tensor(value, device=self.device))
            if converted.shape != (self.env_count, *sensor.shape):
                raise ValueError(f"expected shape {(self.env_count, *sensor.shape)}, got {tuple(converted.shape)}")
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise UnigymError(
                f"The environment's {sensor.name!r} does not match its single_observation_space: {error!r}"
            ) from None
        return converted.detach().to(getattr(torch, sensor.dtype), copy=True, memory_format=torch.contiguous_format)

    def _build_decoder(self, decoder: ActionDecoder, space: Any) -> Callable[[Action], Any]:
        kind = get_space_kind(space)
        if kind == "Tuple":
            parts = list(map(partial(self._build_decoder, decoder), space.spaces))
            return lambda action: tuple(decode(action) for decode in parts)
        if kind == "Dict":
            named_parts = {key: self._build_decoder(decoder, subspace) for key, subspace in space.spaces.items()}
            return lambda action: {key: decode(action) for key, decode in named_parts.items()}
        size, shape, dtype = prod(space.shape), (self.env_count, *space.shape), getattr(torch, space.dtype.name)
        if kind != "Box":
            branches = slice(self._branch_count, self._branch_count + size)
            self._branch_count += size
            starts = torch.tensor(0 if kind == "MultiBinary" else get_space_start(space), device=self.device)
            return lambda action: (action.discrete[:, branches].reshape(shape) + starts).to(dtype)
        columns = slice(self._continuous_count, self._continuous_count + size)
        self._continuous_count += size
        low, high = torch.tensor(decoder.bounds[columns], device=self.device).reshape(-1, 2).unbind(1)
        offset, scale = (high + low) / 2, (high - low) / 2

        def decode_box(action: Action) -> Tensor:
            values = torch.addcmul(offset, action.continuous[:, columns], scale)
            return (values if dtype.is_floating_point else values.round()).clamp(low, high).reshape(shape).to(dtype)

        return decode_box
